"""`regressor`: numbers for an image."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from darknet_cli.data.loader import Sampler
from darknet_cli.data.validate import target_reader
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.targets import values_of
from darknet_cli.inference.classifier import Scores
from darknet_cli.inference.pipeline import ImageResult
from darknet_cli.inference.reading import Skipped
from darknet_cli.inference.views import letterboxed
from darknet_cli.network.network import Network
from darknet_cli.progress import note
from darknet_cli.tasks.other.prediction import (
    output_names,
    print_answers,
    raw_predictor,
    timing_line,
    valid_images,
    with_targets,
)
from darknet_cli.tasks.other.training import read_architecture, run_training
from darknet_cli.tasks.other.whole_images import asks_for_crops, asks_for_flips, vector_sampler
from darknet_cli.training.task import TrainOptions


def train(data: DataFile, cfg: Path, options: TrainOptions) -> None:
    architecture = read_architecture(cfg)
    read, flip = partial(values_of, count=architecture.shapes[-1].size), asks_for_flips(architecture.net)
    if flip or asks_for_crops(architecture.net):
        note("warning: the cfg crops, turns or mirrors images, so the targets must not be positions or sizes")

    def sampler(images: list[str], seed: int) -> Sampler:
        return vector_sampler(architecture, images, list(map(read, images)), letterboxed, flip, seed)

    run_training(data, architecture, options, target_reader(read), sampler)


def test(network: Network, images: Sequence[str]) -> None:
    def describe(result: ImageResult[Scores]) -> str:
        return f"Predicted: {' '.join(f'{number:f}' for number in result.output)}\n{timing_line(result)}"

    print_answers(raw_predictor(network, letterboxed), images, describe)


def valid(network: Network, data: DataFile) -> None:
    """The targets' standard deviation is the RMSE of always predicting their mean."""
    names = output_names(data, network.architecture.shapes[-1].size)
    predictor, read = raw_predictor(network, letterboxed), partial(values_of, count=len(names))
    with Skipped() as skipped:
        pairs = [(each.output, target) for each, target in with_targets(predictor, valid_images(data), read, skipped)]
        outputs, targets = np.array(pairs, float).transpose(1, 2, 0)
        for name, error, target in zip(names, outputs - targets, targets, strict=True):
            print(f"{name}: {_errors(error)}, standard deviation = {target.std():f}")
        print(f"{len(pairs)} images: {_errors(outputs - targets)}")


def _errors(differences: Scores) -> str:
    return f"MAE = {np.abs(differences).mean():f}, RMSE = {np.sqrt(np.square(differences).mean()):f}"
