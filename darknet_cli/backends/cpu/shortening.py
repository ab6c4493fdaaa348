"""The operands of 16-bit products, for `-precision half`.

Each row of inputs and each column of weights is scaled to a fixed length and rounded to int16. By the Cauchy-Schwarz
inequality no sum of products can then leave int32, whatever the data, so nothing needs calibrating. A value keeps
about 11 bits, where bfloat16 would keep 8: enough for Winograd's transforms too.

A paired product uses x₀y₀ + x₁y₁ = (x₀ + y₁)(x₁ + y₀) − x₀x₁ − y₀y₁, which moves work from the multipliers to adders
that would stand idle. Of every four steps of depth, the first two are a pair. The sums of the last two terms are the
offsets of a row and of a column.
"""

from typing import NamedTuple

from darknet_cli.backends.cpu.isa import Tile
from darknet_cli.backends.cpu.primitives import (
    ROW_HEADER,
    fold_four,
    only_pairs,
    set_vector,
    stack_floats,
    store_pairs,
    store_shorts,
    swap_words,
    vector_at,
)
from darknet_cli.backends.cpu.step import parts
from darknet_cli.kernels.lang.lanes import Lanes, absolute, floor, lane_count, load, maximum, select, splat, sqrt, store
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer

# Rounding adds at most √depth / 2 = 128 to a length, and 32,628 × 65,128 is below 2³¹.
ROW_LENGTH, COLUMN_LENGTH, DEEPEST = 32_500, 65_000, 65_536
LARGEST_SHORT = 32_766  # In a paired product, x and y get half of it each.
LEAST_SQUARE = 1e-32  # More than all the squares that could underflow, and no zero to divide by.
LARGEST_SQUARE, SHRINK = 1e36, 2.0**-72
TOGETHER = 4  # Rows that are measured at once. Lane n then speaks for row n % 4.
SQUARES, OFFSETS, GAINS, FACTORS, SCALES = 0, 4, 8, 9, 10  # Vectors on the stack.


class ShortRows(NamedTuple):
    start: int  # In a task's scratch memory.
    stride: int


def short_row_room(depth: int, lanes: int) -> int:
    return ROW_HEADER + parts(depth, lanes) * lanes // 2


@compiled
def words_of(tile: Tile, depth: int) -> int:
    """The words that the product reads of a row of so many values."""
    return parts(depth, tile.group * tile.per_word) * tile.group


@compiled
def add(a: Lanes, b: Lanes) -> Lanes:
    return a + b


@compiled
def larger(a: Lanes, b: Lanes) -> Lanes:
    return maximum(a, b)


@compiled
def measure_rows(source: Pointer, stride: int, last: int, depth: int, stack: Pointer) -> Lanes:
    """The squared lengths of the rows times their gains. Each lane's share of those and of the offsets is kept."""
    for row in range(TOGETHER):
        set_vector(stack, SQUARES + row, splat(0))
        set_vector(stack, OFFSETS + row, splat(0))
    for index in range(0, depth, lane_count()):
        for row in range(TOGETHER):
            values = load(source, min(row, last) * stride + index, depth - index) * stack[GAINS * lane_count() + row]
            set_vector(stack, SQUARES + row, vector_at(stack, SQUARES + row) + values * values)
            set_vector(stack, OFFSETS + row, vector_at(stack, OFFSETS + row) + values * swap_words(values))
    return fold_four(add, stack + SQUARES * lane_count())


