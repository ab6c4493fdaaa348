"""Depthwise convolution and its weight gradient: lanes run along the channels, and the taps stay in registers."""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.packing import packed_layout, packed_weights, unpacking
from darknet_cli.backends.cpu.primitives import STACK_VECTORS, stack_floats
from darknet_cli.backends.cpu.product import Epilogue, Filters, Packed, Patches, Product, finish, pixel_number
from darknet_cli.backends.cpu.step import Step, parts, share
from darknet_cli.kernels.lanes import At, Lanes, index_of, lane_count, load, read, splat, store
from darknet_cli.kernels.launch import Body, Fixed, compiled
from darknet_cli.kernels.memory import Pointer, Tensor

MOST_TAPS = STACK_VECTORS


@compiled
def sweep(patches: Patches, image: int, row: int, channel: int, visit: Body, state: Any) -> None:
    """`visit(state, at, window)` along a row of outputs, with a separate loop for windows that need no checks."""
    x, rows, columns, grid = patches
    top, count = row * rows.stride - rows.before, grid.channels - channel
    reach = (columns.size - 1) * columns.dilation
    first = min(max(parts(columns.before, columns.stride), 0), grid.width)
    end = max(min(parts(x.width + columns.before - reach, columns.stride), grid.width), first)
    if not 0 <= top < x.height - (rows.size - 1) * rows.dilation:
        first = end = 0
    origin = x.data + index_of(x, image, top, -columns.before, channel)
    for column in range(first, end):
        visit(state, At(image, row, column, channel, count), (patches, origin, top, False))
    for edge in range(grid.width - (end - first)):
        column = edge if edge < first else edge + end - first
        visit(state, At(image, row, column, channel, count), (patches, origin, top, True))


@compiled
def tap_input(window: Any, at: At, i: int, j: int) -> Lanes:
    (x, rows, columns, _), origin, top, checked = window
    down, across = i * rows.dilation, at.column * columns.stride + j * columns.dilation
    outside = checked & (
        (top + down < 0) | (top + down >= x.height) | (across < columns.before) | (across - columns.before >= x.width)
    )
    return load(origin, down * x.row_stride + across * x.pixel_stride, 0 if outside else at.lanes)


@compiled
def weigh(state: Any, at: At, window: Any) -> None:
    epilogue, taps = state
    _, rows, columns, _ = window[0]
    total, lanes = splat(0), lane_count()
    for i in range(rows.size):
        for j in range(columns.size):
            total += tap_input(window, at, i, j) * load(taps, (i * columns.size + j) * lanes, lanes)
    finish(epilogue, pixel_number(epilogue, at.image, at.row, at.column), at.channel, total)


@compiled
def correlate(state: Any, at: At, window: Any) -> None:
    deltas, taps = state
    _, rows, columns, _ = window[0]
    delta, lanes = read(deltas, at), lane_count()
    for i in range(rows.size):
        for j in range(columns.size):
            tap = (i * columns.size + j) * lanes
            store(taps, tap, lanes, load(taps, tap, lanes) + tap_input(window, at, i, j) * delta)


class Depthwise(NamedTuple):
    patches: Patches
    packed: Packed
    other: Epilogue | Tensor  # Where outputs go, or where their δ comes from.
    tasks: int


@compiled
def copy_taps(patches: Patches, source: Pointer, source_stride: int, target: Pointer, target_stride: int) -> None:
    for tap in range(patches.rows.size * patches.columns.size):
        store(target, tap * target_stride, lane_count(), load(source, tap * source_stride, lane_count()))


@compiled
def depthwise(a: Depthwise, task: int, scratch: Pointer) -> None:
    grid, lanes, taps = a.patches.grid, lane_count(), stack_floats()
    start, end = share(grid.batch * grid.height, task, a.tasks)
    for line in range(start, end):
        image, row = line // grid.height, line % grid.height
        for channel in range(0, grid.channels, lanes):
            copy_taps(a.patches, a.packed.data + channel, a.packed.width, taps, lanes)
            sweep(a.patches, image, row, channel, weigh, (a.other, taps))


@compiled
def depthwise_gradient(a: Depthwise, task: int, scratch: Pointer) -> None:
    grid, lanes, taps = a.patches.grid, lane_count(), stack_floats()
    sums = a.packed.data + task * a.packed.panel_stride
    for index in range(0, a.packed.panel_stride, lanes):
        store(sums, index, lanes, splat(0))
    start, end = share(grid.batch * grid.height, task, a.tasks)
    for line in range(start, end):
        image, row = line // grid.height, line % grid.height
        for channel in range(0, grid.channels, lanes):
            copy_taps(a.patches, sums + channel, a.packed.width, taps, lanes)
            sweep(a.patches, image, row, channel, correlate, (a.other, taps))
            copy_taps(a.patches, taps, lanes, sums + channel, a.packed.width)


def _arrange(patches: Patches, filters: Filters, context: Context) -> tuple[Patches, Filters, int, int]:
    """Fixed window sizes, the groups seen as filters of one channel, their padded count, and the number of tasks."""
    rows, columns = (span._replace(size=Fixed(span.size)) for span in (patches.rows, patches.columns))
    grid, vectors = patches.grid, parts(filters.groups, context.lanes)
    tasks = context.tasks(grid.batch * grid.height, grid.pixels * vectors * filters.taps)
    side_by_side = filters._replace(groups=1, filters=filters.groups, filter_stride=filters.group_stride)
    return patches._replace(rows=rows, columns=columns), side_by_side, vectors * context.lanes, tasks


def depthwise_steps(product: Product, context: Context) -> list[Step]:
    patches, filters, width, tasks = _arrange(product.patches, product.filters, context)
    packed, steps = packed_weights(product._replace(filters=filters), width, None, context)
    return [*steps, Step(depthwise, Depthwise(patches, packed, product.epilogue, tasks), tasks)]


def depthwise_gradient_steps(patches: Patches, delta: Tensor, target: Filters, context: Context) -> list[Step]:
    patches, target, width, tasks = _arrange(patches, target, context)
    packed = packed_layout(target, width, None)
    packed = packed._replace(data=context.workspace(tasks * packed.floats))
    summing = Step(depthwise_gradient, Depthwise(patches, packed, delta, tasks), tasks)
    return [summing, unpacking(target, packed, tasks, None, context)]
