"""Weights between the file's order and the order that the products stream: [panel][position][channel][filter]."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from darknet_cli.backends.cpu.algorithms import Algorithm, Matrix
from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.isa import Tile
from darknet_cli.backends.cpu.patches import store_cell
from darknet_cli.backends.cpu.primitives import load_apart, store_apart, transform
from darknet_cli.backends.cpu.product import Filters, Packed, Product
from darknet_cli.backends.cpu.shortening import shorten_columns, words_of
from darknet_cli.backends.cpu.step import Step, parts, share
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, load, splat, store
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Pointer

CYCLES_PER_VECTOR = 20
LONGEST_TASK = 2_000_000  # Cycles. All threads prepare the weights, even for a stream that has only one.


def packed_layout(filters: Filters, width: int, algorithm: Algorithm | None) -> Packed:
    """Its `data` is yet to be replaced. A spare line keeps Winograd's positions out of each other's cache sets."""
    position_stride = filters.all_channels * width + (16 if algorithm else 0)
    positions = algorithm.positions if algorithm else filters.taps
    return Packed(
        filters.data, width, parts(filters.all_filters, width), width, position_stride, positions * position_stride
    )


def one_panel(filters: Filters, context: Context) -> Tile:
    """A tile as wide as all the filters, for kernels that want each tap's weights in one line."""
    return Tile(1, parts(filters.all_filters, context.lanes), context.lanes)


class Packing(NamedTuple):
    filters: Filters
    packed: Packed
    move: Body
    matrix: Matrix | None
    gain: Pointer | None
    copies: int  # Packed gradients, one after another, to be summed.
    tasks: int


@compiled
def move_vector(a: Packing, first: int, channel: int, place: Pointer) -> None:
    """One channel's taps, for a vector of filters from the `first` on."""
    filters = a.filters
    group = channel // filters.channels
    weights = filters.data + group * filters.group_stride + channel % filters.channels * filters.channel_stride
    lead = group * filters.filters - first  # The lanes before the filters that read this channel.
    a.move(a, a.matrix, (weights + -lead * filters.filter_stride, filters, lead, lead + filters.filters), place, first)


@compiled
def for_each_vector(a: Packing, task: int, scratch: Pointer) -> None:
    packed, channels = a.packed, a.filters.groups * a.filters.channels
    start, end = share(packed.panels * channels, task, a.tasks)
    for item in range(start, end):
        panel, channel = item // channels, item % channels
        for column in range(0, packed.width, lane_count()):
            place = panel * packed.panel_stride + channel * packed.channel_stride + column
            move_vector(a, panel * packed.width + column, channel, packed.data + place)


class Shortening(NamedTuple):
    packing: Packing  # Of one vector of filters, into a task's scratch memory.
    tile: Tile
    shorts: Packed
    positions: int
    runs: int
    run: int


