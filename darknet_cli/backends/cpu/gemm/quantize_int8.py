"""Dynamic quantization of GEMM operands to 8 bits, for `-precision int8`. Nothing needs calibrating.

Each row of inputs is quantized affinely: x = least + scale·q, with q an unsigned byte, which gains a bit on the
one-sided values of a ReLU. Each column of weights is quantized symmetrically, to signed bytes. The micro-kernel
multiplies the bytes, and adds the row's least value times the column's sum.
"""

from darknet_cli.backends.cpu.codegen.intrinsics import (
    ROW_HEADER,
    reduce_four,
    set_vector,
    stack_floats,
    store_interleaved,
    store_uint8,
    vector_at,
)
from darknet_cli.backends.cpu.gemm.quantize import MIN_SQUARE, ROWS_AT_ONCE, abs_max, max_lanes, rounded_weights
from darknet_cli.backends.cpu.gemm.tile import GemmTile
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, load, maximum, minimum, splat, store
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer

UINT8_LIMIT, INT8_LIMIT = 255, 127
LEAST, GREATEST, SCALES, FACTORS, SHIFTS = 0, 4, 8, 9, 10  # Where each lies on the stack, in vectors.


@compiled
def min_or_nan(a: Lanes, b: Lanes) -> Lanes:
    return minimum(a, b) + 0 * a


@compiled
def four_rows_to_uint8(
    tile: GemmTile, source: Pointer, source_stride: int, last: int, k: int, target: Pointer, target_stride: int
) -> None:
    """Rows past the `last` repeat that one. A row's range always includes zero."""
    lanes, stack = lane_count(), stack_floats()
    for row in range(ROWS_AT_ONCE):
        set_vector(stack, LEAST + row, splat(0))
        set_vector(stack, GREATEST + row, splat(MIN_SQUARE))
    for index in range(0, k, lanes):
        for row in range(ROWS_AT_ONCE):
            values = load(source, min(row, last) * source_stride + index, k - index)
            set_vector(stack, LEAST + row, min_or_nan(values, vector_at(stack, LEAST + row)))
            set_vector(stack, GREATEST + row, maximum(values, vector_at(stack, GREATEST + row)))
    least = reduce_four(min_or_nan, stack + LEAST * lanes)
    scales = reduce_four(max_lanes, stack + GREATEST * lanes) * (1 / UINT8_LIMIT) - least * (1 / UINT8_LIMIT)
    factors = 1 / scales
    set_vector(stack, LEAST, least)
    set_vector(stack, SCALES, scales)
    set_vector(stack, FACTORS, factors)
    set_vector(stack, SHIFTS, -least * factors)
    for row in range(ROWS_AT_ONCE):
        header = target + min(row, last) * target_stride
        header[0], header[1] = stack[SCALES * lanes + row], stack[LEAST * lanes + row]
    for index in range(0, k, lanes):
        for row in range(ROWS_AT_ONCE):
            values = load(source, min(row, last) * source_stride + index, k - index)
            values = values * stack[FACTORS * lanes + row] + stack[SHIFTS * lanes + row]
            store_uint8(target, min(row, last) * target_stride + ROW_HEADER + index // 4, values)


@compiled
def weights_to_int8(tile: GemmTile, source: Pointer, runs: int, k: int, target: Pointer) -> None:
    """One vector of B's columns, in a single run, into their panel: a row of scales, one of sums, then the steps."""
    scale, total = abs_max(source, k) * (1 / INT8_LIMIT), splat(0)
    factor = 1 / scale
    for step in range(ceil_div(k, 4)):
        a, b = rounded_weights(source, 4 * step, k, factor), rounded_weights(source, 4 * step + 1, k, factor)
        c, d = rounded_weights(source, 4 * step + 2, k, factor), rounded_weights(source, 4 * step + 3, k, factor)
        store_interleaved(target, (tile.format.header_rows + step) * tile.nr, a, b, c, d)
        total += a + b + c + d
    store(target, 0, lane_count(), scale)
    store(target, tile.nr, lane_count(), total * scale)
