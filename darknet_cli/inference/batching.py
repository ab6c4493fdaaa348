"""Taking a list of images through a network, past any that cannot be read."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import itemgetter
from typing import NamedTuple, Self, TypeVar

from darknet_cli.data import prefetch
from darknet_cli.data.threads import default_threads
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray
from darknet_cli.network.network import Network
from darknet_cli.progress import note

Item = TypeVar("Item")
Result = TypeVar("Result")
Tag = TypeVar("Tag")

_MOST_NAMED = 10
_MOST_IN_A_BATCH = 32
HELD_BYTES = 128 << 20  # Of images that wait for the streams, so that memory does not grow with the cores.
_LEAST_ROUNDS = 4  # With fewer batches each, streams would lose more at the end than they gain.


class Skipped:
    """The files that a run went on without. As a context, it fails at the end if there were any."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[str] = []

    def add(self, error: DarknetError) -> None:
        note(f"Skipped {error}")
        self.count += 1
        if self.count <= _MOST_NAMED:
            self._first.append(str(error.path or error))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self.count and failure is None:
            names = ", ".join(self._first) + (" and more, listed above" if self.count > _MOST_NAMED else "")
            raise DarknetError(f"{self.count} file{'s' * (self.count > 1)} could not be used: {names}")


def readable(
    read: Callable[[Item], Result], items: Iterable[Item], skipped: Skipped, batch: int = 1
) -> Iterator[Result]:
    """`read(item)` for each item that it accepts, in order, worked out ahead in threads."""

    def attempt(item: Item) -> Result | DarknetError:
        try:
            return read(item)
        except DarknetError as error:
            return error

    for result in prefetch(attempt, items, ahead=batch + default_threads()):
        if isinstance(result, DarknetError):
            skipped.add(result)
        else:
            yield result


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def bounded_batches(
    items: Iterable[Item], size: int, image_of: Callable[[Item], ImageArray], most_bytes: float
) -> Iterator[list[Item]]:
    """A batch ends early once its images take so many bytes."""
    batch, held = list[Item](), 0
    for item in items:
        batch.append(item)
        held += image_of(item).nbytes
        if len(batch) == size or held >= most_bytes:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


class Pace(NamedTuple):
    """So many threads at once each take a batch through the network."""

    batch: int = 1
    streams: int = 1

    @property
    def worthwhile(self) -> int:
        """The fewest images that repay it."""
        return self.batch * (self.streams * _LEAST_ROUNDS if self.streams > 1 else 1)


def pace_for(network: Network, count: int = sys.maxsize) -> Pace:
    """Batches keep the device busy and stay in its cache. There are only three paces, as each needs a plan."""
    if network.architecture.is_recurrent or count <= 1:
        return Pace()  # Each image follows on from the last.
    net, backend = network.architecture.net, network.store.backend
    pixels = 16 * 416 * 416 if backend.is_gpu else 256 * 256
    batch = max(1, min(pixels // max(net.width * net.height, 1), _MOST_IN_A_BATCH))
    wide = Pace(batch, backend.most_streams)
    return wide if count >= wide.worthwhile else Pace(batch)


def paced(
    work: Callable[[list[ImageArray]], Result], tagged: Iterable[tuple[Tag, ImageArray]], pace: Pace
) -> Iterator[tuple[list[tuple[Tag, ImageArray]], Result, float]]:
    """Each batch in order, with its result and the seconds of the whole device that one of its images took."""

    def timed(batch: list[tuple[Tag, ImageArray]]) -> tuple[list[tuple[Tag, ImageArray]], Result, float]:
        start = time.perf_counter()
        result = work([image for _, image in batch])
        return batch, result, (time.perf_counter() - start) / len(batch) / pace.streams

    if pace.streams == 1:
        return map(timed, batches(tagged, pace.batch))
    jobs = bounded_batches(tagged, pace.batch, itemgetter(1), HELD_BYTES / (pace.streams + 2))
    return prefetch(timed, jobs, pace.streams, ahead=pace.streams + 1)
