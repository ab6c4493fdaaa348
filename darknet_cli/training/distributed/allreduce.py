"""Asynchronous all-reduce: summing arrays on the devices of all ranks, while those go on with other work."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

from darknet_cli.backends.base import AllReduce, Backend
from darknet_cli.errors import DarknetError
from darknet_cli.formats.weights import Floats
from darknet_cli.kernels.lang.memory import Pointer
from darknet_cli.progress import note
from darknet_cli.ranks import ranks


class MpiAllReduce:
    """In place on a CPU, and by way of host memory on a GPU.

    MPI's non-blocking calls advance only while the program is inside MPI, so a thread makes blocking ones.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._thread = ThreadPoolExecutor(1, "darknet-allreduce")
        self._pending: list[tuple[Pointer, Floats, Future[None]]] = []

    def start(self, values: Pointer, count: int) -> None:
        array = values.view(count) if self._backend.host_memory else self._backend.download(values, count)
        self._pending.append((values, array, self._thread.submit(ranks().all_reduce, array)))

    def finish(self) -> None:
        for values, array, summing in self._pending:
            summing.result()
            if not self._backend.host_memory:
                self._backend.upload(values, array)
        self._pending.clear()


@cache
def open_allreduce(backend: Backend) -> AllReduce:
    """NCCL if it works for every rank, and MPI otherwise."""
    if not all(ranks().all_gather(backend.is_gpu)):
        return MpiAllReduce(backend)
    if not (problem := max(ranks().all_gather(backend.nccl_problem()))):
        try:
            communicator = backend.open_communicator()
        except DarknetError as error:
            problem = str(error)
        if not (problem := max(ranks().all_gather(problem))):
            note("Gradients are summed by NCCL.")
            return communicator
    note(f"Gradients are summed by MPI, through host memory. NCCL is not used: {problem}")
    return MpiAllReduce(backend)
