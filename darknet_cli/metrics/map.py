"""Mean average precision (mAP), as in PASCAL VOC (Everingham and others, 2010), with Darknet's matching rules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli import defaults
from darknet_cli.inference.boxes import Boxes, iou
from darknet_cli.inference.detections import Detections
from darknet_cli.metrics.eval_image import EvalImage

# A detection after matching. `iou` is its IoU with the ground-truth box that it matched, and 0 for a false positive.
MATCH = np.dtype([("class", np.int32), ("score", np.float32), ("iou", np.float32)])


class MapOptions(NamedTuple):
    thresh: float = defaults.THRESH  # For the counts of true and false positives. AP does not depend on it.
    iou_thresh: float = defaults.IOU_THRESH
    points: int = defaults.POINTS


@dataclass(frozen=True)
class ClassScore:
    name: str
    ap: float
    objects: int
    # These count the detections above the score threshold.
    true_positives: int
    false_positives: int
    summed_iou: float
    ranked: NDArray[np.void] = field(repr=False, compare=False)  # A MATCH for each detection, by descending score.


@dataclass(frozen=True)
class MapScores:
    classes: Sequence[ClassScore]
    detections: int
    thresh: float
    iou_thresh: float
    points: int

    @property
    def mean(self) -> float:
        """Over all classes. One without objects counts as 0."""
        return sum(score.ap for score in self.classes) / len(self.classes)

    def report(self) -> str:
        objects = sum(score.objects for score in self.classes)
        tp = sum(score.true_positives for score in self.classes)
        fp = sum(score.false_positives for score in self.classes)
        precision, recall = tp / max(tp + fp, 1), tp / max(objects, 1)
        f1 = 2 * tp / max(tp + fp + objects, 1)
        mean_iou = sum(score.summed_iou for score in self.classes) / max(tp + fp, 1)
        method = f"{self.points} Recall-points" if self.points else "Area-Under-Curve for each unique Recall"
        by_class = "".join(
            f"class_id = {number}, name = {score.name}, ap = {100 * score.ap:2.2f}%   \t "
            f"(TP = {score.true_positives}, FP = {score.false_positives}) \n"
            for number, score in enumerate(self.classes)
        )
        return (
            f"\n detections_count = {self.detections}, unique_truth_count = {objects}  \n{by_class}"
            f"\n for conf_thresh = {self.thresh:1.2f}, precision = {precision:1.2f}, recall = {recall:1.2f}, "
            f"F1-score = {f1:1.2f} \n"
            f" for conf_thresh = {self.thresh:0.2f}, TP = {tp}, FP = {fp}, FN = {objects - tp}, "
            f"average IoU = {100 * mean_iou:2.2f} % \n"
            f"\n IoU threshold = {100 * self.iou_thresh:2.0f} %, used {method} \n"
            f" mean average precision (mAP@{self.iou_thresh:0.2f}) = {self.mean:f}, or {100 * self.mean:2.2f} % \n"
        )


def mean_average_precision(images: Iterable[EvalImage], names: Sequence[str], options: MapOptions) -> MapScores:
    """It keeps only the matches of each image, so `images` may be a generator of any length."""
    matches, objects = [np.zeros(0, MATCH)], np.zeros(len(names), int)
    for image in images:
        matches.append(_match_records(image, options.iou_thresh))
        np.add.at(objects, image.truth[:, 0].astype(int), 1)

    ranked = np.concatenate(matches)
    ranked = ranked[np.lexsort((-ranked["score"], ranked["class"]))]
    by_class = np.split(ranked, np.searchsorted(ranked["class"], np.arange(1, len(names))))
    scores = [_class_score(*each, options) for each in zip(names, by_class, objects.tolist(), strict=True)]
    return MapScores(scores, len(ranked), *options)


def _match_records(image: EvalImage, iou_thresh: float) -> NDArray[np.void]:
    detections = image.detections
    matched, ious, ignored = match_detections(detections, image.truth, image.difficult, iou_thresh)
    records = np.zeros(len(detections), MATCH)
    records["class"], records["score"], records["iou"] = detections.classes, detections.scores, ious * (matched >= 0)
    return records[~ignored] if len(image.difficult) else records


def match_detections(
    detections: Detections, truth: Boxes, difficult: Boxes, iou_thresh: float
) -> tuple[NDArray[np.intp], NDArray[np.float32], NDArray[np.bool_]]:
    """Greedy matching. For each detection: its ground-truth box or −1, its best IoU, and whether it is ignored.

    A detection's candidate is the box of its class with the highest IoU. Of the detections that share a candidate,
    the highest-scored matches it. One that overlaps only a `difficult` box is neither a true nor a false positive.
    """
    candidates, ious = _best_iou(detections, truth)
    passing, matched = np.flatnonzero(ious > iou_thresh), np.full(len(detections), -1)
    objects, first = np.unique(candidates[passing], return_index=True)  # Rows come in descending score.
    matched[passing[first]] = objects
    return matched, ious, ~((ious > iou_thresh) | (_best_iou(detections, difficult)[1] <= iou_thresh))


def _best_iou(detections: Detections, truth: Boxes) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """For each detection, the object of its class that it overlaps most, and by how much."""
    nearest, overlap = np.zeros(len(detections), np.intp), np.zeros(len(detections), np.float32)
    if len(truth):
        relevant = np.flatnonzero(np.isin(detections.classes, truth[:, 0].astype(np.int32), kind="table"))
        overlaps = iou(detections.boxes[relevant], truth[:, 1:]) * (detections.classes[relevant, None] == truth[:, 0])
        nearest[relevant], overlap[relevant] = overlaps.argmax(axis=1), overlaps.max(axis=1)
    return nearest, overlap


def _class_score(name: str, ranked: NDArray[np.void], objects: int, options: MapOptions) -> ClassScore:
    kept = ranked["iou"][ranked["score"] > options.thresh]
    tp = int(np.count_nonzero(kept))
    ap = average_precision(ranked["iou"] > 0, objects, options.points)
    return ClassScore(name, ap, objects, tp, len(kept) - tp, float(kept.sum(dtype=float)), ranked)


def average_precision(hits: NDArray[np.bool_], objects: int, points: int = defaults.POINTS) -> float:
    """AP: the area under the precision-recall curve, or its mean at `points` recalls. `hits` marks true positives."""
    if not objects:
        return 0.0
    if not points:
        return float(_envelope(hits)[hits].sum() / objects)
    return float(precision_at(np.arange(points) / (points - 1), hits, objects).mean())


def precision_at(recalls: NDArray[np.float64], hits: NDArray[np.bool_], objects: int) -> NDArray[np.float64]:
    """Interpolated precision: the best at each recall or beyond, and 0 where the recall is never reached."""
    return np.append(_envelope(hits), 0)[np.searchsorted(np.cumsum(hits) / objects, recalls)]


def _envelope(hits: NDArray[np.bool_]) -> NDArray[np.float64]:
    return np.maximum.accumulate((np.cumsum(hits) / np.arange(1, len(hits) + 1))[::-1])[::-1]