@compiled
def shorten_four_rows(
    tile: Tile, source: Pointer, source_stride: int, last: int, depth: int, target: Pointer, target_stride: int
) -> None:
    """Rows past the `last` stand for that one again."""
    lanes, stack, gains, squares = lane_count(), stack_floats(), splat(1), splat(0)
    for attempt in range(2):
        set_vector(stack, GAINS, gains)
        squares = measure_rows(source, source_stride, last, depth, stack)
        set_vector(stack, SCALES, squares)
        each = stack + SCALES * lanes
        if attempt or each[0] + each[1] + each[2] + each[3] < LARGEST_SQUARE:
            break
        gains = select(squares < LARGEST_SQUARE, 1, SHRINK)
    if tile.paired:  # No value is larger than the length of its lane.
        squares = maximum(fold_four(larger, stack + SQUARES * lanes) * (2 * ROW_LENGTH / LARGEST_SHORT) ** 2, squares)
    scales = sqrt(squares + LEAST_SQUARE) * (1 / ROW_LENGTH)
    factors = 1 / scales
    for row in range(TOGETHER):
        set_vector(stack, OFFSETS + row, only_pairs(vector_at(stack, OFFSETS + row)))
    set_vector(stack, OFFSETS, fold_four(add, stack + OFFSETS * lanes) * factors * factors)
    set_vector(stack, SCALES, select(squares == 0, 0, scales) * select(gains < 1, 1 / SHRINK, 1))
    set_vector(stack, FACTORS, factors * gains)
    for row in range(TOGETHER):
        header = target + min(row, last) * target_stride
        header[0] = stack[SCALES * lanes + row]
        if tile.paired:
            header[1] = stack[OFFSETS * lanes + row]
    for index in range(0, depth, lanes):
        for row in range(TOGETHER):
            values = load(source, min(row, last) * source_stride + index, depth - index) * stack[FACTORS * lanes + row]
            store_shorts(target, min(row, last) * target_stride + ROW_HEADER + index // 2, values)


@compiled
def shorten_rows(
    tile: Tile, source: Pointer, source_stride: int, rows: int, depth: int, target: Pointer, target_stride: int
) -> None:
    """Each row of the target begins with its scale and its offset."""
    for first in range(0, rows, TOGETHER):
        start, last = source + first * source_stride, rows - 1 - first
        shorten_four_rows(tile, start, source_stride, last, depth, target + first * target_stride, target_stride)


@compiled
def shorten_strip(floats: Pointer, count: int, depth: int, target: Pointer) -> Lanes:
    """One scale for all its windows of this depth, by the largest value."""
    largest, poison, stack = splat(LEAST_SQUARE), splat(0), stack_floats()
    for index in range(0, count, lane_count()):
        values = load(floats, index, lane_count())
        largest, poison = maximum(largest, absolute(values)), poison + 0 * values  # A maximum would lose a NaN.
    for n in range(TOGETHER):
        set_vector(stack, n, largest)
    largest = fold_four(larger, stack)
    for n in range(TOGETHER):
        set_vector(stack, n, poison)
    scale = (largest + fold_four(add, stack)) * (sqrt(splat(depth)) / ROW_LENGTH)
    factor = 1 / scale
    for index in range(0, count, lane_count()):
        store_shorts(target, index // 2, load(floats, index, lane_count()) * factor)
    return scale


@compiled
def largest_weights(source: Pointer, count: int) -> Lanes:
    """Each lane's largest magnitude in so many vectors, and never zero."""
    largest = splat(LEAST_SQUARE)
    for index in range(count):
        largest = maximum(largest, absolute(vector_at(source, index)))
    return largest


@compiled
def rounded_weights(source: Pointer, index: int, depth: int, factor: Lanes) -> Lanes:
    return floor(load(source, index * lane_count(), lane_count() if index < depth else 0) * factor + 0.5)


@compiled
def shorten_columns(tile: Tile, source: Pointer, runs: int, run: int, target: Pointer) -> None:
    """One vector of columns into its panel: a line of scales, one of offsets if paired, and one for each step.

    Each run of the depth starts a new step.
    """
    depth, steps = runs * run, words_of(tile, run)
    largest, squares, offsets = largest_weights(source, depth), splat(0), splat(0)
    factor = 1 / largest
    for index in range(depth):
        values = vector_at(source, index) * factor
        squares += values * values
    scale = largest * maximum((1 + tile.paired) / LARGEST_SHORT, sqrt(squares) / COLUMN_LENGTH)
    store(target, 0, lane_count(), scale)
    factor, earlier = 1 / scale, (splat(0), splat(0))
    for step in range(runs * steps):
        start, index = source + step // steps * run * lane_count(), 2 * (step % steps)
        first, second = rounded_weights(start, index, run, factor), rounded_weights(start, index + 1, run, factor)
        store_pairs(target, (tile.column_header + step) * tile.width, first, second)
        if step % tile.group == 1:
            offsets += earlier[0] * first + earlier[1] * second
        earlier = first, second
    if tile.paired:
        store(target, tile.width, lane_count(), offsets)
