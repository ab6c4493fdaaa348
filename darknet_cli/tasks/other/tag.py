"""`tag`: multi-label classification."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from darknet_cli.data.loader import Sampler
from darknet_cli.data.validate import tag_reader
from darknet_cli.errors import DarknetError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.targets import tag_file, tags_of
from darknet_cli.inference.classifier import Scores, top_k
from darknet_cli.inference.pipeline import ImageResult
from darknet_cli.inference.reading import Skipped
from darknet_cli.inference.views import letterboxed
from darknet_cli.layers.architecture import Architecture
from darknet_cli.metrics.map import average_precision
from darknet_cli.network.network import Network
from darknet_cli.tasks.other.prediction import (
    output_names,
    print_answers,
    raw_predictor,
    timing_line,
    valid_images,
    with_targets,
)
from darknet_cli.tasks.other.training import run_training
from darknet_cli.tasks.other.whole_images import vector_sampler
from darknet_cli.tasks.ranking import unlabelled_remarks
from darknet_cli.tasks.samples import image_channels
from darknet_cli.training.task import Score, TrainOptions


def train(
    data: DataFile,
    architecture: Architecture,
    options: TrainOptions,
    validating: bool = False,
    show_samples: bool = False,
) -> Path:
    image_channels(architecture.net)
    count = len(output_names(data, architecture.shapes[-1].size))
    paths = valid_images(data) if validating else []

    def sampler(images: list[str], seed: int) -> Sampler:
        tags = [tags_of(image, count) for image in images]
        if not any(map(np.any, tags)):
            raise DarknetError("no image has a tag. The tags of x.jpg are class ids in x.txt", data.file("train"))
        return vector_sampler(architecture, images, tags, letterboxed, architecture.net.flip, seed)

    metric = ("mAP", lambda network: _measure(network, data, paths, Skipped())) if validating else None
    return run_training(
        data, architecture, options, tag_reader(count), sampler, metric=metric, show_samples=show_samples
    )


def test(network: Network, data: DataFile, images: Sequence[str], top: int) -> None:
    names = output_names(data, network.architecture.shapes[-1].size)

    def describe(result: ImageResult[Scores]) -> str:
        best = top_k(result.output, top).tolist()
        return timing_line(result) + "".join(f"{100 * result.output[tag]:.1f}%: {names[tag]}\n" for tag in best)

    print_answers(raw_predictor(network, letterboxed), images, describe)


def valid(network: Network, data: DataFile) -> None:
    with Skipped() as skipped:
        print(_measure(network, data, valid_images(data), skipped).report)


def _measure(network: Network, data: DataFile, paths: Sequence[str], skipped: Skipped) -> Score:
    """The mean, over the tags that some image has, of the AP with which a tag's score ranks the images."""
    names = output_names(data, network.architecture.shapes[-1].size)
    results = with_targets(raw_predictor(network, letterboxed), paths, partial(tags_of, count=len(names)), skipped)
    scores, tagged = np.array([(result.output, tags) for result, tags in results]).transpose(1, 2, 0)
    lines, aps = [], []
    for tag in np.flatnonzero(tagged.any(axis=1)):
        # Of equal scores the misses come first, so that the list's order cannot flatter the network.
        hits = tagged[tag, np.lexsort((tagged[tag], -scores[tag]))] > 0
        aps.append(average_precision(hits, int(hits.sum()), points=0))
        lines.append(f"class_id = {tag}, name = {names[tag]}, ap = {100 * aps[-1]:.2f}% ({hits.sum()} images)\n")
    if not aps:
        raise DarknetError("none of these images has a tag", data.file("valid"))
    mean = sum(aps) / len(aps)
    unlabelled = [path for path in paths if not tag_file(path).exists()]
    lines += [f"{remark}\n" for remark in unlabelled_remarks(unlabelled, len(paths))]
    return Score(mean, f"{''.join(lines)}mAP over {len(aps)} tags = {mean:f}, or {100 * mean:.2f} %")
