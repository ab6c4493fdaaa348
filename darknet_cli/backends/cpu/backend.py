"""The CPU as a `Backend`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet_cli.backends.base import Backend, BuildOptions, Call
from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.lowering import convolution_steps
from darknet_cli.backends.cpu.gemm.formats import FLOAT32, INT8, GemmFormat
from darknet_cli.backends.cpu.gemm.matmul import matmul_steps
from darknet_cli.backends.cpu.gemm.transpose import transpose_steps
from darknet_cli.backends.cpu.isa import InstructionSet, this_machine
from darknet_cli.backends.cpu.peak import measure_peak
from darknet_cli.backends.cpu.portable import steps_of
from darknet_cli.backends.cpu.runtime.loader import KernelLoader
from darknet_cli.backends.cpu.runtime.memory import LINE_FLOATS, allocate, round_up
from darknet_cli.backends.cpu.runtime.step import Step
from darknet_cli.backends.cpu.runtime.step_table import StepTable
from darknet_cli.backends.cpu.runtime.thread_pool import ThreadPool
from darknet_cli.backends.host_memory import check_fits
from darknet_cli.cores import usable_cores
from darknet_cli.graph.convolution import Convolution, WeightGradient
from darknet_cli.graph.matmul import MatMul, Transpose
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.catalog import portable_launches
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.memory import Buffer, Pointer
from darknet_cli.planner.layout import Layout

CACHED_BYTES = 6_000_000, 2_500_000  # In inference, and in training, where memory is dearer.
# In half precision, larger maps are stored as bfloat16. Smaller ones stay in L2, and narrow ones have no int16 GEMM.
BFLOAT16_MIN_SIZE, BFLOAT16_MIN_CHANNELS = 600_000, 32
RECOMPUTED_SIZE = 500_000
MAX_STREAMS = 16  # Each has its own maps, and a Python thread that queues for the interpreter's lock.


def pixel_stride(channels: int) -> int:
    """Whole cache lines where that wastes little, as for a head's 255 channels."""
    return channels if channels < 8 * LINE_FLOATS else round_up(channels, LINE_FLOATS)


def narrow_formats(instructions: InstructionSet, precision: str, training: bool) -> list[GemmFormat]:
    """What a GEMM may take beside float32, the narrowest last. bfloat16 is too coarse for inference in `half`."""
    formats = [instructions.half_training_format if training else instructions.half_format]
    if precision == "int8" and not training and instructions.int8_dot:
        formats += [instructions.half_training_format, INT8]
    return [format for format in formats if format and precision != "fp32"]


def is_large_map(shape: Shape) -> bool:
    return shape.size > BFLOAT16_MIN_SIZE and shape.channels >= BFLOAT16_MIN_CHANNELS


def is_feature_map(shape: Shape) -> bool:
    """What training stores as bfloat16: not the image, nor the vectors of connected and recurrent layers."""
    return shape.channels % 8 == 0 and shape.height > 1


@dataclass
class CpuExecutable:
    context: BuildContext
    table: StepTable
    bounds: list[int]  # The rows at which each call of the step starts, and then the table's end.
    pool: ThreadPool
    preparing_pool: ThreadPool | None  # A replica has nothing to prepare.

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
    def __init__(self, threads: int | None = None, precision: str = "fp32") -> None:
        self.machine, self.threads = this_machine(), threads or usable_cores()
        instructions = self.machine.instructions
        self._formats = [narrow_formats(instructions, precision, training) for training in (False, True)]
        self.description = f"CPU, {instructions.name}, {self.threads} thread{'s' * (self.threads > 1)}"
        if precision != "fp32":
            inference, training = (f"{32 // each[-1].per_word} bits" if each else "float32" for each in self._formats)
            self.description += f", inference in {inference}, training in {training}"
            if precision == "int8" and not instructions.int8_dot:
                self.description += " (int8 needs VNNI or Arm's dot product, which this processor lacks)"
        self._loader = KernelLoader(self.machine)
        self._pool = ThreadPool(self.threads, self._loader)
        self._pools = {(self.threads, 0): self._pool}
        self.max_streams = self.threads // ceil_div(self.threads, MAX_STREAMS)

    def layout(self, training: bool) -> Layout:
        bfloat16 = self._formats[training] and self.machine.instructions.bfloat16_storage
        return Layout(
            dtype="bfloat16" if bfloat16 else "float32",
            should_downcast=is_feature_map if training else is_large_map,
            pixel_stride=pixel_stride,
            fuses_pooling=True,
            cached_bytes=CACHED_BYTES[training],
            recompute_min_size=RECOMPUTED_SIZE,
        )

    def allocate(self, size: int) -> Buffer:
        check_fits(size)
        return allocate(size)

    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        np.ndarray(array.shape, array.dtype, target.buffer.owner, target.offset)[...] = array

    def download(self, source: Pointer, count: int) -> NDArray[Any]:
        return source.view(count).copy()

    def view(self, source: Pointer, count: int) -> NDArray[Any]:
        return source.view(count)

    def peak_rate(self) -> float:
        return measure_peak(self.machine.instructions, self._loader, self._pool)

    def build(self, setup: Sequence[Call], step: Sequence[Call], options: BuildOptions) -> CpuExecutable:
        threads = self.threads // options.streams
        formats = [FLOAT32, *self._formats[options.training]]
        context = BuildContext(self.machine.instructions, threads, options.training, formats)
        for call in setup:
            context.preparation.extend(call_steps(call, context))
        steps = [call_steps(call, context) for call in step]
        context.workspace.allocate()
        table = StepTable([*context.preparation, *(each for call in steps for each in call)], self._loader)
        bounds = list(accumulate(map(len, steps), initial=len(context.preparation)))
        return CpuExecutable(context, table, bounds, self._pool_of(threads, 0), self._pool)

    def replica(self, executable: CpuExecutable, stream: int, moved: Mapping[Buffer, Buffer]) -> CpuExecutable:
        table = executable.table.moved({**moved, **executable.context.workspace.replica_scratch()})
        pool = self._pool_of(executable.pool.threads, stream)
        return replace(executable, table=table, pool=pool, preparing_pool=None)

    def _pool_of(self, threads: int, stream: int) -> ThreadPool:
        if (threads, stream) not in self._pools:
            self._pools[threads, stream] = ThreadPool(threads, self._loader)
        return self._pools[threads, stream]


def call_steps(call: Call, context: BuildContext) -> list[Step]:
    context.workspace.reset_scratch()
    if isinstance(call.op, Convolution | WeightGradient):
        steps = convolution_steps(call.op, call.tensors, context)
    elif isinstance(call.op, MatMul):
        steps = matmul_steps(context, *filter(None, call.tensors))
    elif isinstance(call.op, Transpose):
        steps = transpose_steps(context, *filter(None, call.tensors))
    else:
        steps = [step for launch in portable_launches(call.op, call.tensors) for step in steps_of(launch, context)]
    return [step for step in steps if step.tasks]
