"""The verbs of `darknet detector` that go through the `valid` list."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknet_cli import defaults
from darknet_cli.cli.common import (
    FRACTION,
    POSITIVE,
    data_argument,
    load_models,
    load_network,
    models_arguments,
    network_arguments,
    read_data,
    score_options,
    skip_classes_option,
)
from darknet_cli.cli.parallel import on_all_ranks

if TYPE_CHECKING:
    from darknet_cli.backends.device import Device

letter_box_option = click.option(
    "-letter_box", is_flag=True, help="Keep the image's proportions, as letter_box=1 does."
)


def _validation(summary: str, mirror: bool) -> click.Command:
    @click.command(help=summary)
    @data_argument
    @network_arguments
    @click.option("-out", metavar="NAME", help="In place of the format's usual file name.")
    @letter_box_option
    @on_all_ranks
    def valid(data: Path, cfg: Path, weights: Path | None, out: str | None, letter_box: bool, device: "Device") -> None:
        from darknet_cli.tasks.detector.valid import write_results

        data_file = read_data(data)
        write_results(load_network(cfg, weights, device), data_file, out, mirror, letter_box=letter_box or None)

    return valid


detector_valid = _validation(
    "Write detections for the `valid` list in the format that `eval` names: voc, coco, imagenet, kitti or bdd.", False
)
detector_valid2 = _validation("Like `valid`, with each image's outputs averaged with its mirror image's.", True)


@click.command()
@data_argument
@models_arguments
@click.option("-thresh", type=FRACTION, default=defaults.THRESH, help="The score at which TP, FP and F1 are counted.")
@click.option("-iou_thresh", type=FRACTION, default=defaults.IOU_THRESH, help="The overlap that makes a match.")
@click.option(
    "-points", type=click.IntRange(0, 1 << 20), default=defaults.POINTS, help="0: exact area; 11: VOC 2007; 101: COCO."
)
@click.option("-nms", type=FRACTION, default=defaults.NMS, help="Of boxes that overlap more, keep one; 0 keeps all.")
@click.option("-classes", metavar="A,B,...", help="Score only these classes, by name or id.")
@skip_classes_option
@letter_box_option
@click.option("-tile", is_flag=True, help="Look at overlapping tiles too, as `test -tile` does.")
@click.option("-tile_size", type=POSITIVE, help="Their side.  [default: the network's size]")
@score_options
@on_all_ranks
def detector_map(data: Path, cfg: Path, weights: tuple[Path, ...], device: "Device", **flags: Any) -> None:
    """Print average precision on the `valid` list: by class, as the mean, and by COCO's rules.

    Several WEIGHTS are ranked, and tested for differences beyond chance. A cfg among them applies to those after it.
    """
    if flags["points"] == 1:
        raise click.BadParameter("use 0 for the exact area, or at least 2.", param_hint="-points")
    from darknet_cli.metrics.map import MapOptions
    from darknet_cli.tasks.detector.evaluate import EvalOptions, print_scores

    data_file, options = read_data(data), MapOptions(flags["thresh"], flags["iou_thresh"], flags["points"])
    tile = flags["tile_size"] or flags["tile"]
    detection = EvalOptions(flags["nms"], flags["letter_box"] or None, tile, flags["classes"], flags["skip_classes"])
    print_scores(load_models(cfg, weights, device), data_file, options, detection, flags["report"], flags["out"])


@click.command()
@data_argument
@network_arguments
def detector_recall(data: Path, cfg: Path, weights: Path | None) -> None:
    """Count the objects of the `valid` list that any box covers, whatever its class."""
    from darknet_cli.tasks.detector.recall import report_recall

    data_file = read_data(data)
    report_recall(load_network(cfg, weights), data_file)