@compiled
def pack_shorts(a: Shortening, vector: int, scratch: Pointer) -> None:
    lanes, filters, shorts = lane_count(), a.packing.filters, a.shorts
    for channel in range(filters.groups * filters.channels):
        move_vector(a.packing, vector * lanes, channel, scratch + channel * lanes)
    target = shorts.data + (vector // a.tile.vectors * shorts.panel_stride + vector % a.tile.vectors * lanes)
    for position in range(a.positions):
        floats = scratch + position * a.packing.packed.position_stride
        shorten_columns(a.tile, floats, a.runs, a.run, target + position * shorts.position_stride)


@compiled
def load_tap(source: Any, i: int, j: int) -> Lanes:
    (data, filters, first, stop), gain = source
    return gain * load_apart(
        data + (i * filters.row_stride + j * filters.column_stride), filters.filter_stride, first, stop
    )


@compiled
def add_to_tap(target: Any, i: int, j: int, lanes: Lanes) -> None:
    data, filters, first, stop = target
    tap = data + (i * filters.row_stride + j * filters.column_stride)
    store_apart(tap, filters.filter_stride, first, stop, load_apart(tap, filters.filter_stride, first, stop) + lanes)


@compiled
def sum_copies(source: Any, i: int, j: int) -> Lanes:
    data, row_stride, column_stride, copies, copy_stride = source
    total = load(data, i * row_stride + j * column_stride, lane_count())
    for copy in range(1, copies):
        total += load(data, copy * copy_stride + i * row_stride + j * column_stride, lane_count())
    return total


@compiled
def gain_from(gain: Pointer | None, first: int, count: int) -> Lanes:
    if gain is None:
        return splat(1)
    return load(gain, first, count)


@compiled
def pack(a: Packing, matrix: Any, taps: Any, target: Pointer, first: int) -> None:
    source = taps, gain_from(a.gain, first, a.filters.groups * a.filters.filters - first)
    stride = a.packed.position_stride
    if matrix is None:
        if a.filters.filter_stride == a.filters.groups == a.filters.rows * a.filters.columns == 1:
            # A transposed 1×1 filter needs no gathering.
            store(target, 0, lane_count(), source[1] * load(taps[0], 0, taps[3]))
            return
        for i in range(a.filters.rows):
            for j in range(a.filters.columns):
                store_cell((target, a.filters.columns * stride, stride), i, j, load_tap(source, i, j))
    else:
        transform(matrix, load_tap, source, store_cell, (target, matrix.rows * stride, stride))


@compiled
def unpack(a: Packing, matrix: Any, taps: Any, source: Pointer, first: int) -> None:
    stride, copy_stride = a.packed.position_stride, a.packed.panels * a.packed.panel_stride
    if matrix is None:
        for i in range(a.filters.rows):
            for j in range(a.filters.columns):
                add_to_tap(
                    taps, i, j, sum_copies((source, a.filters.columns * stride, stride, a.copies, copy_stride), i, j)
                )
    else:
        transform(
            matrix, sum_copies, (source, matrix.columns * stride, stride, a.copies, copy_stride), add_to_tap, taps
        )


def packing_step(a: Packing, context: Context) -> Step:
    items, cycles = a.packed.panels * a.filters.all_channels, a.packed.floats // context.lanes * CYCLES_PER_VECTOR
    tasks = max(context.tasks(items, cycles), min(items, cycles // LONGEST_TASK))
    return Step(for_each_vector, a._replace(tasks=tasks), tasks)


def prepared(product: Product, form: Hashable, make: Callable[[], tuple[Packed, Step]], context: Context) -> Packed:
    """The weights in this form, made once for all their uses and packed again whenever they change."""
    key = product.filters.data.address, product.filters[1:], product.gain and product.gain.address, form
    if key not in context.packed:
        context.packed[key], step = make()
        context.preparation.append(step)
    return context.packed[key]


def packed_weights(
    product: Product, tile: Tile, algorithm: Algorithm | None, context: Context, runs: int = 1
) -> tuple[Packed, list[Step]]:
    """The packed weights, and the steps (if any) to run just before they are used. `runs` is that of the `Rows`."""
    if context.training and algorithm:
        # In training they change with every update, and keeping both directions would take eight times their memory.
        packed, step = _packing(product, tile, algorithm, runs, context.workspace, context)
        return packed, [step]
    make = partial(_packing, product, tile, algorithm, runs, context.lasting, context)
    return prepared(product, (tile.width, tile.half, tile.paired, algorithm, runs), make, context), []


def _packing(
    product: Product,
    tile: Tile,
    algorithm: Algorithm | None,
    runs: int,
    memory: Callable[[int], Pointer],
    context: Context,
) -> tuple[Packed, Step]:
    filters, matrix = product.filters, algorithm.from_filter if algorithm else None
    packed = packed_layout(filters, tile.width, algorithm)
    if not tile.half:
        packed = packed._replace(data=memory(packed.floats))
        return packed, packing_step(Packing(filters, packed, pack, matrix, product.gain, 1, 0), context)
    positions = algorithm.positions if algorithm else 1
    run = filters.all_channels * (1 if algorithm else filters.taps) // runs
    stride = (tile.column_header + runs * words_of(tile, run)) * tile.width
    packed = packed._replace(position_stride=stride, panel_stride=positions * stride)
    packed, floats = packed._replace(data=memory(packed.floats)), packed_layout(filters, tile.lanes, algorithm)
    a = Shortening(Packing(filters, floats, pack, matrix, product.gain, 1, 0), tile, packed, positions, runs, run)
    return packed, Step(pack_shorts, a, packed.panels * tile.vectors, floats.panel_stride)


def unpacking(filters: Filters, packed: Packed, copies: int, algorithm: Algorithm | None, context: Context) -> Step:
    """The step that adds packed gradients to those in the file's order."""
    matrix = algorithm.to_filter if algorithm else None
    return packing_step(Packing(filters, packed, unpack, matrix, None, copies, 0), context)
