"""The verbs of `darknet detector` that go through the `valid` list."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknet_cli import defaults
from darknet_cli.cli.common import FILE, FRACTION, data_argument, load_network, network_arguments, read_data
from darknet_cli.cli.parallel import on_all_ranks

if TYPE_CHECKING:
    from darknet_cli.backends.device import Device

results_option = click.option("-out", metavar="NAME", help="In place of the format's usual file name.")


@click.command()
@data_argument
@network_arguments
@results_option
@on_all_ranks
def detector_valid(data: Path, cfg: Path, weights: Path | None, out: str | None, device: "Device") -> None:
    """Write detections for the `valid` list in the format that `eval` names: voc, coco, imagenet, kitti or bdd."""
    from darknet_cli.tasks.detector.valid import write_results

    data_file = read_data(data)
    write_results(load_network(cfg, weights, device), data_file, out)


@click.command()
@data_argument
@network_arguments
@results_option
@on_all_ranks
def detector_valid2(data: Path, cfg: Path, weights: Path | None, out: str | None, device: "Device") -> None:
    """Like `valid`, with each image's outputs averaged with its mirror image's."""
    from darknet_cli.tasks.detector.valid import write_results

    data_file = read_data(data)
    write_results(load_network(cfg, weights, device), data_file, out, mirror=True)


@click.command()
@data_argument
@network_arguments
@click.option("-thresh", type=FRACTION, default=defaults.THRESH, help="The score at which TP, FP and F1 are counted.")
@click.option("-iou_thresh", type=FRACTION, default=defaults.IOU_THRESH, help="The overlap that makes a match.")
@click.option(
    "-points", type=click.IntRange(0, 1 << 20), default=defaults.POINTS, help="0: exact area; 11: VOC 2007; 101: COCO."
)
@click.option("-report", type=FILE, metavar="DIR", help="Write DIR/report.html: curves, confusions and worst mistakes.")
@on_all_ranks
def detector_map(
    data: Path, cfg: Path, weights: Path | None, report: Path | None, device: "Device", **options: Any
) -> None:
    """Print average precision on the `valid` list: by class, as the mean, and by COCO's rules."""
    if options["points"] == 1:
        raise click.BadParameter("use 0 for the exact area, or at least 2.", param_hint="-points")
    from darknet_cli.metrics.map import MapOptions
    from darknet_cli.tasks.detector.evaluate import evaluate

    data_file, title = read_data(data), f"{(weights or cfg).name} on {data.name}"
    evaluate(load_network(cfg, weights, device), data_file, MapOptions(**options), title, report, verbose=True)


@click.command()
@data_argument
@network_arguments
def detector_recall(data: Path, cfg: Path, weights: Path | None) -> None:
    """Count the objects of the `valid` list that any box covers, whatever its class."""
    from darknet_cli.tasks.detector.recall import report_recall

    data_file = read_data(data)
    report_recall(load_network(cfg, weights), data_file)
