"""Splitting a list of images among the ranks, so that what follows sees the results of a single process."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import TypeVar

from darknet_cli.errors import DarknetError
from darknet_cli.inference.batching import Skipped
from darknet_cli.network.network import Network
from darknet_cli.ranks import ranks

Result = TypeVar("Result")

_IMAGES_IN_A_ROUND = 64  # For each rank. Results are exchanged in rounds, so that memory does not grow with the list.


class _HeldBack(Skipped):
    def __init__(self) -> None:
        self.errors: list[DarknetError] = []

    def add(self, error: DarknetError) -> None:
        self.errors.append(error)


def spread(
    network: Network, count: int, work: Callable[[range, Skipped], Iterator[tuple[int, Result]]], skipped: Skipped
) -> Iterator[Result]:
    """Every rank gets all results, in order. `work` yields (position, result) for the positions that it can use.

    To a recurrent network the list is one sequence, so each rank then goes through all of it.
    """
    team = ranks()
    if team.world_size == 1 or network.architecture.is_recurrent:
        yield from map(itemgetter(1), work(range(count), skipped))
        return
    held = _HeldBack()
    results = work(range(team.rank, count, team.world_size), held)
    waiting, stride = next(results, None), _IMAGES_IN_A_ROUND * team.world_size
    for start in range(0, count, stride):
        own = []
        while waiting and waiting[0] < start + stride:
            own.append(waiting)
            waiting = next(results, None)
        all_results, all_errors = zip(*team.all_gather((own, held.errors)), strict=True)
        held.errors = []
        for error in (error for errors in all_errors for error in errors):
            skipped.add(error)
        yield from map(itemgetter(1), sorted((each for theirs in all_results for each in theirs), key=itemgetter(0)))
