"""Depthwise convolution and its weight gradient, by a sliding window in registers.

Lanes run along the channels. A sweep along a row loads each input once, and adds it to every open window, that is, each
that covers its column. The windows' sums and the taps stay in registers. For the gradient the roles are swapped: the
windows hold δ, and the taps accumulate.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import STACK_VECTORS, prefetch, set_vector, stack_floats, vector_at
from darknet_cli.backends.cpu.context import TASKS_PER_THREAD, BuildContext
from darknet_cli.backends.cpu.conv.problem import (
    ConvProblem,
    Filters,
    GradientProblem,
    Patches,
    apply_epilogue,
    pixel_index,
)
from darknet_cli.backends.cpu.conv.weight_packing import (
    packed_layout,
    packed_weights,
    single_panel_tile,
    unpacking_step,
)
from darknet_cli.backends.cpu.gemm.packed import PackedWeights
from darknet_cli.backends.cpu.gemm.prefetch import LARGE_FLOATS
from darknet_cli.backends.cpu.runtime.step import Step, partition
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import At, index_of, lane_count, load, read, splat, store
from darknet_cli.kernels.lang.launch import Body, Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.ops.epilogue import Epilogue

MAX_WINDOWS = 16  # Open windows along a row.
MAX_TWO_ROW_TAPS = 9  # A larger filter leaves no registers for a second row of windows.
BAND_FLOATS = 10_000  # Of the input. Rows are swept one vector of channels after another, so they should stay in L1.


class DepthwiseArgs(NamedTuple):
    patches: Patches
    packed: PackedWeights
    other: Epilogue | Tensor  # Where outputs go, or where their δ comes from.
    slide: Body  # Closes the oldest open window, and opens the next.
    is_gradient: int  # 1 for the weight gradient.
    row_block: int  # Rows of outputs that share their loads.
    reach: int  # The columns that a window spans.
    prefetches: int  # 1 if the input is large enough to prefetch.
    zeros: Pointer  # A row of padding.
    band: int  # Sweeps whose input stays in L1.
    tasks: int


@compiled
def write_output(a: Any, at: At, valid: bool, windows: Pointer, open_windows: int) -> None:
    """Finish the first of a row's windows, and open another."""
    if valid:
        apply_epilogue(a.other, pixel_index(a.other, at.image, at.row, at.column), at.channel, vector_at(windows, 0))
    for number in range(open_windows):
        set_vector(windows, number, vector_at(windows, number + 1) if number + 1 < open_windows else splat(0))


@compiled
def read_delta(a: Any, at: At, valid: bool, windows: Pointer, open_windows: int) -> None:
    for number in range(open_windows - 1):
        set_vector(windows, number, vector_at(windows, number + 1))
    set_vector(windows, open_windows - 1, read(a.other, at) if valid else splat(0))


@compiled
def accumulate_columns(a: DepthwiseArgs, at: At, first: int, windows: Pointer, taps: Pointer) -> None:
    """The last `stride` columns of the first open window. Taps that meet the same column share its load."""
    x, down, across, _ = a.patches
    for j in range(across.kernel):
        window = (a.reach - 1 - j * across.dilation) // across.stride
        column = first * across.stride - across.pad_begin + (window * across.stride + j * across.dilation)
        offset, count = (column * x.pixel_stride, at.lanes) if (column >= 0) & (column < x.width) else (0, 0)
        for row in range(a.row_block):
            for i in range(down.kernel):
                line = at.row * down.stride - down.pad_begin + (row * down.stride + i * down.dilation)
                source = x.data + index_of(x, at.image, line, 0, at.channel) if 0 <= line < x.height else a.zeros
                value, tap, slot = load(source, offset, count), i * across.kernel + j, row * MAX_WINDOWS + window
                if a.is_gradient:
                    set_vector(taps, tap, vector_at(taps, tap) + value * vector_at(windows, slot))
                else:
                    set_vector(windows, slot, vector_at(windows, slot) + value * vector_at(taps, tap))


@compiled
def sweep(a: DepthwiseArgs, at: At, taps: Pointer, ahead: Pointer) -> None:
    (_, down, across, grid), windows = a.patches, stack_floats()
    open_windows, area = ceil_div(a.reach, across.stride), a.row_block * down.stride * across.stride
    for row in range(a.row_block):
        for number in range(open_windows):
            set_vector(windows, row * MAX_WINDOWS + number, splat(0))
    for first in range(1 - open_windows, grid.width):
        for vector in range(area * a.prefetches):
            prefetch(ahead + (first * area + vector) * lane_count())
        if a.is_gradient:
            slide_windows(a, at, first + open_windows - 1, windows)
        accumulate_columns(a, at, first, windows, taps)
        if not a.is_gradient:
            slide_windows(a, at, first, windows)


@compiled
def slide_windows(a: DepthwiseArgs, at: At, column: int, windows: Pointer) -> None:
    for row in range(a.row_block):
        valid = (column >= 0) & (column < a.patches.grid.width) & (at.row + row < a.patches.grid.height)
        place, own = (
            At(at.image, at.row + row, column, at.channel, at.lanes),
            windows + row * MAX_WINDOWS * lane_count(),
        )
        a.slide(a, place, valid, own, ceil_div(a.reach, a.patches.columns.stride))


