"""`darknet detector`, apart from training, checking and scoring."""

from collections.abc import Callable
from dataclasses import replace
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
from darknet_cli.cli.tracking import NamedPoints, tracking_options

if TYPE_CHECKING:
    from darknet_cli.formats.datafile import DataFile
    from darknet_cli.inference.detector import DetectionPredictor
    from darknet_cli.network.network import Network
    from darknet_cli.tasks.detector.class_filter import ClassChoice


def detect_options(thresh: float = defaults.THRESH, nms: float = defaults.NMS) -> Callable[[Any], Any]:
    return together(
        click.option("-thresh", type=FRACTION, default=thresh, help="Keep scores above this."),
        click.option("-nms", type=FRACTION, default=nms, help="Of boxes that overlap more, keep one; 0 keeps all."),
        click.option(
            "-hier", type=FRACTION, default=defaults.HIER, help="Go down a class tree while it is surer than this."
        ),
        click.option("-classes", metavar="A,B,...", help="Keep only these classes, by name or id."),
        skip_classes_option,
        click.option("-agnostic_nms", is_flag=True, help="Let a box suppress those of other classes too."),
        click.option("-blur", metavar="A,B,...", multiple=True, help="Hide these classes, or `all`, in every image."),
        click.option("-letter_box", is_flag=True, help="Keep the image's proportions, as letter_box=1 does."),
        click.option("-tile", is_flag=True, help="Look at overlapping tiles too, for small objects in large images."),
        click.option("-tile_size", type=POSITIVE, help="Their side.  [default: the network's size]"),
        click.option("-ext_output", is_flag=True, help="Print each box's place and size."),
    )


_crops_option = click.option(
    "-save_crops", is_flag=True, help="Save each object under crops/CLASS/, in -out_dir if given."
)
video_options = together(
    demo_options, tracking_options, _crops_option, click.option("-out_dir", type=FILE, help="The folder for crops/.")
)
_class_option = click.option("-class", "chosen", metavar="A,B,...", multiple=True, help="By name or id.  [default: 0]")
saving_options = together(
    click.option("-out", type=FILE, help="Save the results as JSON, or as CSV if the name ends in .csv."),
    click.option("-out_dir", type=FILE, help="Keep an annotated image for each image in this folder."),
    click.option("-dontdraw_bbox", is_flag=True, help="Draw no boxes."),
    _crops_option,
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
@video_options
def detector_demo(data: Path, **flags: Any) -> None:
    """Find objects in a video file, a stream or a camera's images."""
    demo(read_data(data), **flags)


@click.command()
@data_argument
@network_arguments
@_class_option
@detect_options()
@video_options
def detector_censor(data: Path, chosen: tuple[str, ...], **flags: Any) -> None:
    """Hide a class in a video: `demo -blur CLASS -classes CLASS -track -dontdraw_bbox`."""
    hidden = flags["blur"] or chosen or (flags["classes"] or "0",)
    shown = flags["classes"] or (None if "all" in hidden else ",".join(hidden))
    flags.update(blur=hidden, classes=shown, track=True, dontdraw_bbox=True)
    demo(read_data(data), **flags)


@click.command()
@data_argument
@network_arguments
@_class_option
@detect_options()
@video_options
def detector_extract(data: Path, chosen: tuple[str, ...], **flags: Any) -> None:
    """Cut a class's objects out of a video: `demo -classes CLASS -save_crops`."""
    flags.update(classes=flags["classes"] or ",".join(chosen) or "0", save_crops=True)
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


def test(data: "DataFile", cfg: Path, weights: Path | None, images: tuple[str, ...], **flags: Any) -> None:
    from darknet_cli.tasks.detector.test import SaveOptions, run_test
    from darknet_cli.tasks.image_paths import ImagePaths

    inputs = ImagePaths(images)
    predictor, classes, rest = _prepare(data, load_network(cfg, weights), len(inputs.given), **flags)
    run_test(predictor, classes, inputs, SaveOptions(**rest))


def demo(
    data: "DataFile",
    cfg: Path,
    weights: Path | None,
    track: bool,
    lost_sec: float,
    lines: list[NamedPoints],
    zones: list[NamedPoints],
    **flags: Any,
) -> None:
    if flags["events"] and not (lines or zones):
        raise click.UsageError("-events needs a -line or a -zone.")
    if len(dict(lines + zones)) < len(lines + zones):
        raise click.UsageError("Give each line and zone a name of its own.")
    from darknet_cli.tasks.demo import DemoOptions
    from darknet_cli.tasks.detector.counting import CountOptions
    from darknet_cli.tasks.detector.demo import ObjectOptions, run_demo
    from darknet_cli.tracking.tracker import TrackOptions

    network, tracking = load_network(cfg, weights), None
    if track or lines or zones or flags["mot"]:
        tracking = TrackOptions(flags["thresh"], lost_sec).for_network(network.architecture)
        if flags["blur"]:  # An object that is seen once and then missed must stay hidden.
            tracking = replace(tracking, min_hits=1)
        flags |= {"thresh": tracking.lowest_score, "embeddings": bool(tracking.appearance)}
    predictor, classes, rest = _prepare(data, network, 1, **flags)
    count = CountOptions(lines + zones, rest.pop("count_at"), rest.pop("events"))
    own = {flag: rest.pop(flag) for flag in ("ext_output", "save_crops", "out_dir", "mot")}
    run_demo(predictor, classes, ObjectOptions(**own, track=tracking, count=count), DemoOptions(**rest))


def _prepare(
    data: "DataFile",
    network: "Network",
    images: int,
    thresh: float,
    nms: float,
    hier: float,
    classes: str | None,
    skip_classes: str | None,
    agnostic_nms: bool,
    blur: tuple[str, ...],
    letter_box: bool,
    tile: bool,
    tile_size: int | None,
    embeddings: bool = False,
    **rest: Any,
) -> tuple["DetectionPredictor", "ClassChoice", dict[str, Any]]:
    """Act on the flags that `test` and `demo` share, and hand back the others."""
    from darknet_cli.inference.detect_program import last_head
    from darknet_cli.inference.detector import DetectionPredictor, DetectOptions, tile_shape
    from darknet_cli.tasks.detector.class_filter import ClassChoice

    names = data.shown_names(last_head(network.architecture).classes)
    choice = ClassChoice.of(names, classes, skip_classes, blur)
    if agnostic_nms and choice.blurred and set(choice.searched or range(len(names))) - set(choice.blurred):
        raise click.UsageError("With -agnostic_nms, another class could suppress a box that -blur should hide.")
    tiles = tile_shape(network, tile_size or tile)
    options = DetectOptions(thresh, nms, hier, classes=choice.searched, tile=tiles, agnostic_nms=agnostic_nms)
    program_options = {"letter_box": letter_box or None, "embeddings": embeddings and not tiles}
    return DetectionPredictor(network, options, images, **program_options), choice, rest
