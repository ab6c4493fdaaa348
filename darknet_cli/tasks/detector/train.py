"""`detector train`, and its older forms `yolo train` and `coco train`."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from darknet_cli.data.detection import DetectionSampler
from darknet_cli.data.loader import Loader
from darknet_cli.formats.datafile import DataFile
from darknet_cli.layers.architecture import Architecture
from darknet_cli.metrics.map import mean_average_precision
from darknet_cli.network.network import Network
from darknet_cli.ranks import ranks
from darknet_cli.tasks.check import boxless_classes, checked_detector_images
from darknet_cli.tasks.samples import augmentation, load_and_show
from darknet_cli.training.checkpoint.files import Checkpoints
from darknet_cli.training.console import report_detector, report_first_detector
from darknet_cli.training.loop import open_trainer
from darknet_cli.training.task import Score, TrainOptions, TrainTask, Validation


class MapSettings(NamedTuple):
    epochs: int = 4  # Between two measurements.
    thresh: float = 0.25
    iou_thresh: float = 0.5
    points: int = 0


def train_detector(
    data: DataFile,
    cfg: Path,
    options: TrainOptions,
    scoring: MapSettings | None = None,
    show_samples: bool = False,
    first_form: bool = False,
) -> Path:
    """`first_form` gives the lines and checkpoint intervals of `yolo train`."""
    architecture = Architecture.read(cfg)
    net = architecture.net
    every = 1000 if first_form or net.max_batches < 10_000 else 10_000
    with open_trainer(architecture, options, Checkpoints.named_in(data, cfg, every, first_form)) as trainer:
        images = ranks().run_on_root(
            lambda: checked_detector_images(data, architecture, options.skip_bad, bool(scoring))
        )
        head, classes = architecture.heads[-1], min(head.label_classes for head in architecture.heads)
        settings = augmentation(
            net,
            jitter=head.jitter,
            resize=head.resize,
            max_boxes=head.max_boxes,
            boxless_classes=boxless_classes(head),
        )
        sampler = DetectionSampler(images, classes, settings, trainer.seed)
        names = data.names() if data.has_names() and classes == head.classes else list(map(str, range(classes)))
        validation = None
        if scoring:
            data.names(classes=head.classes)  # It fails now, not at the first measurement.
            iterations = scoring.epochs * len(images) // net.samples_per_iteration
            validation = Validation("mAP", partial(_measure, data, scoring), iterations)
        load = partial(load_and_show, sampler, names) if show_samples and ranks().is_root else partial(Loader, sampler)
        report = report_first_detector if first_form else report_detector
        return trainer.run(TrainTask(load, report, head.size_range, validation))


def _measure(data: DataFile, scoring: MapSettings, network: Network) -> Score:
    precision = mean_average_precision(network, data, scoring.thresh, scoring.iou_thresh, scoring.points)
    ending = f"\n mean_average_precision (mAP@{scoring.iou_thresh:0.2f}) = {precision.mean:f} "
    return Score(precision.mean, f"\n calculation mAP (mean average precision)...\n{precision.report()}{ending}")
