"""Dynamic symmetric quantization of GEMM operands to int16, for `-precision half`.

Each row of inputs and each column of weights is scaled to a fixed L2 norm and rounded to int16. By the Cauchy-Schwarz
inequality no sum of products can then leave int32, whatever the data, so nothing needs calibrating. A value keeps
about 11 bits, where bfloat16 would keep 8: enough for Winograd's transforms too.

Arm multiplies int16 no faster than float32, so there the same scaled values are stored as float16. The bound on a sum
keeps it within float16's range too.

The paired format uses Winograd's fast inner product (1968), x₀y₀ + x₁y₁ = (x₀ + y₁)(x₁ + y₀) − x₀x₁ − y₀y₁, which
moves work from the multipliers to adders that would stand idle. Of every four steps along k, the first two are a pair.
The sums of the last two terms are the offsets of a row and of a column.
"""

from darknet_cli.backends.cpu.codegen.intrinsics import (
    ROW_HEADER,
    keep_paired_lanes,
    reduce_four,
    set_vector,
    stack_floats,
    store_int16,
    store_interleaved,
    swap_words,
    vector_at,
)
from darknet_cli.backends.cpu.gemm.formats import GemmFormat
from darknet_cli.backends.cpu.gemm.tile import GemmTile
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Lanes, absolute, floor, lane_count, load, maximum, select, splat, sqrt, store
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer

# Rounding adds at most √max_k / 2 = 128 to a norm, and 32,628 × 65,128 is below 2³¹.
ROW_NORM, COLUMN_NORM = 32_500, 65_000
INT16_LIMIT = 32_766  # In a paired product, x and y get half of it each.
MIN_SQUARE = 1e-32  # More than all the squares that could underflow, and no zero to divide by.
MAX_SQUARE, SHRINK = 1e36, 2.0**-72  # A row whose squares would overflow is measured again, shrunk.
ROWS_AT_ONCE = 4  # Rows that are measured at once. Lane n then holds the result of row n % 4.
SQUARES, OFFSETS, GAINS, FACTORS, SCALES = 0, 4, 8, 9, 10  # Where each lies on the stack, in vectors.


def quantized_row_words(k: int, lanes: int, format: GemmFormat) -> int:
    """The words of a quantized row of k values, with its header."""
    return ROW_HEADER + ceil_div(k, lanes) * lanes // format.per_word


@compiled
def k_steps(tile: GemmTile, k: int) -> int:
    """The micro-kernel's steps along a row of k values."""
    return ceil_div(k, tile.format.k_unroll * tile.format.per_word) * tile.format.k_unroll


@compiled
def add_lanes(a: Lanes, b: Lanes) -> Lanes:
    return a + b


@compiled
def max_lanes(a: Lanes, b: Lanes) -> Lanes:
    return maximum(a, b)


@compiled
def measure_rows(source: Pointer, stride: int, last: int, k: int, stack: Pointer) -> Lanes:
    """The squared norms of the rows times their gains. The lanes' partial squares and offsets stay on the stack."""
    for row in range(ROWS_AT_ONCE):
        set_vector(stack, SQUARES + row, splat(0))
        set_vector(stack, OFFSETS + row, splat(0))
    for index in range(0, k, lane_count()):
        for row in range(ROWS_AT_ONCE):
            values = load(source, min(row, last) * stride + index, k - index) * stack[GAINS * lane_count() + row]
            set_vector(stack, SQUARES + row, vector_at(stack, SQUARES + row) + values * values)
            set_vector(stack, OFFSETS + row, vector_at(stack, OFFSETS + row) + values * swap_words(values))
    return reduce_four(add_lanes, stack + SQUARES * lane_count())


