"""The verbs that train detectors and classifiers, and the flags that every `train` shares."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknet_cli import defaults
from darknet_cli.cli.common import (
    FILE,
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
from darknet_cli.cli.project import command_line, labels_option, project_options, recipe_option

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
_train_arguments = together(
    data_argument,
    click.argument("cfg", type=FILE, required=False),
    click.argument("weights", type=FILE, required=False),
    project_options,
    recipe_option,
)
_PROJECT_KEYS = [
    "out",
    "minutes",
    "epochs",
    "max_batches",
    "model",
    "pretrained",
    "names",
    "labels",
    "batch",
    "width",
    "height",
]


def read_options(device: "Device", mjpeg_port: int = -1, host: str = "", **flags: Any) -> "TrainOptions":
    from darknet_cli.tasks.chart_server import serve_chart
    from darknet_cli.training.task import TrainOptions

    on_chart = click.get_current_context().with_resource(serve_chart(host, mjpeg_port))
    return TrainOptions(device=open_device(device), on_chart=on_chart, **flags)


def _project_flags(cfg: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    """Take the flags that describe a project out of `flags`. With a cfg there must be none."""
    project = {key: flags.pop(key) for key in _PROJECT_KEYS if key in flags}
    given = [param for param in click.get_current_context().command.params if project.get(param.name or "") is not None]
    if cfg and given:
        raise click.UsageError(f"{given[0].opts[0]} describes a new project, so leave out the cfg or change it there")
    return project


def _train_project(command: str, source: Path, project: dict[str, Any], options: "TrainOptions", show: bool) -> None:
    from darknet_cli.tasks.project.create import ProjectOptions
    from darknet_cli.tasks.project.kinds import KINDS
    from darknet_cli.tasks.project.train import train_project

    kind = KINDS[command]
    done = train_project(kind, source, ProjectOptions.of(**project), options, show)
    click.echo(f"\n{done.weights}: {done.summary}\nReport: {done.report}\nNext:")
    steps = {
        "try it": (command, kind.predict, done.data, done.cfg, done.weights, "IMAGE"),
        "train on": (
            command,
            "train",
            done.cfg.parent,
            "-minutes",
            defaults.MINUTES,
            *["-skip_bad"] * options.skip_bad,
        ),
        "export": ("export", done.cfg, done.weights, done.cfg.with_name("model.onnx"), "-names", done.names),
    }
    for purpose, words in steps.items():
        click.echo(f"  {purpose + ':':<10}{command_line(*words)}")


@click.command()
@_train_arguments
@click.option("-map", "measure", is_flag=True, help="Measure mAP on the `valid` list, and keep the best weights.")
@click.option("-mAP_epochs", "every", type=POSITIVE, default=defaults.MAP_EPOCHS, help="Epochs between measurements.")
@click.option(
    "-thresh", type=FRACTION, default=defaults.THRESH, help="The score above which -map counts hits and misses."
)
@click.option("-iou_thresh", type=FRACTION, default=defaults.IOU_THRESH, help="The IoU that -map needs for a match.")
@click.option("-save_weights", type=POSITIVE, help="Iterations between numbered checkpoints, as `saveweights` sets.")
@labels_option
@image_options
@show_option
@chart_option
@on_all_ranks
def detector_train(
    data: Path,
    cfg: Path | None,
    recipe: str | None,
    measure: bool,
    every: int,
    thresh: float,
    iou_thresh: float,
    save_weights: int | None,
    show_imgs: bool,
    **flags: Any,
) -> None:
    """Train a detector.

    With no CFG, DATA is a folder of labelled images, or anything else that `new` takes. The command then makes a
    project, chooses a network that suits the data and the time, trains it and writes a report. Again, it carries on.

    With a CFG it trains as Darknet does: from nothing, from a backbone or from a checkpoint.
    """
    from darknet_cli.metrics.map import MapOptions
    from darknet_cli.tasks.detector.train import MapSettings, train_detector
    from darknet_cli.training.recipe import read_architecture

    project = _project_flags(cfg, flags)
    if cfg is None:
        if save_weights:
            raise click.UsageError("-save_weights needs a cfg; for a project, set `saveweights` in its data file")
        _train_project("detector", data, project | {"recipe": recipe}, read_options(**flags), show_imgs)
        return
    scoring = MapSettings(every, MapOptions(thresh, iou_thresh)) if measure else None
    data_file = read_data(data)
    if save_weights:
        data_file = replace(data_file, values={**data_file.values, "saveweights": str(save_weights)})
    train_detector(data_file, read_architecture(cfg, recipe), read_options(**flags), scoring, show_imgs)


def _preset_train(preset: Preset) -> click.Command:
    @click.command(help=f"Train a detector on {preset.train}. Checkpoints go to backup/.")
    @network_arguments
    @image_options
    @show_option
    @on_all_ranks
    def train(cfg: Path, show_imgs: bool, **flags: Any) -> None:
        from darknet_cli.layers.architecture import Architecture
        from darknet_cli.tasks.detector.train import train_detector

        train_detector(
            preset.data(), Architecture.read(cfg), read_options(**flags), show_samples=show_imgs, yolov1_style=True
        )

    return train


yolo_train, coco_train = _preset_train(YOLO), _preset_train(COCO)


@click.command()
@_train_arguments
@click.option("-topk", is_flag=True, help="Measure accuracy on the `valid` list, and keep the best weights.")
@image_options
@show_option
@chart_option
@on_all_ranks
def classifier_train(
    data: Path, cfg: Path | None, recipe: str | None, topk: bool, show_imgs: bool, **flags: Any
) -> None:
    """Train a classifier.

    With no CFG, DATA is a folder of class folders or a data file. The command then makes a project, chooses a network
    that suits the data and the time, trains it and writes a report. Run it again to carry on.

    With a CFG it trains as Darknet does, and with max_batches=0 until it is stopped.
    """
    from darknet_cli.tasks.classifier.train import train_classifier
    from darknet_cli.training.recipe import read_architecture

    project = _project_flags(cfg, flags)
    if cfg is None:
        _train_project("classifier", data, project | {"recipe": recipe}, read_options(**flags), show_imgs)
        return
    train_classifier(read_data(data), read_architecture(cfg, recipe), read_options(**flags), topk, show_imgs)
