"""`detector map`: average precision, by Darknet's rules."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from darknet_cli.formats.datafile import DataFile
from darknet_cli.inference.batching import Skipped
from darknet_cli.inference.boxes import Boxes, iou
from darknet_cli.inference.detect_program import last_head
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.predictor import DetectOptions, Predictor
from darknet_cli.layers.heads.region import Region
from darknet_cli.network.network import Network
from darknet_cli.progress import Listener
from darknet_cli.tasks.detector.examples import Example
from darknet_cli.tasks.detector.labelled import find_with_truth, labelled_images, true_boxes

MAP = DetectOptions(thresh=0.005, nms=0.45, hier=0)
# A judged detection. `iou` is its overlap with the object that it found, and 0 for a false alarm.
VERDICT = np.dtype([("class", np.int32), ("score", np.float32), ("iou", np.float32)])


@dataclass(frozen=True)
class ClassScore:
    name: str
    ap: float
    objects: int
    # These count the detections above the score threshold.
    true_positives: int
    false_positives: int
    summed_iou: float
    ranked: NDArray[np.void] = field(repr=False, compare=False)  # The verdict on each detection, surest first.


@dataclass(frozen=True)
class Precision:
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
        right = sum(score.true_positives for score in self.classes)
        wrong = sum(score.false_positives for score in self.classes)
        precision, recall = right / max(right + wrong, 1), right / max(objects, 1)
        f1 = 2 * right / max(right + wrong + objects, 1)
        overlap = sum(score.summed_iou for score in self.classes) / max(right + wrong, 1)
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
            f" for conf_thresh = {self.thresh:0.2f}, TP = {right}, FP = {wrong}, FN = {objects - right}, "
            f"average IoU = {100 * overlap:2.2f} % \n"
            f"\n IoU threshold = {100 * self.iou_thresh:2.0f} %, used {method} \n"
            f" mean average precision (mAP@{self.iou_thresh:0.2f}) = {self.mean:f}, or {100 * self.mean:2.2f} % \n"
        )


def mean_average_precision(
    network: Network,
    data: DataFile,
    thresh: float = 0.25,
    iou_thresh: float = 0.5,
    points: int = 0,
    skipped: Skipped | None = None,
    listener: Listener | None = None,
    kept: list[Example] | None = None,
) -> Precision:
    """Score the network, as its weights are now, on the `valid` list. Unreadable images are reported and left out.

    Each image's boxes are appended to `kept`.
    """
    paths = labelled_images(data, "valid")
    difficult = data.images("difficult") if "difficult" in data.values else None
    if difficult and len(difficult) != len(paths):
        raise data.error("difficult", f"`difficult` lists {len(difficult)} images, but `valid` lists {len(paths)}")
    seeker, names, class_of_label = _scored_classes(network, data, len(paths))
    verdicts, objects = [np.zeros(0, VERDICT)], np.zeros(len(names), int)
    for found, truth in find_with_truth(seeker, paths, skipped or Skipped(), len(class_of_label)):
        excused = true_boxes(difficult[found.position], len(class_of_label)) if difficult else truth[:0]
        for boxes in truth, excused:
            boxes[:, 0] = class_of_label[boxes[:, 0].astype(int)]
        verdicts.append(judge(found.detections, truth, excused, iou_thresh))
        np.add.at(objects, truth[:, 0].astype(int), 1)
        if kept is not None:
            size = found.image.shape[1], found.image.shape[0]
            kept.append(Example(found.path, size, found.detections, truth, excused))
        if listener:
            listener(found.position + 1, len(paths))

    ranked = np.concatenate(verdicts)
    ranked = ranked[np.lexsort((-ranked["score"], ranked["class"]))]
    by_class = np.split(ranked, np.searchsorted(ranked["class"], np.arange(1, len(names))))
    scores = [_score(*each, thresh, points) for each in zip(names, by_class, objects.tolist(), strict=True)]
    return Precision(scores, len(ranked), thresh, iou_thresh, points)


def _scored_classes(network: Network, data: DataFile, images: int) -> tuple[Predictor, list[str], NDArray[np.int32]]:
    """A search, the names of its classes, and its class for each label's. Labels go through the cfg's `map`.

    Of a tree, only the mapped nodes are scored: a label may name an inner node, and most nodes have no boxes at all.
    """
    head = last_head(network.architecture)
    names, nodes = data.names(classes=head.classes), head.label_map()
    if isinstance(head, Region) and head.tree and head.map_file:
        seeker = Predictor(network, MAP, images, class_map=nodes)
        return seeker, [names[node] for node in nodes], np.arange(len(nodes), dtype=np.int32)
    return Predictor(network, MAP, images), names, nodes


def judge(found: Detections, truth: Boxes, difficult: Boxes, iou_thresh: float) -> NDArray[np.void]:
    won, overlap, judged = match(found, truth, difficult, iou_thresh)
    verdicts = np.zeros(len(found), VERDICT)
    verdicts["class"], verdicts["score"], verdicts["iou"] = found.classes, found.scores, overlap * (won >= 0)
    return verdicts[judged] if len(difficult) else verdicts


def match(
    found: Detections, truth: Boxes, difficult: Boxes, iou_thresh: float
) -> tuple[NDArray[np.intp], NDArray[np.float32], NDArray[np.bool_]]:
    """For each detection: the object that it wins or −1, its overlap with the one it claims, and whether it is judged.

    Each detection claims the object of its class that it overlaps most, and the surest claim on an object wins.
    One that claims nothing but overlaps a `difficult` object is not judged at all.
    """
    claimed, overlap = _nearest(found, truth)
    claimants, won = np.flatnonzero(overlap > iou_thresh), np.full(len(found), -1)
    objects, first = np.unique(claimed[claimants], return_index=True)  # Rows come in descending score.
    won[claimants[first]] = objects
    return won, overlap, (overlap > iou_thresh) | (_nearest(found, difficult)[1] <= iou_thresh)


def _nearest(found: Detections, truth: Boxes) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """For each detection, the object of its class that it overlaps most, and by how much."""
    nearest, overlap = np.zeros(len(found), np.intp), np.zeros(len(found), np.float32)
    if len(truth):
        relevant = np.flatnonzero(np.isin(found.classes, truth[:, 0].astype(np.int32), kind="table"))
        overlaps = iou(found.boxes[relevant], truth[:, 1:]) * (found.classes[relevant, None] == truth[:, 0])
        nearest[relevant], overlap[relevant] = overlaps.argmax(axis=1), overlaps.max(axis=1)
    return nearest, overlap


def _score(name: str, ranked: NDArray[np.void], objects: int, thresh: float, points: int) -> ClassScore:
    shown = ranked["iou"][ranked["score"] > thresh]
    right = int(np.count_nonzero(shown))
    ap = average_precision(ranked["iou"] > 0, objects, points)
    return ClassScore(name, ap, objects, right, len(shown) - right, float(shown.sum(dtype=float)), ranked)


def average_precision(hits: NDArray[np.bool_], objects: int, points: int = 0) -> float:
    """From whether each detection, in descending score, was right: the exact area, or the mean over recall points."""
    if not objects:
        return 0.0
    if not points:
        return float(_envelope(hits)[hits].sum() / objects)
    return float(precision_at(np.arange(points) / (points - 1), hits, objects).mean())


def precision_at(recalls: NDArray[np.float64], hits: NDArray[np.bool_], objects: int) -> NDArray[np.float64]:
    """The best precision at each recall or beyond; 0 where the recall is never reached."""
    return np.append(_envelope(hits), 0)[np.searchsorted(np.cumsum(hits) / objects, recalls)]


def _envelope(hits: NDArray[np.bool_]) -> NDArray[np.float64]:
    return np.maximum.accumulate((np.cumsum(hits) / np.arange(1, len(hits) + 1))[::-1])[::-1]
