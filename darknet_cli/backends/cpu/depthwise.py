"""Depthwise convolution and its weight gradient.

Lanes run along the channels. A sweep along a row loads each input once, and gives it to all the windows that are open
there. Their sums and the taps stay in registers. For the gradient the two change parts: windows hold δ, and taps sum.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from darknet_cli.backends.cpu.context import TASKS_PER_THREAD, Context
from darknet_cli.backends.cpu.fetching import LARGE_FLOATS
from darknet_cli.backends.cpu.packing import one_panel, packed_layout, packed_weights, unpacking
from darknet_cli.backends.cpu.primitives import STACK_VECTORS, fetch, set_vector, stack_floats, vector_at
from darknet_cli.backends.cpu.product import Epilogue, Filters, Packed, Patches, Product, finish, pixel_number
from darknet_cli.backends.cpu.step import Step, parts, share
from darknet_cli.kernels.lang.lanes import At, index_of, lane_count, load, read, splat, store
from darknet_cli.kernels.lang.launch import Body, Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor

MOST_OPEN = 16  # Windows along a row.
BAND_FLOATS = 10_000  # Of the input. Rows are swept one vector of channels after another, so they should stay in L1.


class Depthwise(NamedTuple):
    patches: Patches
    packed: Packed
    other: Epilogue | Tensor  # Where outputs go, or where their δ comes from.
    turn: Body
    learns: int
    together: int  # Rows of outputs that share their loads.
    reach: int
    fetches: int
    zeros: Pointer  # A row of padding.
    band: int
    tasks: int


@compiled
def write_output(a: Any, at: At, valid: bool, windows: Pointer, open_windows: int) -> None:
    """Finish the first of a row's windows, and open another."""
    if valid:
        finish(a.other, pixel_number(a.other, at.image, at.row, at.column), at.channel, vector_at(windows, 0))
    for number in range(open_windows):
        set_vector(windows, number, vector_at(windows, number + 1) if number + 1 < open_windows else splat(0))


@compiled
def read_delta(a: Any, at: At, valid: bool, windows: Pointer, open_windows: int) -> None:
    for number in range(open_windows - 1):
        set_vector(windows, number, vector_at(windows, number + 1))
    set_vector(windows, open_windows - 1, read(a.other, at) if valid else splat(0))


@compiled
def take_columns(a: Depthwise, at: At, first: int, windows: Pointer, taps: Pointer) -> None:
    """The last `stride` columns of the first open window. Taps that meet the same column share its load."""
    x, down, across, _ = a.patches
    for j in range(across.kernel):
        window = (a.reach - 1 - j * across.dilation) // across.stride
        column = first * across.stride - across.pad_begin + (window * across.stride + j * across.dilation)
        offset, count = (column * x.pixel_stride, at.lanes) if (column >= 0) & (column < x.width) else (0, 0)
        for row in range(a.together):
            for i in range(down.kernel):
                line = at.row * down.stride - down.pad_begin + (row * down.stride + i * down.dilation)
                source = x.data + index_of(x, at.image, line, 0, at.channel) if 0 <= line < x.height else a.zeros
                value, tap, slot = load(source, offset, count), i * across.kernel + j, row * MOST_OPEN + window
                if a.learns:
                    set_vector(taps, tap, vector_at(taps, tap) + value * vector_at(windows, slot))
                else:
                    set_vector(windows, slot, vector_at(windows, slot) + value * vector_at(taps, tap))


@compiled
def sweep(a: Depthwise, at: At, taps: Pointer, ahead: Pointer) -> None:
    (_, down, across, grid), windows = a.patches, stack_floats()
    open_windows, area = parts(a.reach, across.stride), a.together * down.stride * across.stride
    for row in range(a.together):
        for number in range(open_windows):
            set_vector(windows, row * MOST_OPEN + number, splat(0))
    for first in range(1 - open_windows, grid.width):
        for vector in range(area * a.fetches):
            fetch(ahead + (first * area + vector) * lane_count())
        if a.learns:
            turn_windows(a, at, first + open_windows - 1, windows)
        take_columns(a, at, first, windows, taps)
        if not a.learns:
            turn_windows(a, at, first, windows)


