"""Asynchronous all-reduce: summing arrays on the devices of all ranks, while those go on with other work."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from importlib import import_module
from typing import Protocol

import numpy as np

from darknet_cli.backends.base import Backend
from darknet_cli.errors import DarknetError
from darknet_cli.formats.weights import Floats
from darknet_cli.kernels.lang.memory import Pointer
from darknet_cli.progress import note
from darknet_cli.ranks import ranks


class AllReduce(Protocol):
    def start(self, values: Pointer, count: int) -> None:
        """Begin to sum these floats in place. The work asked of the device so far completes them."""

    def finish(self) -> None:
        """Work that is asked of the device from now on sees all the sums."""


class MpiAllReduce:
    """In place on a CPU, and by way of host memory on a GPU.

    MPI's non-blocking calls advance only while the program is inside MPI, so a thread makes blocking ones.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._thread = ThreadPoolExecutor(1, "darknet-allreduce")
        self._pending: list[tuple[Pointer, Floats, Future[None]]] = []

    def start(self, values: Pointer, count: int) -> None:
        array = values.view(count) if _is_on_host(values) else self._backend.download(values, count)
        self._pending.append((values, array, self._thread.submit(ranks().all_reduce, array)))

    def finish(self) -> None:
        for values, array, summing in self._pending:
            summing.result()
            if not _is_on_host(values):
                self._backend.upload(values, array)
        self._pending.clear()


def _is_on_host(values: Pointer) -> bool:
    return isinstance(values.buffer.owner, np.ndarray)


@cache
def open_allreduce(backend: Backend) -> AllReduce:
    """NCCL if it works for every rank, and MPI otherwise."""
    if any(ranks().all_gather(_is_on_host(Pointer(backend.allocate(4))))):
        return MpiAllReduce(backend)
    problem = ""
    try:
        module = import_module("darknet_cli.backends.cuda.driver.nccl")
        module.nccl.get_version()  # It loads the library.
    except (ImportError, RuntimeError):
        problem = 'it is not installed (pip install "darknet-cli[nccl]")'
    if not (problem := max(ranks().all_gather(problem))):
        try:
            reduction: AllReduce = module.open_communicator(backend.card)  # type: ignore[attr-defined]
        except DarknetError as error:
            problem = str(error)
        if not (problem := max(ranks().all_gather(problem))):
            note("Gradients are summed by NCCL.")
            return reduction
    note(f"Gradients are summed by MPI, through host memory. NCCL is not used: {problem}")
    return MpiAllReduce(backend)
