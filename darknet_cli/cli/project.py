"""`darknet detector new`."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

import click

from darknet_cli.cli.common import FILE, POSITIVE, chosen_device
from darknet_cli.progress import note


@click.command()
@click.argument("folder", type=FILE)
@click.option("-model", default="yolov4-tiny", help="A bundled model's name, or a cfg file.")
@click.option("-out", type=FILE, help="The new folder for the project.  [default: FOLDER/darknet]")
@click.option("-names", type=FILE, help="Class names, if FOLDER has none.")
@click.option(
    "-labels",
    type=click.Choice(["darknet", "voc", "coco", "labelme", "cvat", "csv", "kitti"]),
    help="The format that counts where an image's labels disagree.",
)
@click.option("-srand", "seed", type=int, default=0, help="The seed of the split.")
@click.option("-max_batches", type=POSITIVE, help="Iterations.  [default: 2000 a class, at least 6000]")
@click.option("-batch", type=POSITIVE, help="Images in an iteration.  [default: the model's]")
@click.option("-width", type=POSITIVE, help="The network's width.  [default: fits the images]")
@click.option("-height", type=POSITIVE, help="The network's height.  [default: fits the images]")
def detector_new(folder: Path, **options: Any) -> None:
    """Make a project from a folder of labelled images.

    The labels may be Darknet's or Ultralytics', VOC, COCO, LabelMe, CVAT, Open Images or KITTI, or a mix of them. No
    file that is there changes.
    """
    from darknet_cli.tasks.download import backbone_of
    from darknet_cli.tasks.project.create import ProjectOptions, create_project

    project = create_project(folder, ProjectOptions(**options, threads=chosen_device().threads))
    for line in project.findings.lines():
        note(line)
    counts = f"{len(project.names)} classes, {project.train:,} training and {project.valid:,} validation images"
    click.echo(f"Made {project.data.parent}: {counts}.")
    if project.findings.error_count:
        click.echo("Mend the errors above first, or add -skip_bad to go on without those files.")
    if backbone := backbone_of(project.model):
        click.echo(f"With few images, fetch a backbone (darknet download {backbone}) and name it after the cfg.")
    words = ["darknet", "detector", "train", str(project.data), str(project.cfg), "-map"]
    click.echo(f"Train with:\n{subprocess.list2cmdline(words) if os.name == 'nt' else shlex.join(words)}")
    if project.findings.error_count:
        raise SystemExit(1)
