"""How precision and recall trade against each other as the score threshold moves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.metrics.map import ClassScore, precision_at

Floats = NDArray[np.float64]

RECALLS = np.linspace(0, 1, 201)
THRESHOLDS = (np.arange(1, 100) / 100).astype(np.float32)
"""Round values, so that `-thresh` can repeat any of them exactly."""


class Counts(NamedTuple):
    """Detections above each of the thresholds."""

    right: NDArray[np.intp]
    shown: NDArray[np.intp]
    objects: int

    @classmethod
    def of(cls, ranked: NDArray[np.void], objects: int) -> "Counts":
        shown = np.searchsorted(-ranked["score"], -THRESHOLDS)
        return cls(np.append(0, np.cumsum(ranked["iou"] > 0))[shown], shown, objects)

    @classmethod
    def total(cls, parts: Sequence["Counts"]) -> "Counts":
        return cls._make(map(sum, zip(*parts, strict=True)))

    @property
    def precision(self) -> Floats:
        """NaN where nothing is detected."""
        return self.right / np.where(self.shown, self.shown, np.nan)

    @property
    def recall(self) -> Floats:
        return self.right / max(self.objects, 1)

    @property
    def f1(self) -> Floats:
        return 2 * self.right / np.maximum(self.shown + self.objects, 1)

    @property
    def best(self) -> int | None:
        """The place of the threshold with the best F1: of equal ones, the middle. None if nothing is ever right."""
        places = np.flatnonzero(self.f1 == self.f1.max())
        return int(places[len(places) // 2]) if self.right.any() else None


class ClassCurves(NamedTuple):
    score: ClassScore
    counts: Counts
    precisions: Floats  # At each of the recalls.

    @classmethod
    def of(cls, score: ClassScore) -> "ClassCurves":
        precisions = precision_at(RECALLS, score.ranked["iou"] > 0, max(score.objects, 1))
        return cls(score, Counts.of(score.ranked, score.objects), precisions)
