"""`swag`: single-object localisation. The outputs are cx, cy, w and h, and then a score for each class, if any."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknet_cli.data.loader import Sampler
from darknet_cli.data.one_box import OneBoxSampler
from darknet_cli.data.validate import target_reader
from darknet_cli.errors import DarknetError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import read_image
from darknet_cli.formats.targets import box_of
from darknet_cli.inference.classifier import Scores
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.pipeline import ImageResult
from darknet_cli.inference.views import stretched
from darknet_cli.layers.architecture import Architecture
from darknet_cli.media.drawing import draw
from darknet_cli.network.network import Network
from darknet_cli.tasks.detector.records import image_lines
from darknet_cli.tasks.other.prediction import ImageWriter, output_names, print_answers, raw_predictor, timing_line
from darknet_cli.tasks.other.training import read_architecture, run_training
from darknet_cli.tasks.samples import augmentation
from darknet_cli.training.task import TrainOptions

JITTER = 0.2  # Darknet's default for a detection head.


def _class_count(architecture: Architecture) -> int:
    output = architecture.shapes[-1]
    if architecture.heads:
        raise DarknetError("this network is a detector; use `darknet detector`", architecture.path)
    if output.size != output.channels or output.size < 4:
        raise DarknetError("the output must be a vector of 4 values, and one more for each class", architecture.path)
    return output.size - 4


def train(data: DataFile, cfg: Path, options: TrainOptions) -> None:
    architecture = read_architecture(cfg)
    classes = _class_count(architecture)

    def sampler(images: list[str], seed: int) -> Sampler:
        return OneBoxSampler(images, classes, augmentation(architecture.net, jitter=JITTER), seed)

    run_training(data, architecture, options, target_reader(lambda image: box_of(image, classes or None)), sampler)


def test(network: Network, data: DataFile, images: Sequence[str], out_dir: Path | None) -> None:
    classes, writer = _class_count(network.architecture), ImageWriter(out_dir, "predictions.jpg")
    names = output_names(data, classes) if classes else ["object"]

    def describe(result: ImageResult[Scores]) -> str:
        box, scores = result.output[None, :4].clip(0, 1), result.output[4:] if classes else np.ones(1, np.float32)
        best = np.array([scores.argmax()], np.int32)
        found, canvas = Detections(box, best, scores[best].clip(0, 1), np.zeros(1, np.int32)), read_image(result.path)
        draw(canvas, found, names)
        writer.write(result.path, canvas)
        return timing_line(result) + image_lines(found, names, result.size, extents=True)

    print_answers(raw_predictor(network, stretched), images, describe)
