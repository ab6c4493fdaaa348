"""16-bit products, for `-precision half`.

Each row of inputs and each column of weights is scaled to a fixed length and rounded to int16. By the Cauchy-Schwarz
inequality no sum of products can then leave int32, whatever the data, so nothing needs calibrating. A value keeps
about 11 bits, where bfloat16 would keep 8: enough for Winograd's transforms too.
"""

from typing import NamedTuple

from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.primitives import ROW_HEADER, store_pairs, store_shorts, sum_lanes
from darknet_cli.backends.cpu.product import Packed
from darknet_cli.backends.cpu.step import Step, parts
from darknet_cli.kernels.lanes import absolute, f32, lane_count, load, maximum, splat, sqrt, store
from darknet_cli.kernels.launch import compiled
from darknet_cli.kernels.memory import Pointer

# Rounding adds at most √depth / 2 = 128 to a length, and 32,628 × 65,128 is below 2³¹.
ROW_LENGTH, COLUMN_LENGTH, DEEPEST = 32_500, 65_000, 65_536
LARGEST_SHORT = 32_767
LEAST_SQUARE = 1e-32  # More than all the squares that could underflow, and no zero to divide by.
LARGEST_SQUARE, SHRINK = 1e37, 2.0**-72


class ShortRows(NamedTuple):
    start: int  # In a task's scratch memory.
    stride: int


def short_row_room(depth: int, lanes: int) -> int:
    return ROW_HEADER + parts(depth, lanes) * lanes // 2


@compiled
def squared_length(row: Pointer, depth: int, factor: float) -> float:
    squares = splat(0)
    for index in range(0, depth, lane_count()):
        values = load(row, index, depth - index) * factor
        squares += values * values
    return sum_lanes(squares)


@compiled
def shorten_rows(
    source: Pointer, source_stride: int, rows: int, depth: int, target: Pointer, target_stride: int
) -> None:
    for number in range(rows):
        row, short = source + number * source_stride, target + number * target_stride
        square, unit = squared_length(row, depth, 1), f32(1 / ROW_LENGTH)
        if square > f32(LARGEST_SQUARE):
            square, unit = squared_length(row, depth, SHRINK), f32(1 / ROW_LENGTH / SHRINK)
        scale = sqrt(square + f32(LEAST_SQUARE)) * unit
        short[0], factor = scale, f32(1) / scale
        for index in range(0, depth, lane_count()):
            store_shorts(short, ROW_HEADER + index // 2, load(row, index, depth - index) * factor)


class Shortening(NamedTuple):
    floats: Packed
    shorts: Packed
    positions: int
    depth: int


@compiled
def shorten_columns(a: Shortening, task: int, scratch: Pointer) -> None:
    """One position of one panel: a line of scales, and then a line for each pair of steps."""
    lanes, width, panel, position = lane_count(), a.floats.width, task // a.positions, task % a.positions
    source = a.floats.data + (panel * a.floats.panel_stride + position * a.floats.position_stride)
    target = a.shorts.data + (panel * a.shorts.panel_stride + position * a.shorts.position_stride)
    for column in range(0, width, lanes):
        largest, squares = splat(LEAST_SQUARE), splat(0)
        for step in range(a.depth):
            largest = maximum(largest, absolute(load(source, step * width + column, lanes)))
        factor = 1 / largest
        for step in range(a.depth):
            values = load(source, step * width + column, lanes) * factor
            squares += values * values
        scale = largest * maximum(1 / LARGEST_SHORT, sqrt(squares) / COLUMN_LENGTH)
        store(target, column, lanes, scale)
        factor = 1 / scale
        for step in range(0, a.depth, 2):
            first = load(source, step * width + column, lanes)
            second = load(source, (step + 1) * width + column, lanes if step + 1 < a.depth else 0)
            store_pairs(target, (1 + step // 2) * width + column, first * factor, second * factor)


def shortened_weights(floats: Packed, positions: int, depth: int, context: Context) -> Packed:
    stride = (1 + parts(depth, 2)) * floats.width
    shorts = floats._replace(position_stride=stride, panel_stride=positions * stride)
    shorts = shorts._replace(data=context.lasting(shorts.floats))
    context.preparation.append(
        Step(shorten_columns, Shortening(floats, shorts, positions, depth), floats.panels * positions)
    )
    return shorts
