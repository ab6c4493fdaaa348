"""The verbs that train detectors and classifiers, and the flags that every `train` shares."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknet_cli import defaults
from darknet_cli.cli.common import (
    FRACTION,
    PORT,
    POSITIVE,
    data_argument,
    network_arguments,
    open_device,
    read_data,
    together,
)
from darknet_cli.cli.parallel import on_all_ranks
from darknet_cli.cli.presets import COCO, YOLO, Preset

if TYPE_CHECKING:
    from darknet_cli.backends.device import Device
    from darknet_cli.training.task import TrainOptions

SEED = click.IntRange(0, 2**63 - 1)

run_options = together(
    click.option("-clear", is_flag=True, help="Start at iteration 0, whatever the weights have seen."),
    click.option(
        "-srand", "seed", type=SEED, help="The random seed.  [default: a resumed run's own, or else a new one]"
    ),
)
image_options = together(
    run_options, click.option("-skip_bad", is_flag=True, help="Go on without the files that fail the check.")
)
show_option = click.option("-show_imgs", is_flag=True, help="Save the first augmented samples as aug_*.jpg.")
# The chart carries on by itself, from the run's history.
chart_option = together(
    click.option("-chart", hidden=True, expose_value=False),
    click.option("-mjpeg_port", type=PORT, default=-1, help="Serve the chart, for a browser."),
    click.option("-host", default="127.0.0.1", help="The address on which that port listens."),
)


def read_options(device: "Device", mjpeg_port: int = -1, host: str = "", **flags: Any) -> "TrainOptions":
    from darknet_cli.tasks.chart_server import serve_chart
    from darknet_cli.training.task import TrainOptions

    on_chart = click.get_current_context().with_resource(serve_chart(host, mjpeg_port))
    return TrainOptions(device=open_device(device), on_chart=on_chart, **flags)


@click.command()
@data_argument
@network_arguments
@click.option("-map", "measure", is_flag=True, help="Measure mAP on the `valid` list, and keep the best weights.")
@click.option("-mAP_epochs", "epochs", type=POSITIVE, default=defaults.MAP_EPOCHS, help="Epochs between measurements.")
@click.option(
    "-thresh", type=FRACTION, default=defaults.THRESH, help="The score above which -map counts hits and misses."
)
@click.option("-iou_thresh", type=FRACTION, default=defaults.IOU_THRESH, help="The IoU that -map needs for a match.")
@click.option("-save_weights", type=POSITIVE, help="Iterations between numbered checkpoints, as `saveweights` sets.")
@image_options
@show_option
@chart_option
@on_all_ranks
def detector_train(
    data: Path, cfg: Path, measure: bool, epochs: int, thresh: float, iou_thresh: float, show_imgs: bool, **flags: Any
) -> None:
    """Train a detector, from nothing, from a backbone or from a checkpoint."""
    from darknet_cli.metrics.map import MapOptions
    from darknet_cli.tasks.detector.train import MapSettings, train_detector

    scoring = MapSettings(epochs, MapOptions(thresh, iou_thresh)) if measure else None
    data_file = read_data(data)
    if every := flags.pop("save_weights"):
        data_file = replace(data_file, values={**data_file.values, "saveweights": str(every)})
    train_detector(data_file, cfg, read_options(**flags), scoring, show_imgs)


def _preset_train(preset: Preset) -> click.Command:
    @click.command(help=f"Train a detector on {preset.train}. Checkpoints go to backup/.")
    @network_arguments
    @image_options
    @show_option
    @on_all_ranks
    def train(cfg: Path, show_imgs: bool, **flags: Any) -> None:
        from darknet_cli.tasks.detector.train import train_detector

        train_detector(preset.data(), cfg, read_options(**flags), show_samples=show_imgs, yolov1_style=True)

    return train


yolo_train, coco_train = _preset_train(YOLO), _preset_train(COCO)


@click.command()
@data_argument
@network_arguments
@click.option("-topk", is_flag=True, help="Measure accuracy on the `valid` list, and keep the best weights.")
@image_options
@show_option
@chart_option
@on_all_ranks
def classifier_train(data: Path, cfg: Path, topk: bool, show_imgs: bool, **flags: Any) -> None:
    """Train a classifier. With max_batches=0 it runs until it is stopped."""
    from darknet_cli.tasks.classifier.train import train_classifier

    train_classifier(read_data(data), cfg, read_options(**flags), topk, show_imgs)
