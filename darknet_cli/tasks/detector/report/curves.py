"""Precision-recall curves, and precision, recall and F1 as the score threshold moves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.metrics.map import ClassScore, precision_at

Floats = NDArray[np.float64]

RECALLS = np.linspace(0, 1, 201)
THRESHOLDS = (np.arange(1, 100) / 100).astype(np.float32)
"""Round values, so that `-thresh` can repeat any of them exactly."""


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


class ClassCurves(NamedTuple):
    score: ClassScore
    counts: ThresholdCounts
    precisions: Floats  # At each of the recalls.

    @classmethod
    def of(cls, score: ClassScore) -> "ClassCurves":
        precisions = precision_at(RECALLS, score.ranked["iou"] > 0, max(score.objects, 1))
        return cls(score, ThresholdCounts.of(score.ranked, score.objects), precisions)