@compiled
def sweep_rows(a: DepthwiseArgs, task: int, weights: Pointer) -> None:
    (x, down, across, grid), lanes, taps = a.patches, lane_count(), stack_floats()
    groups = ceil_div(grid.height, a.row_block)
    start, end = partition(grid.batch * groups, task, a.tasks)
    while start < end:
        image, first = start // groups, start % groups
        count = min(a.band, end - start, groups - first)
        # A large input's next band is prefetched, in the order of memory.
        ahead = x.data + index_of(x, image, (first + count) * a.row_block * down.stride + down.kernel // 2, 0, 0)
        for channel in range(0, grid.channels, lanes):
            for tap in range(down.kernel * across.kernel):
                set_vector(taps, tap, load(weights, tap * a.packed.width + channel, lanes))
            for group in range(first, first + count):
                sweep(a, At(image, group * a.row_block, 0, channel, grid.channels - channel), taps, ahead)
                ahead = ahead + a.row_block * down.stride * x.width * lanes
            for tap in range(down.kernel * across.kernel if a.is_gradient else 0):
                store(weights, tap * a.packed.width + channel, lanes, vector_at(taps, tap))
        start += count


@compiled
def depthwise_conv(a: DepthwiseArgs, task: int, scratch: Pointer) -> None:
    sweep_rows(a, task, a.packed.data)


@compiled
def depthwise_gradient(a: DepthwiseArgs, task: int, scratch: Pointer) -> None:
    sums = a.packed.data + task * a.packed.panel_stride
    for index in range(0, a.packed.panel_stride, lane_count()):
        store(sums, index, lane_count(), splat(0))
    sweep_rows(a, task, sums)


def is_depthwise(patches: Patches, filters: Filters) -> bool:
    fits = filters.taps <= STACK_VECTORS and patches.columns.reach <= MAX_WINDOWS
    return filters.groups > 1 and filters.filters == filters.channels == 1 and fits


def _groups_as_filters(filters: Filters) -> Filters:
    """The groups seen as filters of one channel."""
    return filters._replace(groups=1, filters=filters.groups, filter_stride=filters.group_stride)


def _step(
    patches: Patches, packed: PackedWeights, other: Epilogue | Tensor, cycles: float, context: BuildContext
) -> Step:
    (x, *spans, grid), is_gradient = patches, isinstance(other, Tensor)
    down, across = (
        span._replace(kernel=Fixed(span.kernel), stride=Fixed(span.stride), dilation=Fixed(span.dilation))
        for span in spans
    )
    row_block = 2 if down.kernel * across.kernel <= MAX_TWO_ROW_TAPS and down.stride == 1 else 1
    groups = grid.batch * ceil_div(grid.height, row_block)
    tasks = context.tasks(groups, cycles)
    a = DepthwiseArgs(
        patches=Patches(x, down, across, grid),
        packed=packed,
        other=other,
        slide=read_delta if is_gradient else write_output,
        is_gradient=Fixed(is_gradient),
        row_block=Fixed(row_block),
        reach=Fixed(max(across.reach, 1)),
        prefetches=Fixed(x.shape.size > LARGE_FLOATS),
        zeros=replace(context.workspace.persistent(x.row_stride + context.lanes), dtype=x.data.dtype),
        band=ceil_div(BAND_FLOATS, x.row_stride * down.stride * row_block),
        tasks=tasks,
    )
    return Step(depthwise_gradient if is_gradient else depthwise_conv, a, tasks)


def _cycles(patches: Patches, filters: Filters, context: BuildContext) -> int:
    return patches.grid.pixels * filters.taps * ceil_div(filters.groups, context.lanes)


@dataclass(frozen=True)
class DepthwiseConv:
    """The `ConvMethod` for groups of one channel and one filter."""

    def supports(self, problem: ConvProblem, context: BuildContext) -> bool:
        return is_depthwise(problem.patches, problem.filters)

    def cost(self, problem: ConvProblem, context: BuildContext) -> float:
        return _cycles(problem.patches, problem.filters, context)

    def steps(self, problem: ConvProblem, context: BuildContext) -> list[Step]:
        filters = _groups_as_filters(problem.filters)
        packed, steps = packed_weights(
            problem._replace(filters=filters), single_panel_tile(filters, context), None, context
        )
        return [*steps, _step(problem.patches, packed, problem.epilogue, self.cost(problem, context), context)]


@dataclass(frozen=True)
class DepthwiseGradient:
    """The `ConvMethod` for its weights' gradient."""

    def supports(self, problem: GradientProblem, context: BuildContext) -> bool:
        return is_depthwise(problem.patches, problem.filters)

    def cost(self, problem: GradientProblem, context: BuildContext) -> float:
        return _cycles(problem.patches, problem.filters, context)

    def steps(self, problem: GradientProblem, context: BuildContext) -> list[Step]:
        patches, target, delta = problem.patches, _groups_as_filters(problem.filters), problem.delta
        packed = packed_layout(target, single_panel_tile(target, context).nr, None)
        packed = packed._replace(data=context.workspace.scratch(context.threads * TASKS_PER_THREAD * packed.floats))
        summing = _step(patches, packed, delta, self.cost(problem, context), context)
        return [summing, unpacking_step(target, packed, summing.tasks, None, context)]
