"""Error analysis at one score threshold. The matches are `map`'s, so the counts are its TP, FP and FN."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.inference.boxes import Boxes, iou, rows
from darknet_cli.metrics.eval_image import EvalImage
from darknet_cli.metrics.map import match_detections
from darknet_cli.tasks.report.gallery import Worst
from darknet_cli.tasks.report.tables import BACKGROUND

NEAR = 0.1  # A box that overlaps an object less than this has nothing to do with it.


class Mistake(NamedTuple):
    image: EvalImage
    row: int  # Of the image's detections, or of its truth.


class GalleryItem(NamedTuple):
    """A mistake, explained. Either box may be absent."""

    path: str
    title: str
    reason: str
    label: Boxes | None
    detection: Boxes | None


class Mistakes:
    """Each image offers only its worst of either kind, so that one bad image does not fill the page."""

    def __init__(self, thresh: float, iou_thresh: float) -> None:
        self._thresh, self._iou_thresh = thresh, iou_thresh
        self.confusion: Counter[tuple[int, int]] = Counter()  # By the labelled class and the detected one.
        self.misses, self.false_positives = Worst[Mistake](), Worst[Mistake]()

    def add(self, image: EvalImage) -> None:
        detections, truth, iou_thresh = image.detections, image.truth, self._iou_thresh
        kept = np.flatnonzero(detections.scores > self._thresh)
        matched, _, ignored = match_detections(rows(detections, kept), truth, image.difficult, iou_thresh)
        unmatched, missed = kept[(matched < 0) & ~ignored], np.setdiff1d(np.arange(len(truth)), matched)
        unmatched = unmatched[np.argsort(-detections.scores[unmatched], kind="stable")]
        correct = detections.classes[kept[matched >= 0]].tolist()
        self.confusion.update(zip(correct, correct, strict=True))
        self.confusion.update(
            _confused(truth[missed], detections.classes[unmatched], detections.boxes[unmatched], iou_thresh)
        )
        if len(unmatched):
            self.false_positives.add(float(detections.scores[unmatched[0]]), Mistake(image, int(unmatched[0])))
        if len(missed):
            areas = truth[missed, 3] * truth[missed, 4]
            self.misses.add(float(areas.max()), Mistake(image, int(missed[areas.argmax()])))


def _confused(missed: Boxes, classes: NDArray[np.int32], boxes: Boxes, iou_thresh: float) -> list[tuple[int, int]]:
    """A missed object was taken for the class of the highest-scored false positive that fits it best."""
    labels, sources = missed[:, 0].astype(int), np.full(len(boxes), BACKGROUND)
    if len(missed):
        overlaps = iou(boxes, missed[:, 1:]) * (classes[:, None] != labels)
        fitting = np.flatnonzero(overlaps.max(axis=1) > iou_thresh)
        taken, first = np.unique(overlaps.argmax(axis=1)[fitting], return_index=True)
        sources[fitting[first]], labels = labels[taken], np.delete(labels, taken)
    return [*zip(sources.tolist(), classes.tolist(), strict=True), *((label, BACKGROUND) for label in labels.tolist())]


def explain_miss(mistake: Mistake, names: Sequence[str], thresh: float, iou_thresh: float) -> GalleryItem:
    detections, label = mistake.image.detections, mistake.image.truth[mistake.row]
    overlaps, own, kept = (
        iou(detections.boxes, label[None, 1:])[:, 0],
        detections.classes == label[0],
        detections.scores > thresh,
    )
    fits = overlaps > iou_thresh
    reasons = (
        (fits & kept & own, "its box went to another label"),
        (fits & kept, "taken for {name}, at {score:.2f}"),
        (fits & own, "scored only {score:.2f}"),
        ((overlaps > NEAR) & kept & own, "the box overlaps by only {overlap:.2f}"),
    )
    item = GalleryItem(mistake.image.path, names[int(label[0])], "not seen", label[1:], None)
    for holds, reason in reasons:
        if holds.any():
            row = np.where(holds, np.where(fits, detections.scores, overlaps), -1).argmax()
            reason = reason.format(
                name=names[detections.classes[row]], score=detections.scores[row], overlap=overlaps[row]
            )
            return item._replace(reason=reason, detection=detections.boxes[row])
    return item


def explain_false_positive(mistake: Mistake, names: Sequence[str], iou_thresh: float) -> GalleryItem:
    detections, truth = rows(mistake.image.detections, np.array([mistake.row])), mistake.image.truth
    overlaps, own = iou(detections.boxes, truth[:, 1:])[0], truth[:, 0] == detections.classes[0]
    reasons = (
        ((overlaps > iou_thresh) & own, "a second box on one object"),
        (overlaps > iou_thresh, "labelled as {name}"),
        ((overlaps > NEAR) & own, "overlaps its label by only {overlap:.2f}"),
    )
    title = f"{names[detections.classes[0]]} {detections.scores[0]:.2f}"
    item = GalleryItem(mistake.image.path, title, "no such label here", None, detections.boxes[0])
    for holds, reason in reasons:
        if holds.any():
            row = (overlaps * holds).argmax()
            reason = reason.format(name=names[int(truth[row, 0])], overlap=overlaps[row])
            return item._replace(reason=reason, label=truth[row, 1:])
    return item
