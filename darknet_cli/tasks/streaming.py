"""Taking a list of pictures through a network, past any that cannot be read."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Self, TypeVar

from darknet_cli.data import prefetch
from darknet_cli.data.threads import default_threads
from darknet_cli.errors import DarknetError
from darknet_cli.network.network import Network
from darknet_cli.progress import note

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_NAMED = 10
MOST_IN_A_BATCH = 32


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


def batch_size(network: Network, count: int) -> int:
    """How many of `count` pictures to run at once: enough to keep the device busy, few enough to stay in its cache."""
    if network.architecture.is_recurrent:
        return 1  # Each picture follows on from the last.
    net = network.architecture.net
    pixels = 16 * 416 * 416 if network.store.backend.is_gpu else 256 * 256
    return max(1, min(pixels // max(net.width * net.height, 1), MOST_IN_A_BATCH, count))
