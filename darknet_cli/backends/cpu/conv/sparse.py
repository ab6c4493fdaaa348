"""Embedding lookup: 1×1 convolution of inputs that are nearly all zero, such as one-hot text, and its gradient."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import as_int64
from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.problem import ConvProblem, Filters, GradientProblem, Patches, apply_epilogue
from darknet_cli.backends.cpu.conv.weight_packing import (
    packed_layout,
    packed_weights,
    single_panel_tile,
    unpacking_step,
)
from darknet_cli.backends.cpu.gemm.packed import PackedWeights
from darknet_cli.backends.cpu.runtime.step import Step, partition
from darknet_cli.kernels.lang.lanes import lane_count, load, splat, store
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.ops.epilogue import Epilogue


class SparseArgs(NamedTuple):
    x: Tensor
    pixels: int
    packed: PackedWeights  # A row of filters for each channel.
    other: Epilogue | Tensor  # Where outputs go, or where their δ comes from.
    tasks: int


@compiled
def sparse_conv(a: Any, task: int, scratch: Pointer) -> None:
    used, (start, end) = as_int64(scratch), partition(a.pixels, task, a.tasks)
    for pixel in range(start, end):
        x, count = a.x.data + pixel * a.x.pixel_stride, 0
        for channel in range(a.x.channels):
            if x[channel] != 0:
                used[count] = channel
                count += 1
        for column in range(0, a.packed.width, lane_count()):
            total = splat(0)
            for n in range(count):
                total += x[used[n]] * load(a.packed.data, used[n] * a.packed.width + column, lane_count())
            apply_epilogue(a.other, pixel, column, total)


@compiled
def sparse_gradient(a: Any, task: int, scratch: Pointer) -> None:
    lanes, width, (first, end) = lane_count(), a.packed.width, partition(a.x.channels, task, a.tasks)
    for index in range(first * width, end * width, lanes):
        store(a.packed.data, index, lanes, splat(0))
    for pixel in range(a.pixels):
        x, delta = a.x.data + pixel * a.x.pixel_stride, a.other.data + pixel * a.other.pixel_stride
        for channel in range(first, end):
            if x[channel] != 0:
                sums = a.packed.data + channel * width
                for column in range(0, width, lanes):
                    term = x[channel] * load(delta, column, a.other.channels - column)
                    store(sums, column, lanes, load(sums, column, lanes) + term)


def _cycles(patches: Patches, filters: Filters, context: BuildContext) -> int:
    """A scan of each pixel's channels, and one row of weights."""
    return patches.grid.pixels * (filters.channels + single_panel_tile(filters, context).nr)


@dataclass(frozen=True)
class SparseConv:
    """The `ConvMethod` for inputs that the graph marks as sparse."""

    def supports(self, problem: ConvProblem, context: BuildContext) -> bool:
        return problem.sparse

    def cost(self, problem: ConvProblem, context: BuildContext) -> float:
        return _cycles(problem.patches, problem.filters, context)

    def steps(self, problem: ConvProblem, context: BuildContext) -> list[Step]:
        x, pixels = problem.patches.x, problem.patches.grid.pixels
        packed, steps = packed_weights(problem, single_panel_tile(problem.filters, context), None, context)
        tasks = context.tasks(pixels, self.cost(problem, context))
        return [
            *steps,
            Step(sparse_conv, SparseArgs(x, pixels, packed, problem.epilogue, tasks), tasks, 2 * x.channels),
        ]


@dataclass(frozen=True)
class SparseGradient:
    """The `ConvMethod` for its weights' gradient."""

    def supports(self, problem: GradientProblem, context: BuildContext) -> bool:
        return problem.sparse

    def cost(self, problem: GradientProblem, context: BuildContext) -> float:
        return _cycles(problem.patches, problem.filters, context)

    def steps(self, problem: GradientProblem, context: BuildContext) -> list[Step]:
        x, target, delta = problem.patches.x, problem.filters, problem.delta
        packed, pixels = packed_layout(target, single_panel_tile(target, context).nr, None), x.shape.pixels
        packed = packed._replace(data=context.workspace.scratch(packed.floats))
        tasks = context.tasks(x.channels, self.cost(problem, context))
        return [
            Step(sparse_gradient, SparseArgs(x, pixels, packed, delta, tasks), tasks),
            unpacking_step(target, packed, 1, None, context),
        ]
