"""Top-1 and top-k accuracy: how often the true class is ranked first, or among the first k."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Accuracy(NamedTuple):
    images: int
    top1: float
    topk: float
    k: int

    def line(self) -> str:
        return f"{self.images - 1}: top 1: {self.top1:f}, top {self.k}: {self.topk:f}"


def running_accuracy(batches: Iterable[tuple[NDArray[np.intp], NDArray[np.intp]]]) -> Iterator[list[Accuracy]]:
    """The accuracy so far after each image. A batch is each image's top k classes, and its true class."""
    totals = np.zeros((1, 3))
    for predicted, truth in batches:
        hits, k = predicted == truth[:, None], predicted.shape[1]
        totals = totals[-1] + np.column_stack([np.ones(len(hits)), hits[:, 0], hits.any(axis=1)]).cumsum(axis=0)
        yield [Accuracy(int(count), top1 / count, topk / count, k) for count, top1, topk in totals.tolist()]
