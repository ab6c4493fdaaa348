"""Data-parallel inference: each rank takes a shard of the list, and an all-gather puts the results back in order."""

from collections.abc import Iterator
from itertools import chain
from operator import itemgetter
from typing import TypeVar

from darknet_cli.errors import DarknetError
from darknet_cli.inference.reading import Skipped
from darknet_cli.ranks import ranks

Result = TypeVar("Result")

_IMAGES_PER_ROUND = 64  # For each rank. Results are gathered in rounds, so that memory does not grow with the list.


class Shard:
    """This rank's part of a list of `count` images. Unless it may be `split`, each rank takes all of it."""

    def __init__(self, count: int, skipped: Skipped, split: bool = True) -> None:
        world = ranks()
        self.is_split = split and world.world_size > 1
        self.positions = range(world.rank, count, world.world_size) if self.is_split else range(count)
        self._count, self._skipped = count, skipped
        self._errors: list[DarknetError] = []

    def skip(self, error: DarknetError) -> None:
        """Report an unreadable image. The other ranks hear of it in the next round."""
        if self.is_split:
            self._errors.append(error)
        else:
            self._skipped.add(error)

    def gather(self, results: Iterator[tuple[int, Result]]) -> Iterator[Result]:
        """From this rank's (position, result) pairs, the results of all ranks in the list's order."""
        if not self.is_split:
            yield from map(itemgetter(1), results)
            return
        pending, stride = next(results, None), _IMAGES_PER_ROUND * ranks().world_size
        for start in range(0, self._count, stride):
            own = []
            while pending and pending[0] < start + stride:
                own.append(pending)
                pending = next(results, None)
            all_results, all_errors = zip(*ranks().all_gather((own, self._errors)), strict=True)
            self._errors = []
            for error in chain.from_iterable(all_errors):
                self._skipped.add(error)
            yield from map(itemgetter(1), sorted(chain.from_iterable(all_results), key=itemgetter(0)))
