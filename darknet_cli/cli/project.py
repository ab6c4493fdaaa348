"""`detector new` and `classifier new`, and the flags that describe a project."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

import click

from darknet_cli import defaults
from darknet_cli.cli.common import FILE, POSITIVE, chosen_device, together
from darknet_cli.progress import note

_AMOUNT = click.FloatRange(0, 1e6, min_open=True)

project_options = together(
    click.option("-out", type=FILE, help="The project's folder.  [default: DATA/darknet]"),
    click.option("-minutes", type=_AMOUNT, help="Train for about so long on this device."),
    click.option("-epochs", type=_AMOUNT, help="Or for so many passes over the images."),
    click.option("-max_batches", type=POSITIVE, help="Or for so many iterations."),
    click.option("-model", help="auto, nano, small, medium, large, a bundled cfg's name, or a cfg file."),
    click.option("-from", "pretrained", metavar="NAME", help="Start from a weights file, a download or a hub ResNet."),
    click.option("-names", type=FILE, help="Class names, if DATA has none."),
    click.option("-batch", type=POSITIVE, help="Images in an iteration."),
    click.option("-width", type=POSITIVE, help="The network's width.  [default: fits the data]"),
    click.option("-height", type=POSITIVE, help="The network's height.  [default: fits the data]"),
)
labels_option = click.option(
    "-labels",
    type=click.Choice(["darknet", "voc", "coco", "labelme", "cvat", "csv", "kitti"]),
    help="The format that counts where an image's labels disagree.",
)
recipe_option = click.option(
    "-recipe", type=click.Choice(["modern", "darknet"]), help="How to train.  [default: a cfg's own way, else modern]"
)
_new_options = together(
    click.argument("source", metavar="DATA", type=FILE),
    project_options,
    click.option("-srand", "seed", type=int, default=0, help="The seed of the split."),
)


@click.command()
@_new_options
@labels_option
@recipe_option
def detector_new(source: Path, **flags: Any) -> None:
    """Make a project from a folder of labelled images.

    The labels may be Darknet's or Ultralytics', VOC, COCO, LabelMe, CVAT, Open Images or KITTI, or a mix of them. No
    file that is there changes. The model is yolov4-tiny, unless -minutes, -epochs or -from has one chosen.
    """
    if not any(flags[key] for key in ("model", "minutes", "epochs", "pretrained")) or (
        flags["recipe"] == "darknet" and not (flags["model"] or flags["pretrained"])
    ):
        flags["model"] = "yolov4-tiny"
    _new("detector", source, flags, "-map")


@click.command(
    help=f"Make a project from a folder of class folders, or a data file, for {defaults.MINUTES} minutes of training."
)
@_new_options
def classifier_new(source: Path, **flags: Any) -> None:
    _new("classifier", source, flags, "-topk")


def _new(command: str, source: Path, flags: dict[str, Any], validating: str) -> None:
    from darknet_cli.tasks.download import backbone_of
    from darknet_cli.tasks.project.create import ProjectOptions, create_project, describe
    from darknet_cli.tasks.project.kinds import KINDS

    device = chosen_device()
    project = create_project(KINDS[command], source, ProjectOptions.of(**flags, device=device, threads=device.threads))
    findings = project.made.findings
    for line in findings.lines():
        note(line)
    click.echo(describe(project))
    if findings.error_count:
        click.echo("Mend the errors above first, or add -skip_bad to go on without those files.")
    if not project.start and (backbone := backbone_of(project.model)):
        click.echo(f"With few images, fetch a backbone (darknet download {backbone}) and name it after the cfg.")
    files = filter(None, (project.made.data, project.made.cfg, project.start))
    click.echo(f"Train with:\n{command_line(command, 'train', *files, validating)}")
    if findings.error_count:
        raise SystemExit(1)


def command_line(*words: object) -> str:
    """A `darknet` command, quoted for this system's shell."""
    texts = ["darknet", *map(str, words)]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)
