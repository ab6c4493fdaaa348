"""The data loader: mini-batches, made ahead of the engine by a pool of threads."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from darknet_cli.data.threads import pool_size, prefetch
from darknet_cli.integers import ceil_div

# Arrays keyed by the name of the graph input that they feed. The first axis counts samples.
Batch = dict[str, NDArray[Any]]

_MIN_CHUNK_PIXELS = 400_000


class BatchRequest(NamedTuple):
    """One mini-batch: the samples numbered `first` to `first + count - 1`."""

    first: int
    count: int  # type: ignore[assignment]
    width: int
    height: int
    # With `track`, the length of a sequence: time_steps · subdivisions // sequential_subdivisions.
    frames: int = 1
    eased: bool = False  # It lies in the part of the run that `ease_off` names.


class Sampler(Protocol):
    """A sample depends on the seed, its number and the request alone, never on threads or earlier calls."""

    def __len__(self) -> int:
        """The number of images in the data set."""

    def allocate(self, request: BatchRequest) -> Batch: ...

    def fill(self, batch: Batch, row: int, request: BatchRequest) -> None:
        """Make sample `request.first + row`."""


def blank_pixels(request: BatchRequest, channels: int) -> NDArray[np.uint8]:
    return np.empty((request.count, request.height, request.width, channels), np.uint8)


class _Chunk(NamedTuple):
    batch: Batch
    request: BatchRequest
    rows: range


class Loader:
    """Yields a batch for each request, in order. It reads `requests` a few batches ahead. Close it when done."""

    def __init__(self, sampler: Sampler, requests: Iterable[BatchRequest], threads: int | None) -> None:
        self._sampler = sampler
        self._threads = pool_size(threads)
        self._done = prefetch(self._fill, self._chunks(requests), self._threads)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        return next(chunk.batch for chunk in self._done if chunk.rows.stop == chunk.request.count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._done.close()

    def _chunks(self, requests: Iterable[BatchRequest]) -> Iterator[_Chunk]:
        """One chunk of rows for each thread. Small images stay together, or the threads would queue for the GIL."""
        for request in requests:
            batch = self._sampler.allocate(request)
            step = max(ceil_div(request.count, self._threads), _MIN_CHUNK_PIXELS // (request.width * request.height))
            for start in range(0, request.count, step):
                yield _Chunk(batch, request, range(start, min(start + step, request.count)))

    def _fill(self, chunk: _Chunk) -> _Chunk:
        for row in chunk.rows:
            self._sampler.fill(chunk.batch, row, chunk.request)
        return chunk
