"""Mean average precision (mAP), as in PASCAL VOC (Everingham and others, 2010), with Darknet's matching rules."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli import defaults
from darknet_cli.inference.boxes import Boxes, iou
from darknet_cli.inference.detections import Detections
from darknet_cli.metrics.by_class import RecordsByClass
from darknet_cli.metrics.curves import ThresholdCounts, envelope, precision_at
from darknet_cli.metrics.eval_image import EvalImage

# A detection after matching. `iou` is its IoU with the ground-truth box that it matched, and 0 for a false positive.
MATCH = np.dtype([("image", np.int32), ("score", np.float32), ("iou", np.float32)])


class MapOptions(NamedTuple):
    thresh: float = defaults.THRESH  # For the counts of true and false positives. AP does not depend on it.
    iou_thresh: float = defaults.IOU_THRESH
    points: int = defaults.POINTS


@dataclass(frozen=True)
class ClassScore:
    class_id: int
    name: str
    ap: float
    objects: int
    # These count the detections above the score threshold.
    true_positives: int
    false_positives: int
    summed_iou: float
    ranked: NDArray[np.void] = field(repr=False, compare=False)  # A MATCH for each detection, by descending score.
    object_images: NDArray[np.intp] = field(repr=False, compare=False)  # The number of each object's image.

    @property
    def counts(self) -> ThresholdCounts:
        return ThresholdCounts.of(self.ranked, self.objects)


@dataclass(frozen=True)
class MapScores:
    classes: Sequence[ClassScore]
    images: int
    detections: int
    thresh: float
    iou_thresh: float
    points: int

    @property
    def mean(self) -> float:
        """Over all classes. One without objects counts as 0."""
        return sum(score.ap for score in self.classes) / len(self.classes)

    @property
    def counts(self) -> ThresholdCounts:
        return ThresholdCounts.total([score.counts for score in self.classes])

    def weighted_mean(self, weights: NDArray[np.intp]) -> float:
        """The mean if each image had been listed so many times."""
        total = 0.0
        for score in self.classes:
            if score.objects:
                hits = np.repeat(score.ranked["iou"] > 0, weights[score.ranked["image"]])
                total += average_precision(hits, int(weights[score.object_images].sum()), self.points)
        return total / len(self.classes)

    def report(self) -> str:
        objects = sum(score.objects for score in self.classes)
        tp = sum(score.true_positives for score in self.classes)
        fp = sum(score.false_positives for score in self.classes)
        precision, recall = tp / max(tp + fp, 1), tp / max(objects, 1)
        f1 = 2 * tp / max(tp + fp + objects, 1)
        mean_iou = sum(score.summed_iou for score in self.classes) / max(tp + fp, 1)
        method = f"{self.points} Recall-points" if self.points else "Area-Under-Curve for each unique Recall"
        by_class = "".join(
            f"class_id = {score.class_id}, name = {score.name}, ap = {100 * score.ap:2.2f}%   \t "
            f"(TP = {score.true_positives}, FP = {score.false_positives}) \n"
            for score in self.classes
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


class MapAccumulator:
    """Matches each image as it is added, and keeps only a MATCH for each detection."""

    def __init__(self, options: MapOptions) -> None:
        self._options, self._matches, self.images = options, RecordsByClass(MATCH), 0
        self._object_images: defaultdict[int, list[int]] = defaultdict(list)

    def add(self, image: EvalImage) -> None:
        detections = image.detections
        matched, ious, ignored = match_detections(detections, image.truth, image.difficult, self._options.iou_thresh)
        records = np.empty(len(detections), MATCH)
        records["image"], records["score"], records["iou"] = self.images, detections.scores, ious * (matched >= 0)
        self._matches.add(detections.classes[~ignored], records.compress(~ignored))
        for class_id in image.truth[:, 0].astype(int).tolist():
            self._object_images[class_id].append(self.images)
        self.images += 1

    def finish(self, names: Mapping[int, str]) -> MapScores:
        """The scores of these classes."""
        scores = [self._class_score(*each) for each in names.items()]
        return MapScores(scores, self.images, sum(len(score.ranked) for score in scores), *self._options)

    def _class_score(self, class_id: int, name: str) -> ClassScore:
        ranked, images = self._matches.take_ranked(class_id), np.array(self._object_images[class_id], np.intp)
        kept = ranked["iou"][ranked["score"] > self._options.thresh]
        tp, summed_iou = int(np.count_nonzero(kept)), float(kept.sum(dtype=float))
        ap = average_precision(ranked["iou"] > 0, len(images), self._options.points)
        return ClassScore(class_id, name, ap, len(images), tp, len(kept) - tp, summed_iou, ranked, images)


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


def average_precision(hits: NDArray[np.bool_], objects: int, points: int = defaults.POINTS) -> float:
    """AP: the area under the precision-recall curve, or its mean at `points` recalls. `hits` marks true positives."""
    if not objects:
        return 0.0
    if not points:
        return float(envelope(hits).sum() / objects)
    return float(precision_at(np.arange(points) / (points - 1), hits, objects).mean())
