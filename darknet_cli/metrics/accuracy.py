"""Top-1 and top-k accuracy: how often the true class is ranked first, or among the first k."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Accuracy(NamedTuple):
    images: int
    top1: float
    topk: float
    k: int
    training_share: float = 0.0  # Of the images, those that the training list has too.

    @property
    def is_of_training_list(self) -> bool:
        return self.training_share == 1

    def line(self) -> str:
        return f"{self.images - 1}: top 1: {self.top1:f}, top {self.k}: {self.topk:f}"

    def continued(self, predicted: NDArray[np.intp], truth: NDArray[np.intp]) -> list["Accuracy"]:
        """The accuracy so far after each of some more images, from their top k classes and their true ones."""
        hits, before = predicted == truth[:, None], np.rint(self.images * np.array([1, self.top1, self.topk]))
        totals = before + np.column_stack([np.ones(len(hits)), hits[:, 0], hits.any(axis=1)]).cumsum(axis=0)
        return [Accuracy(int(count), top1 / count, topk / count, self.k) for count, top1, topk in totals.tolist()]


class ClassCounts(NamedTuple):
    class_id: int
    name: str
    images: int
    answered: int  # The images that were taken for it.
    right: int

    @property
    def precision(self) -> float | None:
        return self.right / self.answered if self.answered else None

    @property
    def recall(self) -> float | None:
        return self.right / self.images if self.images else None


class Answers(NamedTuple):
    """For each image: its place in the list, its class, and the classifier's best class with its score."""

    positions: NDArray[np.intp]
    truth: NDArray[np.intp]
    best: NDArray[np.intp]
    scores: NDArray[np.float32]

    @property
    def is_right(self) -> NDArray[np.bool_]:
        return np.equal(self.truth, self.best)

    def confusion(self) -> Counter[tuple[int, int]]:
        return Counter(zip(self.truth.tolist(), self.best.tolist(), strict=True))

    def by_class(self, names: Sequence[str]) -> list[ClassCounts]:
        columns = self.truth, self.best, self.truth[self.is_right]
        counts = (np.bincount(column, minlength=len(names)).tolist() for column in columns)
        return list(map(ClassCounts, range(len(names)), names, *counts))