@compiled
def turn_windows(a: Depthwise, at: At, column: int, windows: Pointer) -> None:
    for row in range(a.together):
        valid = (column >= 0) & (column < a.patches.grid.width) & (at.row + row < a.patches.grid.height)
        place, own = At(at.image, at.row + row, column, at.channel, at.lanes), windows + row * MOST_OPEN * lane_count()
        a.turn(a, place, valid, own, parts(a.reach, a.patches.columns.stride))


@compiled
def sweep_rows(a: Depthwise, task: int, weights: Pointer) -> None:
    (x, down, across, grid), lanes, taps = a.patches, lane_count(), stack_floats()
    groups = parts(grid.height, a.together)
    start, end = share(grid.batch * groups, task, a.tasks)
    while start < end:
        image, first = start // groups, start % groups
        count = min(a.band, end - start, groups - first)
        # A large input's next band is fetched meanwhile, in the order of memory.
        ahead = x.data + index_of(x, image, (first + count) * a.together * down.stride + down.kernel // 2, 0, 0)
        for channel in range(0, grid.channels, lanes):
            for tap in range(down.kernel * across.kernel):
                set_vector(taps, tap, load(weights, tap * a.packed.width + channel, lanes))
            for group in range(first, first + count):
                sweep(a, At(image, group * a.together, 0, channel, grid.channels - channel), taps, ahead)
                ahead = ahead + a.together * down.stride * x.width * lanes
            for tap in range(down.kernel * across.kernel if a.learns else 0):
                store(weights, tap * a.packed.width + channel, lanes, vector_at(taps, tap))
        start += count


@compiled
def depthwise(a: Depthwise, task: int, scratch: Pointer) -> None:
    sweep_rows(a, task, a.packed.data)


@compiled
def depthwise_gradient(a: Depthwise, task: int, scratch: Pointer) -> None:
    sums = a.packed.data + task * a.packed.panel_stride
    for index in range(0, a.packed.panel_stride, lane_count()):
        store(sums, index, lane_count(), splat(0))
    sweep_rows(a, task, sums)


def is_depthwise(patches: Patches, filters: Filters) -> bool:
    fits = filters.taps <= STACK_VECTORS and patches.columns.reach <= MOST_OPEN
    return filters.groups > 1 and filters.filters == filters.channels == 1 and fits


def _side_by_side(filters: Filters) -> Filters:
    """The groups seen as filters of one channel."""
    return filters._replace(groups=1, filters=filters.groups, filter_stride=filters.group_stride)


def _step(patches: Patches, packed: Packed, other: Epilogue | Tensor, context: Context) -> Step:
    (x, *spans, grid), learns = patches, isinstance(other, Tensor)
    down, across = (
        span._replace(kernel=Fixed(span.kernel), stride=Fixed(span.stride), dilation=Fixed(span.dilation))
        for span in spans
    )
    together = 2 if down.kernel * across.kernel <= 9 and down.stride == 1 else 1
    groups = grid.batch * parts(grid.height, together)
    tasks = context.tasks(groups, grid.pixels * packed.panel_stride / context.lanes)
    a = Depthwise(
        Patches(x, down, across, grid),
        packed,
        other,
        read_delta if learns else write_output,
        Fixed(learns),
        Fixed(together),
        Fixed(max(across.reach, 1)),
        Fixed(x.shape.size > LARGE_FLOATS),
        replace(context.lasting(x.row_stride + context.lanes), dtype=x.data.dtype),
        parts(BAND_FLOATS, x.row_stride * down.stride * together),
        tasks,
    )
    return Step(depthwise_gradient if learns else depthwise, a, tasks)


def depthwise_steps(product: Product, context: Context) -> list[Step]:
    filters = _side_by_side(product.filters)
    packed, steps = packed_weights(product._replace(filters=filters), one_panel(filters, context), None, context)
    return [*steps, _step(product.patches, packed, product.epilogue, context)]


def depthwise_gradient_steps(patches: Patches, delta: Tensor, target: Filters, context: Context) -> list[Step]:
    target = _side_by_side(target)
    packed = packed_layout(target, one_panel(target, context).width, None)
    packed = packed._replace(data=context.workspace(context.threads * TASKS_PER_THREAD * packed.floats))
    summing = _step(patches, packed, delta, context)
    return [summing, unpacking(target, packed, summing.tasks, None, context)]
