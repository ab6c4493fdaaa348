"""A GPU made of Numba's CUDA simulator: the kernels' plain Python runs on host memory, a thread for a thread."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet_cli.backends.cuda.gpu import ALIGNMENT, Branch, GpuSpec
from darknet_cli.backends.cuda.kernels.threads import WARP, Kernel, current, round_up
from darknet_cli.kernels.lang.memory import Buffer, Pointer

# Small blocks and few of them, since each thread costs a millisecond.
SIMULATED = GpuSpec((8, 0), sm_count=1, shared_bytes=99 * 1024, block_threads=8, threads_per_sm=8)
POISON = 0xFF  # NaN in every float type.


class SimulatedGpu:
    name = "Numba's CUDA simulator"
    host_memory = True

    def __init__(self, spec: GpuSpec = SIMULATED) -> None:
        self.spec = spec
        self._held: list[tuple[Pointer, NDArray[Any]]] = []
        self._overflowed = False

    def allocate(self, size: int) -> Buffer:
        return Buffer(0, np.zeros(round_up(size, ALIGNMENT), np.uint8))

    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        self._held.append((target, array.copy()))

    def holds_upload_to(self, buffer: Buffer) -> bool:
        return any(target.buffer is buffer for target, _ in self._held)

    def release_uploads(self) -> None:
        for target, array in self._held:
            target.buffer.owner[target.offset :][: array.nbytes] = array.ravel().view(np.uint8)
        self._held.clear()

    def download(self, source: Pointer, count: int) -> NDArray[Any]:
        return source.view(count).copy()

    def load(self, sequences: Sequence[Sequence[Kernel | Branch]]) -> list[Callable[[], None]]:
        return [partial(self._run, list(_branches_last(sequence))) for sequence in sequences]

    def time(self, sequences: Sequence[Sequence[Kernel]]) -> list[float]:
        moments = [time.perf_counter()]
        for kernels in sequences:
            self._run(kernels)
            moments.append(time.perf_counter())
        return list(np.diff(moments))

    def overflowed(self) -> bool:
        raised, self._overflowed = self._overflowed, False
        return raised

    def _run(self, kernels: Sequence[Kernel]) -> None:
        from numba import cuda

        for kernel in kernels:
            assert kernel.shared_bytes <= self.spec.shared_bytes
            cuda.jit(_run_thread)[kernel.blocks, kernel.threads](kernel, {}, self._note_overflow)

    def _note_overflow(self, kind: str, flags: int) -> None:
        self._overflowed = True


def _branches_last(sequence: Sequence[Kernel | Branch]) -> Iterator[Kernel]:
    """Each branch runs as late as it may, which shows whether anything beside it disturbs its memory."""
    waiting: Sequence[Kernel] = ()
    for item in sequence:
        if isinstance(item, Branch):
            yield from waiting
            waiting = item.kernels
        else:
            yield item
    yield from waiting


class _Warp:
    def __init__(self) -> None:
        self._offered: list[Any] = [None] * WARP
        self._gathered: list[Any] = []
        self.barrier = threading.Barrier(WARP, self._gather)

    def _gather(self) -> None:
        self._gathered = self._offered.copy()

    def exchange(self, value: Any) -> list[Any]:
        self._offered[current.index % WARP] = value
        self.barrier.wait()
        return self._gathered


class _Block:
    def __init__(self, kernel: Kernel) -> None:
        self.shared = Pointer(Buffer(0, np.full(kernel.shared_bytes, POISON, np.uint8)))
        self.barrier = threading.Barrier(kernel.threads)
        self.warps = [_Warp() for _ in range(0, kernel.threads, WARP)]


def _run_thread(kernel: Kernel, blocks: dict[Any, _Block], on_overflow: Callable[[str, int], None]) -> None:
    thread: Any = threading.current_thread()
    # The simulator polls this without pause, which starves the threads. With barriers of our own, it can just wait.
    thread.is_alive = lambda: thread.join() or bool(thread.exception)
    current.index, current.block, current.copies = thread.threadIdx.x, tuple(thread.blockIdx), [[]]
    current.threads = kernel.threads
    block = blocks.get(current.block) or blocks.setdefault(current.block, _Block(kernel))
    current.shared, current.sync_threads = block.shared, block.barrier.wait
    current.exchange = block.warps[current.index // WARP].exchange
    try:
        with np.errstate(all="ignore", over="call", call=on_overflow):
            kernel.body(kernel.arguments)
    except threading.BrokenBarrierError:
        return  # Another thread has failed, and reports why.
    except BaseException:
        for barrier in (block.barrier, *(warp.barrier for warp in block.warps)):
            barrier.abort()
        raise
