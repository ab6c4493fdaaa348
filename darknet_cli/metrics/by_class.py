"""Records of detections, gathered image by image and handed back class by class."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

_ROWS_PER_SORT = 1 << 17


class RecordsByClass:
    """The records have a `score`. They are sorted into classes in chunks, so that no step needs a copy of them all."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self._dtype, self._pending_rows = dtype, 0
        self._pending: list[tuple[NDArray[np.int32], NDArray[np.void]]] = []
        self._chunks: defaultdict[int, list[NDArray[np.void]]] = defaultdict(list)

    def add(self, classes: NDArray[np.int32], records: NDArray[np.void]) -> None:
        self._pending.append((classes, records))
        self._pending_rows += len(records)
        if self._pending_rows > _ROWS_PER_SORT:
            self._sort_pending()

    def take_ranked(self, class_id: int) -> NDArray[np.void]:
        """Remove a class's records, and give them by descending score. Of equal scores, the earlier comes first."""
        self._sort_pending()
        records = np.concatenate([np.zeros(0, self._dtype), *self._chunks.pop(class_id, ())])
        return records.take(np.argsort(-records["score"], kind="stable"))

    def _sort_pending(self) -> None:
        if self._pending_rows:
            classes, records = map(np.concatenate, zip(*self._pending, strict=True))
            order = np.argsort(classes, kind="stable")
            present, starts = np.unique(classes[order], return_index=True)
            for class_id, rows in zip(present.tolist(), np.split(order, starts[1:]), strict=True):
                self._chunks[class_id].append(records.take(rows))
        self._pending, self._pending_rows = [], 0
