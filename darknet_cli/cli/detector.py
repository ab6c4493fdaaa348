"""`darknet detector`, apart from training, checking and scoring."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknet_cli import defaults
from darknet_cli.cli.common import (
    FILE,
    FRACTION,
    POSITIVE,
    chosen_device,
    data_argument,
    demo_options,
    images_argument,
    load_network,
    network_arguments,
    read_data,
    skip_classes_option,
    together,
)

if TYPE_CHECKING:
    from darknet_cli.formats.datafile import DataFile
    from darknet_cli.inference.detector import DetectionPredictor


def detect_options(thresh: float = defaults.THRESH, nms: float = defaults.NMS) -> Callable[[Any], Any]:
    return together(
        click.option("-thresh", type=FRACTION, default=thresh, help="Keep scores above this."),
        click.option("-nms", type=FRACTION, default=nms, help="Of boxes that overlap more, keep one; 0 keeps all."),
        click.option(
            "-hier", type=FRACTION, default=defaults.HIER, help="Go down a class tree while it is surer than this."
        ),
        click.option("-classes", metavar="A,B,...", help="Keep only these classes, by name or id."),
        skip_classes_option,
        click.option("-letter_box", is_flag=True, help="Keep the image's proportions, as letter_box=1 does."),
        click.option("-tile", is_flag=True, help="Look at overlapping tiles too, for small objects in large images."),
        click.option("-tile_size", type=POSITIVE, help="Their side.  [default: the network's size]"),
        click.option("-ext_output", is_flag=True, help="Print each box's place and size."),
    )


saving_options = together(
    click.option("-out", type=FILE, help="Save the results as JSON."),
    click.option("-out_dir", type=FILE, help="Keep an annotated image for each image in this folder."),
    click.option("-save_crops", is_flag=True, help="Save each object under crops/CLASS/, in -out_dir if given."),
    click.option("-save_labels", is_flag=True, help="Write a label file for each image that has none."),
    click.option("-overwrite_labels", is_flag=True, help="Let -save_labels replace label files."),
)


@click.command()
@data_argument
@network_arguments
@images_argument
@detect_options()
@saving_options
def detector_test(data: Path, **flags: Any) -> None:
    """Find objects in images, print them and draw them into predictions.jpg.

    IMAGES are files, folders, patterns or .txt lists. Without any, paths are read from standard input.
    """
    test(read_data(data), **flags)


@click.command()
@data_argument
@network_arguments
@detect_options()
@demo_options
def detector_demo(data: Path, **flags: Any) -> None:
    """Find objects in a video file, a stream or a camera's images."""
    demo(read_data(data), **flags)


@click.command()
@data_argument
@click.argument("unused", nargs=-1, metavar="")  # Scripts often pass a cfg, which Darknet ignores.
@click.option("-num_of_clusters", type=click.IntRange(1, 256), default=5, help="How many anchors.")
@click.option("-width", type=POSITIVE, required=True, help="The network's width; for [region], its grid's.")
@click.option("-height", type=POSITIVE, required=True, help="Likewise its height.")
@click.option("-show", is_flag=True, help="Plot the boxes and anchors into cloud.png.")
def detector_calc_anchors(data: Path, num_of_clusters: int, width: int, height: int, show: bool, **_: Any) -> None:
    """Work out anchors from the `train` list's labels, and write anchors.txt."""
    from darknet_cli.tasks.detector.anchors import report_anchors

    report_anchors(read_data(data), num_of_clusters, width, height, show, chosen_device().threads)


def test(data: "DataFile", images: tuple[str, ...], **flags: Any) -> None:
    from darknet_cli.tasks.detector.test import SaveOptions, run_test
    from darknet_cli.tasks.image_paths import ImagePaths

    inputs = ImagePaths(images)
    predictor, names, rest = _prepare(data, images=len(inputs.given), **flags)
    run_test(predictor, names, inputs, SaveOptions(**rest))


def demo(data: "DataFile", ext_output: bool, **flags: Any) -> None:
    from darknet_cli.tasks.demo import DemoOptions
    from darknet_cli.tasks.detector.demo import run_demo

    predictor, names, rest = _prepare(data, images=1, **flags)
    run_demo(predictor, names, DemoOptions(**rest), ext_output)


def _prepare(
    data: "DataFile",
    images: int,
    cfg: Path,
    weights: Path | None,
    thresh: float,
    nms: float,
    hier: float,
    classes: str | None,
    skip_classes: str | None,
    letter_box: bool,
    tile: bool,
    tile_size: int | None,
    **rest: Any,
) -> tuple["DetectionPredictor", list[str], dict[str, Any]]:
    """Act on the flags that `test` and `demo` share, and hand back the others."""
    from darknet_cli.inference.detector import DetectionPredictor, DetectOptions, tile_shape
    from darknet_cli.tasks.detector.class_filter import shown_classes

    network = load_network(cfg, weights)
    tiles = tile_shape(network, tile_size or tile)
    options = DetectOptions(thresh, nms, hier, classes=shown_classes(data.names(), classes, skip_classes), tile=tiles)
    predictor = DetectionPredictor(network, options, images, letter_box=letter_box or None)
    return predictor, data.shown_names(predictor.classes), rest
