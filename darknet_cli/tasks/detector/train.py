"""`detector train`, and its older forms `yolo train` and `coco train`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from darknet_cli import defaults
from darknet_cli.data.detection import DetectionSampler
from darknet_cli.data.object_mosaic import ObjectMosaicSampler
from darknet_cli.formats.datafile import DataFile
from darknet_cli.layers.architecture import Architecture
from darknet_cli.metrics.map import MapOptions
from darknet_cli.network.network import Network
from darknet_cli.ranks import ranks
from darknet_cli.tasks.check import boxless_classes, checked_detector_images
from darknet_cli.tasks.detector.evaluate import HEADING, score_valid_list
from darknet_cli.tasks.samples import augmentation, batch_loader
from darknet_cli.training.checkpoint.files import Checkpoints
from darknet_cli.training.console import report_detector, report_first_detector
from darknet_cli.training.loop import open_trainer
from darknet_cli.training.task import Score, TrainOptions, TrainTask, Validation


class MapSettings(NamedTuple):
    epochs: int = defaults.MAP_EPOCHS  # Between two measurements.
    options: MapOptions = MapOptions()


def train_detector(
    data: DataFile,
    architecture: Architecture,
    options: TrainOptions,
    scoring: MapSettings | None = None,
    show_samples: bool = False,
    yolov1_style: bool = False,
) -> Path:
    """`yolov1_style` gives the lines and checkpoint intervals of `yolo train`."""
    net, threads = architecture.net, options.device.threads
    every = 1000 if yolov1_style or net.max_batches < 10_000 else 10_000
    checkpoints = Checkpoints.named_in(data, architecture.path, every, yolov1_style)
    with open_trainer(architecture, options, checkpoints) as trainer:
        images = ranks().run_on_root(
            lambda: checked_detector_images(data, architecture, threads, options.skip_bad, bool(scoring))
        )
        task = detector_task(data, architecture, images, trainer.seed, threads, show_samples)
        if scoring:
            data.names(classes=architecture.heads[-1].classes)  # It fails now, not at the first measurement.
            iterations = scoring.epochs * len(images) // net.samples_per_iteration
            task = replace(task, validation=Validation("mAP", partial(_measure, data, scoring.options), iterations))
        return trainer.run(replace(task, report=report_first_detector) if yolov1_style else task)


def detector_task(
    data: DataFile, architecture: Architecture, images: list[str], seed: int, threads: int | None, show_samples: bool
) -> TrainTask:
    net, head = architecture.net, architecture.heads[-1]
    classes = min(head.label_classes for head in architecture.heads)
    settings = augmentation(
        net, jitter=head.jitter, resize=head.resize, max_boxes=head.max_boxes, boxless_classes=boxless_classes(head)
    )
    sampler = (ObjectMosaicSampler if net.object_mosaic else DetectionSampler)(images, classes, settings, seed)
    head.max_boxes = sampler.max_boxes
    names = data.names() if data.has_names() and classes == head.classes else list(map(str, range(classes)))
    return TrainTask(batch_loader(sampler, threads, show_samples, names), report_detector, head.size_range)


def _measure(data: DataFile, options: MapOptions, network: Network) -> Score:
    scores = score_valid_list(network, data, options)
    ending = f"\n mean_average_precision (mAP@{options.iou_thresh:0.2f}) = {scores.mean:f} "
    return Score(scores.mean, HEADING + scores.report() + ending)
