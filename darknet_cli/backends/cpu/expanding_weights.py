"""The weights that `expanding` streams.

Plain ones lie as [vector][step][tap], and the others as [vector][row of positions][step][column of taps]. A step is one
channel, or two in int16. There the rest of the transform is exact, so the scale must leave it room.
"""

from typing import Any, NamedTuple

import numpy as np

from darknet_cli.backends.cpu.algorithms import Algorithm
from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.packing import Packing, gain_from, load_tap, move_vector, pack, packing_step, prepared
from darknet_cli.backends.cpu.primitives import combine, store_pairs, vector_at
from darknet_cli.backends.cpu.product import Packed, Product
from darknet_cli.backends.cpu.shortening import largest_weights
from darknet_cli.backends.cpu.step import Step, parts
from darknet_cli.kernels.lang.lanes import Lanes, absolute, lane_count, load, maximum, splat, sqrt, store
from darknet_cli.kernels.lang.launch import Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer

ALGORITHM = Algorithm(4, 3, whole_filter=True)
SIDE, TAPS = ALGORITHM.side, ALGORITHM.taps
# The limits of `shortening`, less 25 for each expanded weight: its nine taps' rounding.
LARGEST_SHORT, COLUMN_LENGTH = 32_700, 62_800


@compiled
def pack_rows(a: Packing, matrix: Any, taps: Any, target: Pointer, first: int) -> None:
    gain = gain_from(a.gain, first, a.filters.groups * a.filters.filters - first)
    for column in range(TAPS):
        cells = target + column * lane_count(), a.packed.position_stride
        combine(matrix, column_tap, ((taps, gain), column), store_row, cells)


@compiled
def column_tap(source: Any, row: int) -> Lanes:
    return load_tap(source[0], row, source[1])


@compiled
def store_row(target: Any, row: int, lanes: Lanes) -> None:
    store(target[0], row * target[1], lane_count(), lanes)


class Shortening(NamedTuple):
    packing: Packing  # Of one vector of filters, into a task's scratch memory.
    shorts: Packed
    factors: Pointer  # For each position that a block of taps yields, what it takes of each tap.
    taps: int
    blocks: int  # Of a vector: its rows of positions, or the one of plain weights.
    depth: int


@compiled
def scale_of(a: Shortening, floats: Pointer) -> Lanes:
    largest, least = largest_weights(floats, a.depth * a.taps), splat(1 / LARGEST_SHORT)
    unit = 1 / largest
    for position in range(SIDE * SIDE // a.blocks):
        squares = splat(0)
        for channel in range(a.depth):
            weight = splat(0)
            for tap in range(a.taps):
                weight += a.factors[position * a.taps + tap] * (vector_at(floats, channel * a.taps + tap) * unit)
            least, squares = maximum(least, absolute(weight) * (1 / LARGEST_SHORT)), squares + weight * weight
        least = maximum(least, sqrt(squares) / COLUMN_LENGTH)
    return largest * least


@compiled
def pack_short_taps(a: Shortening, vector: int, scratch: Pointer) -> None:
    """Each block ends with a line of scales."""
    lanes = lane_count()
    for channel in range(a.depth):
        move_vector(a.packing, vector * lanes, channel, scratch + channel * a.taps * lanes)
    for block in range(a.blocks):
        floats = scratch + block * a.depth * a.taps * lanes
        target = a.shorts.data + (vector * a.shorts.panel_stride + block * a.shorts.position_stride)
        scale = scale_of(a, floats)
        store(target, parts(a.depth, 2) * a.taps * lanes, lanes, scale)
        factor = 1 / scale
        for channel in range(0, a.depth, 2):
            for tap in range(a.taps):
                second = load(floats, ((channel + 1) * a.taps + tap) * lanes, lanes if channel + 1 < a.depth else 0)
                first = vector_at(floats, channel * a.taps + tap)
                store_pairs(target, (channel // 2 * a.taps + tap) * lanes, first * factor, second * factor)


def expanding_weights(product: Product, plain: bool, half: bool, context: Context) -> Packed:
    filters, lanes, depth = product.filters, context.lanes, product.filters.all_channels
    taps, blocks = (TAPS * TAPS, 1) if plain else (TAPS, SIDE)

    def layout(block: int) -> Packed:
        panels = parts(filters.all_filters, lanes)
        return Packed(filters.data, lanes, panels, taps * lanes, lanes if plain else block, blocks * block)

    move, matrix = (pack, None) if plain else (pack_rows, ALGORITHM.from_filter)
    floats = Packing(filters, layout(depth * taps * lanes), move, matrix, product.gain, 1, 0)

    def as_floats() -> tuple[Packed, Step]:
        packed = floats.packed._replace(data=context.lasting(floats.packed.floats))
        return packed, packing_step(floats._replace(packed=packed), context)

    def as_shorts() -> tuple[Packed, Step]:
        packed, rows = layout((parts(depth, 2) * taps + 1) * lanes), ALGORITHM.from_filter.array
        packed = packed._replace(data=context.lasting(packed.floats))
        a = Shortening(
            floats, packed, context.constant(np.kron(rows, rows) if plain else rows), Fixed(taps), blocks, depth
        )
        return packed, Step(pack_short_taps, a, packed.panels, floats.packed.panel_stride)

    return prepared(product, ("expanding", plain, half), as_shorts if half else as_floats, context)
