"""`detector map`, for the command, the API and training: run the `valid` list, score it, and write the report."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.datafile import DataFile
from darknet_cli.inference.detect_program import last_head
from darknet_cli.inference.detector import DetectionPredictor, DetectOptions
from darknet_cli.inference.reading import Skipped
from darknet_cli.layers.heads.region import Region
from darknet_cli.metrics.coco import coco_scores
from darknet_cli.metrics.eval_image import EvalImage
from darknet_cli.metrics.map import MapOptions, MapScores, mean_average_precision
from darknet_cli.network.network import Network
from darknet_cli.progress import Listener, note
from darknet_cli.ranks import ranks
from darknet_cli.tasks.detector.ground_truth import detect_with_truth, labelled_images, true_boxes
from darknet_cli.tasks.detector.records import head_lines

HEADING = "\n calculation mAP (mean average precision)...\n"
_DETECT_OPTIONS = DetectOptions(thresh=0.005, hier=0)


@dataclass(frozen=True)
class Evaluation(MapScores):
    coco: dict[str, float | None]
    """By name: "AP", "AP50", "AP75", "AP small", "AP medium" and "AP large"; None where there is no object to score."""
    page: Path | None
    """The HTML report, if one was asked for."""


def evaluate(
    network: Network,
    data: DataFile,
    options: MapOptions,
    title: str,
    folder: Path | None,
    listener: Listener | None = None,
    verbose: bool = False,
) -> Evaluation:
    """Darknet's mAP, then COCO's figures, then the HTML report if there is a `folder`; `verbose` prints each in turn.

    Only the root rank goes past mAP. Unusable files are left out, and raise an error at the end.
    """
    if folder and ranks().is_root:
        prepare_folder(folder)
    if verbose:
        print(HEADING + head_lines(network), end="", flush=True)
    with Skipped() as skipped:
        names, stream = detect_valid_list(network, data, skipped, listener)
        images = list(stream)
        scores, page = mean_average_precision(images, names, options), None
        if not ranks().is_root:
            return Evaluation(**vars(scores), coco={}, page=None)
        if verbose:
            print(scores.report(), end="", flush=True)
        coco = coco_scores(images)
        if verbose:
            print(coco.report(), end="", flush=True)
        if folder:
            from darknet_cli.tasks.detector.report.page import write_report

            page = write_report(folder, title, scores, coco, images, skipped.count)
            if verbose:
                note(f"Wrote {page}")
    return Evaluation(**vars(scores), coco=coco.figures, page=page)


def detect_valid_list(
    network: Network, data: DataFile, skipped: Skipped, listener: Listener | None = None
) -> tuple[list[str], Iterator[EvalImage]]:
    """The names of the scored classes, and each image's detections beside its ground truth."""
    paths = labelled_images(data, "valid")
    difficult = data.images("difficult") if "difficult" in data.values else None
    if difficult and len(difficult) != len(paths):
        raise data.error("difficult", f"`difficult` lists {len(difficult)} images, but `valid` lists {len(paths)}")
    predictor, names, class_of_label = _scored_classes(network, data, len(paths))

    def images() -> Iterator[EvalImage]:
        for result, truth in detect_with_truth(predictor, paths, skipped, len(class_of_label)):
            ignored = true_boxes(difficult[result.position], len(class_of_label)) if difficult else truth[:0]
            for boxes in truth, ignored:
                boxes[:, 0] = class_of_label[boxes[:, 0].astype(int)]
            yield EvalImage(result.path, result.size, result.output, truth, ignored)
            if listener:
                listener(result.position + 1, len(paths))

    return names, images()


def _scored_classes(
    network: Network, data: DataFile, count: int
) -> tuple[DetectionPredictor, list[str], NDArray[np.int32]]:
    """A predictor, the names of its classes, and its class for each label's. Labels go through the cfg's `map`.

    Of a tree, only the mapped nodes are scored: a label may name an inner node, and most nodes have no boxes at all.
    """
    head = last_head(network.architecture)
    names, nodes = data.names(classes=head.classes), head.label_map()
    if isinstance(head, Region) and head.tree and head.map_file:
        predictor = DetectionPredictor(network, _DETECT_OPTIONS, count, class_map=nodes)
        return predictor, [names[node] for node in nodes], np.arange(len(nodes), dtype=np.int32)
    return DetectionPredictor(network, _DETECT_OPTIONS, count), names, nodes
