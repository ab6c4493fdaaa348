"""The processes that share one command under `mpiexec` or `srun`. Without a launcher there is one, and no MPI.

Every rank must make the same calls here, in the same order.
"""

import os
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from darknet_cli.cores import usable_cores
from darknet_cli.errors import DarknetError
from darknet_cli.installation import mpi_command

T = TypeVar("T")

# How MPICH and Intel MPI, Open MPI, and Slurm tell a process how many were started.
_COUNTS = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"


class RankFailedError(DarknetError):
    """One rank's failure, raised on all of them at the same place."""


class Ranks:
    """A process on its own."""

    rank = 0
    world_size = 1
    local_rank = 0  # Among those on this machine.
    cores: int | None = None  # Its share, if it has to share.

    @property
    def is_root(self) -> bool:
        """Only the root rank prints and saves."""
        return self.rank == 0

    def all_gather(self, item: T) -> list[T]:
        """Each rank's item, in the order of the ranks."""
        return [item]

    def run_on_root(self, work: Callable[[], T]) -> T:
        """Only the root rank does the work, and all get its result."""
        return work()

    def share_failure(self, failure: Exception | None) -> None:
        """If there are several ranks and any gives a failure, all raise `RankFailedError`."""

    def all_reduce(self, array: Any) -> None:
        """Replace a contiguous array by its sum over the ranks."""

    def abort(self, status: int) -> NoReturn:
        """End every rank."""
        raise SystemExit(status)


class _MpiRanks(Ranks):
    def __init__(self, launched: int) -> None:
        try:
            from mpi4py import MPI
            from mpi4py.util import pkl5
        except (ImportError, RuntimeError):
            advice = f"{mpi_command()} (leave out the last package if the machine has an MPI of its own)"
            raise DarknetError(
                f"{launched} processes were started, and they need MPI to work together: {advice}"
            ) from None
        self._mpi, self._world = MPI, pkl5.Intracomm(MPI.COMM_WORLD)  # This form takes messages of over 2 GB.
        self.rank, self.world_size = self._world.rank, self._world.size
        if self.world_size != launched:
            raise DarknetError(
                f"{launched} processes were started, but MPI sees {self.world_size}. Use the mpiexec of the MPI that "
                "mpi4py loads, or give srun that MPI's --mpi= setting"
            )
        machine = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank = machine.rank
        # A launcher may have bound each rank to cores of its own already.
        mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        self.cores = max(1, usable_cores() // sum(bool(mine & theirs) for theirs in machine.allgather(mine)))

    def all_gather(self, item: T) -> list[T]:
        return list(self._mpi.COMM_WORLD.allgather(item))

    def run_on_root(self, work: Callable[[], T]) -> T:
        found = work() if self.is_root else None
        # MPI waits by spinning, which would slow the root rank's long work on the cores that we share.
        arrival = self._world.Ibarrier()
        while not arrival.Test():
            time.sleep(0.002)
        result: T = self._world.bcast(found)
        return result

    def share_failure(self, failure: Exception | None) -> None:
        for rank, cause in enumerate(self.all_gather(describe_failure(failure) if failure else None)):
            if cause is not None:
                raise RankFailedError(f"on rank {rank}: {cause}" if rank else cause)

    def all_reduce(self, array: Any) -> None:
        self._world.Allreduce(self._mpi.IN_PLACE, array)

    def abort(self, status: int) -> NoReturn:
        self._world.Abort(status)


_ranks = Ranks()


def ranks() -> Ranks:
    return _ranks


def describe_failure(error: BaseException) -> str:
    """The message of a failure that a user can mend, and the traceback of any other."""
    if isinstance(error, DarknetError | OSError | MemoryError):
        return str(error)
    import traceback

    return "".join(traceback.format_exception(error))


def launched_world_size() -> int:
    return next((int(os.environ[name]) for name in _COUNTS if os.environ.get(name, "").isdecimal()), 1)


def join_ranks() -> Ranks:
    """Meet the other processes, if a launcher has started any. Until then, this one works alone."""
    global _ranks
    if _ranks.world_size == 1 and launched_world_size() > 1:
        _ranks = _MpiRanks(launched_world_size())
    return _ranks
