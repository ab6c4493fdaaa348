"""Prefetching: threads decode files ahead of the network, and skip those that cannot be read."""

from collections.abc import Callable, Iterable, Iterator
from typing import Self, TypeVar

from darknet_cli.data.threads import pool_size, prefetch
from darknet_cli.errors import DarknetError
from darknet_cli.progress import note

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_NAMED = 10


class Skipped:
    """The files that a run went on without. As a context, it fails at the end if there were any."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[str] = []

    def add(self, error: DarknetError) -> None:
        note(f"Skipped {error}")
        self.count += 1
        if self.count <= _MAX_NAMED:
            self._first.append(str(error.path or error))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self.count and failure is None:
            names = ", ".join(self._first) + (" and more, listed above" if self.count > _MAX_NAMED else "")
            raise DarknetError(f"{self.count} file{'s' * (self.count > 1)} could not be used: {names}")


def decode_ahead(
    decode: Callable[[Item], Result],
    items: Iterable[Item],
    skip: Callable[[DarknetError], None],
    threads: int | None,
    batch: int = 1,
) -> Iterator[Result]:
    """`decode(item)` for each item in order, a batch ahead of the consumer. Errors go to `skip`."""

    def attempt(item: Item) -> Result | DarknetError:
        try:
            return decode(item)
        except DarknetError as error:
            return error

    for result in prefetch(attempt, items, threads, ahead=batch + pool_size(threads)):
        if isinstance(result, DarknetError):
            skip(result)
        else:
            yield result