@compiled
def four_rows_to_int16(
    tile: GemmTile, source: Pointer, source_stride: int, last: int, k: int, target: Pointer, target_stride: int
) -> None:
    """Rows past the `last` repeat that one, so that the loops have a fixed length."""
    lanes, stack, gains, squares = lane_count(), stack_floats(), splat(1), splat(0)
    for attempt in range(2):
        set_vector(stack, GAINS, gains)
        squares = measure_rows(source, source_stride, last, k, stack)
        set_vector(stack, SCALES, squares)
        each = stack + SCALES * lanes
        if attempt or each[0] + each[1] + each[2] + each[3] < MAX_SQUARE:
            break
        gains = select(squares < MAX_SQUARE, 1, SHRINK)
    if tile.format.paired:  # No value is larger than the norm of its lane.
        squares = maximum(reduce_four(max_lanes, stack + SQUARES * lanes) * (2 * ROW_NORM / INT16_LIMIT) ** 2, squares)
    scales = sqrt(squares + MIN_SQUARE) * (1 / ROW_NORM)
    factors = 1 / scales
    for row in range(ROWS_AT_ONCE):
        set_vector(stack, OFFSETS + row, keep_paired_lanes(vector_at(stack, OFFSETS + row)))
    set_vector(stack, OFFSETS, reduce_four(add_lanes, stack + OFFSETS * lanes) * factors * factors)
    set_vector(stack, SCALES, select(squares == 0, 0, scales) * select(gains < 1, 1 / SHRINK, 1))
    set_vector(stack, FACTORS, factors * gains)
    for row in range(ROWS_AT_ONCE):
        header = target + min(row, last) * target_stride
        header[0] = stack[SCALES * lanes + row]
        if tile.format.paired:
            header[1] = stack[OFFSETS * lanes + row]
    for index in range(0, k, lanes):
        for row in range(ROWS_AT_ONCE):
            values = load(source, min(row, last) * source_stride + index, k - index) * stack[FACTORS * lanes + row]
            store_int16(target, min(row, last) * target_stride + ROW_HEADER + index // 2, values)


@compiled
def quantize_strip(floats: Pointer, count: int, k: int, target: Pointer) -> Lanes:
    """Quantize a strip of the input with one scale, from its largest value, that suits any window of k values."""
    largest, nans, stack = splat(MIN_SQUARE), splat(0), stack_floats()
    for index in range(0, count, lane_count()):
        values = load(floats, index, lane_count())
        largest, nans = maximum(largest, absolute(values)), nans + 0 * values  # A maximum would lose a NaN.
    for n in range(ROWS_AT_ONCE):
        set_vector(stack, n, largest)
    largest = reduce_four(max_lanes, stack)
    for n in range(ROWS_AT_ONCE):
        set_vector(stack, n, nans)
    scale = (largest + reduce_four(add_lanes, stack)) * (sqrt(splat(k)) / ROW_NORM)
    factor = 1 / scale
    for index in range(0, count, lane_count()):
        store_int16(target, index // 2, load(floats, index, lane_count()) * factor)
    return scale


@compiled
def abs_max(source: Pointer, count: int) -> Lanes:
    """Each lane's largest magnitude in so many vectors, and never zero."""
    largest = splat(MIN_SQUARE)
    for index in range(count):
        largest = maximum(largest, absolute(vector_at(source, index)))
    return largest


@compiled
def rounded_weights(source: Pointer, index: int, k: int, factor: Lanes) -> Lanes:
    return floor(load(source, index * lane_count(), lane_count() if index < k else 0) * factor + 0.5)


@compiled
def weights_to_int16(tile: GemmTile, source: Pointer, runs: int, run: int, target: Pointer) -> None:
    """Quantize one vector of B's columns into their panel: a row of scales, one of offsets if paired, then the steps.

    Each run of k starts a new step.
    """
    k, steps = runs * run, k_steps(tile, run)
    largest, squares, offsets = abs_max(source, k), splat(0), splat(0)
    factor = 1 / largest
    for index in range(k):
        values = vector_at(source, index) * factor
        squares += values * values
    scale = largest * maximum((1 + tile.format.paired) / INT16_LIMIT, sqrt(squares) / COLUMN_NORM)
    store(target, 0, lane_count(), scale)
    factor, earlier = 1 / scale, (splat(0), splat(0))
    for step in range(runs * steps):
        start, index = source + step // steps * run * lane_count(), 2 * (step % steps)
        first, second = rounded_weights(start, index, run, factor), rounded_weights(start, index + 1, run, factor)
        store_interleaved(target, (tile.format.header_rows + step) * tile.nr, first, second)
        if step % tile.format.k_unroll == 1:
            offsets += earlier[0] * first + earlier[1] * second
        earlier = first, second
    if tile.format.paired:
        store(target, tile.nr, lane_count(), offsets)
