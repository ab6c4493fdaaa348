"""All that `detector map` tells: Darknet's lines, then COCO's, then the report."""

from pathlib import Path

from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.datafile import DataFile
from darknet_cli.inference.batching import Skipped
from darknet_cli.metrics.coco import coco_scores
from darknet_cli.metrics.map import mean_average_precision
from darknet_cli.network.network import Network
from darknet_cli.progress import note
from darknet_cli.ranks import ranks
from darknet_cli.tasks.detector.examples import Example
from darknet_cli.tasks.detector.records import head_lines


def report_scores(
    network: Network, data: DataFile, title: str, folder: Path | None, thresh: float, iou_thresh: float, points: int
) -> None:
    """With a `folder`, write the HTML report there under that title."""
    if folder and ranks().is_root:
        prepare_folder(folder)
    print(f"\n calculation mAP (mean average precision)...\n{head_lines(network)}", end="", flush=True)
    examples: list[Example] = []
    with Skipped() as skipped:
        precision = mean_average_precision(network, data, thresh, iou_thresh, points, skipped, kept=examples)
        if not ranks().is_root:
            return
        print(precision.report(), end="", flush=True)
        coco = coco_scores(examples)
        print(coco.report(), end="", flush=True)
        if folder:
            from darknet_cli.tasks.detector.report.page import write_report

            note(f"Wrote {write_report(folder, title, precision, coco, examples, skipped.count)}")
