"""The CPU as a `Backend`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet_cli.backends.base import Backend, BuildOptions, Call
from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.convolution import convolution_steps
from darknet_cli.backends.cpu.fetching import LINE_FLOATS
from darknet_cli.backends.cpu.isa import this_machine
from darknet_cli.backends.cpu.native import Library, Table
from darknet_cli.backends.cpu.pool import Pool
from darknet_cli.backends.cpu.portable import steps_of
from darknet_cli.backends.cpu.step import Step, allocate, parts
from darknet_cli.cores import usable_cores
from darknet_cli.graph.convolution import Convolution, WeightGradient
from darknet_cli.kernels.catalog import portable_launches
from darknet_cli.kernels.lang.memory import Buffer, Pointer
from darknet_cli.planner.layout import Layout

CACHED_BYTES = 6_000_000, 2_500_000  # In inference, and in training, where memory is dearer.
# In half precision, larger maps are stored as bfloat16. Smaller ones stay in L2, and narrow ones have no int16 product.
SHORTENED_SIZE, SHORTENED_CHANNELS = 600_000, 32
RECOMPUTED_SIZE = 500_000
MOST_STREAMS = 16  # Each has its own maps, and a Python thread that queues for the interpreter's lock.


def pixel_stride(channels: int) -> int:
    """Whole cache lines where that wastes little, as for a head's 255 channels."""
    return channels if channels < 8 * LINE_FLOATS else parts(channels, LINE_FLOATS) * LINE_FLOATS


@dataclass
class CpuExecutable:
    context: Context
    table: Table
    bounds: list[int]  # The rows at which each call of the step starts, and then the table's end.
    pool: Pool
    preparing_pool: Pool | None  # A twin has nothing to prepare.

    def prepare(self) -> None:
        if self.preparing_pool:
            self.preparing_pool.run(self.table, range(self.bounds[0]))

    def run(self) -> None:
        self.pool.run(self.table, range(self.bounds[0], self.bounds[-1]))

    def profile(self) -> list[float]:
        moments = [time.perf_counter()]
        for start, end in pairwise(self.bounds):
            self.pool.run(self.table, range(start, end))
            moments.append(time.perf_counter())
        return [end - start for start, end in pairwise(moments)]


class CpuBackend(Backend):
    def __init__(self, threads: int | None = None, half: bool = False) -> None:
        self.machine, self.threads = this_machine(), threads or usable_cores()
        self.half = half and bool(self.machine.instructions.short_product)
        self.description = f"CPU, {self.machine.instructions.name}, {self.threads} thread{'s' * (self.threads > 1)}"
        if half:
            self.description += ", 16-bit inference" if self.half else ", float32 (16 bits would be no faster here)"
        self._library = Library(self.machine)
        self._pool = Pool(self.threads, self._library)
        self._pools = {(self.threads, 0): self._pool}
        self.most_streams = self.threads // parts(self.threads, MOST_STREAMS)

    def layout(self, training: bool) -> Layout:
        # Only AVX-512 can mask 16-bit lanes.
        shortens = self.half and not training and self.machine.instructions.masked_stores
        return Layout(
            dtype="bfloat16" if shortens else "float32",
            shortens=lambda shape: shape.size > SHORTENED_SIZE and shape.channels >= SHORTENED_CHANNELS,
            pixel_stride=pixel_stride,
            fuses_pooling=True,
            cached_bytes=CACHED_BYTES[training],
            recomputed_size=RECOMPUTED_SIZE,
        )

    def allocate(self, size: int) -> Buffer:
        return allocate(size)

    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        np.ndarray(array.shape, array.dtype, target.buffer.owner, target.offset)[...] = array

    def download(self, source: Pointer, count: int) -> NDArray[Any]:
        return source.view(count).copy()

    def view(self, source: Pointer, count: int) -> NDArray[Any]:
        return source.view(count)

    def peak_rate(self) -> float:
        from darknet_cli.backends.cpu.peak import peak_rate

        return peak_rate(self.machine.instructions.tiles()[0], self._library, self._pool)

    def build(self, setup: Sequence[Call], step: Sequence[Call], purpose: BuildOptions) -> CpuExecutable:
        threads = self.threads // purpose.streams
        context = Context(self.machine.instructions, threads, purpose.training, self.half and not purpose.training)
        for call in setup:
            context.preparation.extend(call_steps(call, context))
        steps = [call_steps(call, context) for call in step]
        context.allocate()
        table = Table([*context.preparation, *(each for call in steps for each in call)], self._library)
        bounds = list(accumulate(map(len, steps), initial=len(context.preparation)))
        return CpuExecutable(context, table, bounds, self._pool_of(threads, 0), self._pool)

    def replica(self, executable: CpuExecutable, stream: int, moved: Mapping[Buffer, Buffer]) -> CpuExecutable:
        table = executable.table.moved({**moved, **executable.context.other_workspace()})
        pool = self._pool_of(executable.pool.threads, stream)
        return replace(executable, table=table, pool=pool, preparing_pool=None)

    def _pool_of(self, threads: int, stream: int) -> Pool:
        if (threads, stream) not in self._pools:
            self._pools[threads, stream] = Pool(threads, self._library)
        return self._pools[threads, stream]


def call_steps(call: Call, context: Context) -> list[Step]:
    context.free_workspace()
    if isinstance(call.op, Convolution | WeightGradient):
        steps = convolution_steps(call.op, call.tensors, context)
    else:
        steps = [step for launch in portable_launches(call.op, call.tensors) for step in steps_of(launch, context)]
    return [step for step in steps if step.tasks]
