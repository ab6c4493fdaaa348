"""Precision-recall curves, and precision, recall and F1 as the score threshold moves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

RECALLS = np.linspace(0, 1, 201)
THRESHOLDS = (np.arange(1, 100) / 100).astype(np.float32)
"""Round values, so that `-thresh` can repeat any of them exactly."""


class OperatingPoint(NamedTuple):
    thresh: float
    f1: float
    precision: float
    recall: float

    def line(self) -> str:
        return (
            f"F1 is best, {self.f1:.2f}, with -thresh {self.thresh:.2f}: "
            f"precision {self.precision:.2f}, recall {self.recall:.2f}."
        )


class ThresholdCounts(NamedTuple):
    """Detections above each of the thresholds."""

    true_positives: NDArray[np.intp]
    detections: NDArray[np.intp]
    objects: int

    @classmethod
    def of(cls, ranked: NDArray[np.void], objects: int) -> "ThresholdCounts":
        detections = np.searchsorted(-ranked["score"], -THRESHOLDS)
        return cls(np.append(0, np.cumsum(ranked["iou"] > 0))[detections], detections, objects)

    @classmethod
    def total(cls, parts: Sequence["ThresholdCounts"]) -> "ThresholdCounts":
        return cls._make(map(sum, zip(*parts, strict=True)))

    @property
    def precision(self) -> Floats:
        """NaN where nothing is detected."""
        return self.true_positives / np.where(self.detections, self.detections, np.nan)

    @property
    def recall(self) -> Floats:
        return self.true_positives / max(self.objects, 1)

    @property
    def f1(self) -> Floats:
        return 2 * self.true_positives / np.maximum(self.detections + self.objects, 1)

    @property
    def best(self) -> int | None:
        """The index of the threshold with the best F1: of equal ones, the middle. None if nothing ever matches."""
        indices = np.flatnonzero(self.f1 == self.f1.max())
        return int(indices[len(indices) // 2]) if self.true_positives.any() else None

    def best_threshold(self) -> "OperatingPoint | None":
        columns = THRESHOLDS.astype(float).round(2), self.f1, self.precision, self.recall
        return None if self.best is None else OperatingPoint._make(float(column[self.best]) for column in columns)


def precision_at(recalls: Floats, hits: NDArray[np.bool_], objects: int) -> Floats:
    """Interpolated precision: the best at each recall or beyond, and 0 where the recall is never reached."""
    best = envelope(hits)
    return np.append(best, 0)[np.searchsorted(np.arange(1, len(best) + 1) / objects, recalls)]


def envelope(hits: NDArray[np.bool_]) -> Floats:
    """The interpolated precision at each true positive, which `hits` marks among the ranked detections."""
    ranks = np.flatnonzero(hits) + 1
    return np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])[::-1]
