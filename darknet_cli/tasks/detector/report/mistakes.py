"""What goes wrong at one score threshold. The matches are `map`'s, so the counts are its TP, FP and FN."""

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.inference.boxes import Boxes, iou, rows
from darknet_cli.metrics.map import match
from darknet_cli.tasks.detector.examples import Example

NOTHING = -1
"""The class of the object behind a false alarm, and of the detection of a missed object."""

SHOWN = 12  # Of the worst misses, and of the worst false alarms.
NEAR = 0.1  # A box that overlaps an object less than this has nothing to do with it.


class Mistake(NamedTuple):
    badness: float  # A false alarm's score, or a missed object's share of its image.
    example: Example
    row: int  # Of the example's detections, or of its truth.


class Mistakes(NamedTuple):
    confusion: Counter[tuple[int, int]]  # By the labelled class and the detected one.
    misses: list[Mistake]
    false_alarms: list[Mistake]


class Case(NamedTuple):
    """A mistake, explained. Either box may be absent."""

    path: str
    title: str
    reason: str
    label: Boxes | None
    detection: Boxes | None


def find_mistakes(examples: Sequence[Example], thresh: float, iou_thresh: float) -> Mistakes:
    """Each image offers only its worst of either kind, so that one bad image does not fill the page."""
    confusion: Counter[tuple[int, int]] = Counter()
    misses, alarms = [], []
    for example in examples:
        found, truth = example.detections, example.truth
        shown = np.flatnonzero(found.scores > thresh)
        won, _, judged = match(rows(found, shown), truth, example.difficult, iou_thresh)
        wrong, missed = shown[(won < 0) & judged], np.setdiff1d(np.arange(len(truth)), won)
        wrong = wrong[np.argsort(-found.scores[wrong], kind="stable")]
        right = found.classes[shown[won >= 0]].tolist()
        confusion.update(zip(right, right, strict=True))
        confusion.update(_confused(truth[missed], found.classes[wrong], found.boxes[wrong], iou_thresh))
        if len(wrong):
            alarms.append(Mistake(float(found.scores[wrong[0]]), example, int(wrong[0])))
        if len(missed):
            areas = truth[missed, 3] * truth[missed, 4]
            misses.append(Mistake(float(areas.max()), example, int(missed[areas.argmax()])))
    return Mistakes(confusion, *(heapq.nlargest(SHOWN, each, lambda one: one.badness) for each in (misses, alarms)))


def _confused(missed: Boxes, classes: NDArray[np.int32], boxes: Boxes, iou_thresh: float) -> list[tuple[int, int]]:
    """A missed object was taken for the class of the surest false alarm that fits it best."""
    labels, sources = missed[:, 0].astype(int), np.full(len(boxes), NOTHING)
    if len(missed):
        overlaps = iou(boxes, missed[:, 1:]) * (classes[:, None] != labels)
        fitting = np.flatnonzero(overlaps.max(axis=1) > iou_thresh)
        taken, first = np.unique(overlaps.argmax(axis=1)[fitting], return_index=True)
        sources[fitting[first]], labels = labels[taken], np.delete(labels, taken)
    return [*zip(sources.tolist(), classes.tolist(), strict=True), *((label, NOTHING) for label in labels.tolist())]


def explain_miss(mistake: Mistake, names: Sequence[str], thresh: float, iou_thresh: float) -> Case:
    found, label = mistake.example.detections, mistake.example.truth[mistake.row]
    overlaps, own, shown = iou(found.boxes, label[None, 1:])[:, 0], found.classes == label[0], found.scores > thresh
    fits = overlaps > iou_thresh
    reasons = (
        (fits & shown & own, "its box went to another label"),
        (fits & shown, "taken for {name}, at {score:.2f}"),
        (fits & own, "scored only {score:.2f}"),
        ((overlaps > NEAR) & shown & own, "the box overlaps by only {overlap:.2f}"),
    )
    case = Case(mistake.example.path, names[int(label[0])], "not seen", label[1:], None)
    for holds, reason in reasons:
        if holds.any():
            row = np.where(holds, np.where(fits, found.scores, overlaps), -1).argmax()
            reason = reason.format(name=names[found.classes[row]], score=found.scores[row], overlap=overlaps[row])
            return case._replace(reason=reason, detection=found.boxes[row])
    return case


def explain_false_alarm(mistake: Mistake, names: Sequence[str], iou_thresh: float) -> Case:
    found, truth = rows(mistake.example.detections, np.array([mistake.row])), mistake.example.truth
    overlaps, own = iou(found.boxes, truth[:, 1:])[0], truth[:, 0] == found.classes[0]
    reasons = (
        ((overlaps > iou_thresh) & own, "a second box on one object"),
        (overlaps > iou_thresh, "labelled as {name}"),
        ((overlaps > NEAR) & own, "overlaps its label by only {overlap:.2f}"),
    )
    title = f"{names[found.classes[0]]} {found.scores[0]:.2f}"
    case = Case(mistake.example.path, title, "no such label here", None, found.boxes[0])
    for holds, reason in reasons:
        if holds.any():
            row = (overlaps * holds).argmax()
            reason = reason.format(name=names[int(truth[row, 0])], overlap=overlaps[row])
            return case._replace(reason=reason, label=truth[row, 1:])
    return case
