"""Summing stretches of the flat gradients over all ranks, while the device goes on with other work."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import numpy as np

from darknet_cli.backends.store import Store
from darknet_cli.formats.weights import Floats
from darknet_cli.ranks import ranks


class Reduction(Protocol):
    def start(self, span: slice) -> None:
        """Begin to sum this stretch, which the work asked of the device so far completes."""

    def finish(self) -> None:
        """Work that is asked of the device from now on sees all the sums."""


class MpiReduction:
    """In place on a CPU, and by way of host memory on a card.

    MPI's non-blocking calls advance only while the program is inside MPI, so a thread makes blocking ones.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._in_place = isinstance(store.gradients.buffer.owner, np.ndarray)
        self._thread = ThreadPoolExecutor(1, "darknet-reduction")
        self._pending: list[tuple[int, Floats, Future[None]]] = []

    def start(self, span: slice) -> None:
        first, count = self._store.gradients + span.start, span.stop - span.start
        values = first.view(count) if self._in_place else self._store.backend.download(first, count)
        self._pending.append((span.start, values, self._thread.submit(ranks().add_up, values)))

    def finish(self) -> None:
        for start, values, summing in self._pending:
            summing.result()
            if not self._in_place:
                self._store.backend.upload(self._store.gradients + start, values)
        self._pending.clear()
