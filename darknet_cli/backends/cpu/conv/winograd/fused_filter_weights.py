"""Weight packing for fused_filter.py.

Plain weights lie as [vector][step][tap], and half-transformed ones as [vector][row of positions][step][column of taps].
A step is one channel, or two in int16. There the rest of the transform is exact, so the scale must leave it headroom.
"""

from typing import Any, NamedTuple

import numpy as np

from darknet_cli.backends.cpu.codegen.intrinsics import store_interleaved, transform_1d, vector_at
from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.problem import ConvProblem
from darknet_cli.backends.cpu.conv.weight_packing import (
    PackArgs,
    gain_from,
    load_tap,
    pack,
    pack_vector,
    packed_once,
    packing_step,
    vector_floats,
)
from darknet_cli.backends.cpu.conv.winograd.matrices import Winograd
from darknet_cli.backends.cpu.gemm.formats import GemmFormat
from darknet_cli.backends.cpu.gemm.packed import PackedWeights
from darknet_cli.backends.cpu.gemm.quantize import abs_max
from darknet_cli.backends.cpu.runtime.step import Step
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Lanes, absolute, lane_count, load, maximum, splat, sqrt, store
from darknet_cli.kernels.lang.launch import Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer

INTEGER_F4X3 = Winograd(4, 3, integer_filter=True)
SIDE, TAPS = INTEGER_F4X3.side, INTEGER_F4X3.taps
# The limits of quantize.py, less 25 for each transformed weight: the rounding of its nine taps.
INT16_LIMIT, COLUMN_NORM = 32_700, 62_800


@compiled
def pack_rows(a: PackArgs, matrix: Any, taps: Any, target: Pointer, first: int, channel: int) -> None:
    gain = gain_from(a.gain, first, a.filters.groups * a.filters.filters - first)
    for column in range(TAPS):
        cells = target + column * lane_count(), a.packed.position_stride
        transform_1d(matrix, column_tap, ((taps, gain), column), store_row, cells)


@compiled
def column_tap(source: Any, row: int) -> Lanes:
    return load_tap(source[0], row, source[1])


@compiled
def store_row(target: Any, row: int, lanes: Lanes) -> None:
    store(target[0], row * target[1], lane_count(), lanes)


class QuantizeTapsArgs(NamedTuple):
    packing: PackArgs  # Of one vector of filters, into a task's scratch memory.
    quantized: PackedWeights
    factors: Pointer  # For each position that a block of taps yields, what it takes of each tap.
    taps: int
    blocks: int  # Of a vector: its rows of positions, or the one of plain weights.
    k: int


@compiled
def scale_of(a: QuantizeTapsArgs, floats: Pointer) -> Lanes:
    largest, least = abs_max(floats, a.k * a.taps), splat(1 / INT16_LIMIT)
    unit = 1 / largest
    for position in range(SIDE * SIDE // a.blocks):
        squares = splat(0)
        for channel in range(a.k):
            weight = splat(0)
            for tap in range(a.taps):
                weight += a.factors[position * a.taps + tap] * (vector_at(floats, channel * a.taps + tap) * unit)
            least, squares = maximum(least, absolute(weight) * (1 / INT16_LIMIT)), squares + weight * weight
        least = maximum(least, sqrt(squares) / COLUMN_NORM)
    return largest * least


@compiled
def pack_quantized_taps(a: QuantizeTapsArgs, vector: int, scratch: Pointer) -> None:
    """Each block ends with a vector of scales."""
    lanes = lane_count()
    pack_vector(a.packing, vector, scratch)
    for block in range(a.blocks):
        floats = scratch + block * a.k * a.taps * lanes
        target = a.quantized.data + (vector * a.quantized.panel_stride + block * a.quantized.position_stride)
        scale = scale_of(a, floats)
        store(target, ceil_div(a.k, 2) * a.taps * lanes, lanes, scale)
        factor = 1 / scale
        for channel in range(0, a.k, 2):
            for tap in range(a.taps):
                second = load(floats, ((channel + 1) * a.taps + tap) * lanes, lanes if channel + 1 < a.k else 0)
                first = vector_at(floats, channel * a.taps + tap)
                store_interleaved(target, (channel // 2 * a.taps + tap) * lanes, first * factor, second * factor)


def fused_filter_weights(problem: ConvProblem, plain: bool, format: GemmFormat, context: BuildContext) -> PackedWeights:
    filters, lanes, k = problem.filters, context.lanes, problem.filters.all_channels
    taps, blocks = (TAPS * TAPS, 1) if plain else (TAPS, SIDE)

    def layout(block: int) -> PackedWeights:
        panels = ceil_div(filters.all_filters, lanes)
        return PackedWeights(
            data=filters.data,
            width=lanes,
            panels=panels,
            channel_stride=taps * lanes,
            position_stride=lanes if plain else block,
            panel_stride=blocks * block,
        )

    move, matrix = (pack, None) if plain else (pack_rows, INTEGER_F4X3.filter_transform)
    floats = PackArgs(filters, layout(k * taps * lanes), move, matrix, problem.gain)

    def as_floats() -> tuple[PackedWeights, Step]:
        packed = floats.packed._replace(data=context.workspace.persistent(floats.packed.floats))
        return packed, packing_step(floats._replace(packed=packed), context)

    def as_quantized() -> tuple[PackedWeights, Step]:
        packed, rows = layout((ceil_div(k, 2) * taps + 1) * lanes), INTEGER_F4X3.filter_transform.array
        packed = packed._replace(data=context.workspace.persistent(packed.floats))
        a = QuantizeTapsArgs(
            packing=floats,
            quantized=packed,
            factors=context.constant(np.kron(rows, rows) if plain else rows),
            taps=Fixed(taps),
            blocks=blocks,
            k=k,
        )
        return packed, Step(pack_quantized_taps, a, packed.panels, vector_floats(floats, context))

    return packed_once(
        problem, ("fused filter", plain, format), as_quantized if format.quantized else as_floats, context
    )
