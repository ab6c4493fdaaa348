"""Winograd's F(4×4, 3×3) with the filter transform fused into the GEMM, for small maps, which are memory-bound.

Transformed weights are four times as large as plain ones. Here they are stored transformed along one axis only, or for
the very smallest maps not at all, and the rest of the transform is done in registers for every few tiles.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from darknet_cli.backends.cpu.codegen.intrinsics import (
    ROW_HEADER,
    dot_add_int16,
    int32_to_float,
    multiply_add_int16,
    prefetch,
    set_vector,
    stack_floats,
    transform_1d,
    vector_at,
)
from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.costs import CYCLES_PER_FMA, Work, winograd_work
from darknet_cli.backends.cpu.conv.problem import ConvProblem
from darknet_cli.backends.cpu.conv.winograd.fused_filter_inputs import input_transform_step, single_output_tile
from darknet_cli.backends.cpu.conv.winograd.fused_filter_weights import INTEGER_F4X3, SIDE, TAPS, fused_filter_weights
from darknet_cli.backends.cpu.conv.winograd.input_transform import tiles_of
from darknet_cli.backends.cpu.conv.winograd.matrices import F4X3, TransformMatrix
from darknet_cli.backends.cpu.conv.winograd.output_transform import (
    OutputTransformArgs,
    output_transform_args,
    transform_outputs,
)
from darknet_cli.backends.cpu.gemm.formats import GemmFormat
from darknet_cli.backends.cpu.gemm.packed import PackedWeights
from darknet_cli.backends.cpu.gemm.tile import GemmTile
from darknet_cli.backends.cpu.runtime.memory import round_up
from darknet_cli.backends.cpu.runtime.step import Step
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, load, splat, store
from darknet_cli.kernels.lang.launch import Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer

TILES = 4  # Computed at a time: with a row of positions each, their accumulators take 24 of 32 registers.
VECTORS = 4  # Of filters in a task, which reuse each row of transformed inputs while it is in L2.
MAX_TILES = 32  # With more, a row of positions leaves L2.
# By whether the weights are plain: the time of a multiply-add with its share of the filter transform, and how many
# times smaller the weights are than fully transformed ones.
SLOWDOWN, COMPRESSION = {True: 1.7, False: 1.25}, {True: 4, False: 2}


class FusedFilterArgs(NamedTuple):
    inputs: Pointer
    stride: int  # From position to position. It is `Fixed`, so that one register addresses all 24 streams.
    packed: PackedWeights
    filter_transform: TransformMatrix
    factors: Pointer | None  # The rows of `filter_transform`, if the weights are plain.
    plain: int  # 1 if the weights are stored with no transform at all.
    lines: int  # Cache lines to prefetch for each step along k.
    output_args: OutputTransformArgs
    k: int
    tiles: int
    upper_tiles: int  # Those that need every row of positions.
    single_every: int  # If not 0, the last of each so many tiles has a single column of outputs.


@compiled
def tap_of(source: Any, column: int) -> Lanes:
    weights, factors, quantized = source
    return row_tap(factors, weights + column * lane_count(), quantized)


@compiled
def row_tap(factors: Pointer | None, weights: Pointer, quantized: bool) -> Lanes:
    lanes = lane_count()
    if factors is None:
        return load(weights, 0, lanes)
    total = splat(0 if quantized else -0.0)  # The additive identity, so LLVM drops the first addition.
    for row in range(TAPS):
        tap = load(weights, row * TAPS * lanes, lanes)
        total = multiply_add_int16(total, factors[row], tap) if quantized else total + factors[row] * tap
    return total


@compiled
def factors_of(factors: Pointer | None, row: int) -> Pointer | None:
    if factors is None:
        return None
    return factors + row * TAPS


@compiled
def accumulate(target: Any, position: int, weights: Lanes) -> None:
    totals, inputs, stride, single_every, quantized = target
    for tile in range(TILES):
        if position >= TAPS and single_every and (tile + 1) % single_every == 0:
            continue
        slot, factor = position * TILES + tile, inputs[(tile * SIDE * SIDE + position) * stride]
        total = vector_at(totals, slot)
        set_vector(totals, slot, dot_add_int16(total, factor, weights) if quantized else total + factor * weights)


@compiled
def multiply_row(a: FusedFilterArgs, row: int, first: int, weights: Pointer, upcoming: Any, sums: Pointer) -> None:
    """This method's micro-kernel: one row of positions, for `TILES` tiles and one vector of filters."""
    lanes, totals, factors = lane_count(), stack_floats(), factors_of(a.factors, row)
    quantized = a.filter_transform.format.quantized
    inputs, (ahead, prefetch_stride) = a.inputs + (first * SIDE + row) * SIDE * a.stride, upcoming
    values = inputs + ROW_HEADER * quantized
    for slot in range(SIDE * TILES):
        set_vector(totals, slot, splat(0))
    for step in range(a.k if row < TAPS or first < a.upper_tiles else 0):
        for line in range(a.lines):
            prefetch(ahead + (step * prefetch_stride + line * lanes))
        source = weights + step * a.packed.channel_stride, factors, quantized
        transform_1d(
            a.filter_transform, tap_of, source, accumulate, (totals, values + step, a.stride, a.single_every, quantized)
        )
    sums = sums + (row * SIDE * a.output_args.sum_stride + first * a.output_args.width)
    for position in range(SIDE):
        for tile in range(TILES):
            place = position * a.output_args.sum_stride + tile * a.output_args.width
            store(sums, place, lanes, vector_at(totals, position * TILES + tile))
    # Dequantize in a loop of its own: the one above must stay small enough to unroll, or the accumulators would spill.
    for position in range(SIDE if quantized else 0):
        for tile in range(TILES):
            place = position * a.output_args.sum_stride + tile * a.output_args.width
            scales = load(weights, a.k * a.packed.channel_stride, lanes)
            total = int32_to_float(load(sums, place, lanes)) * scales
            store(sums, place, lanes, total * inputs[(tile * SIDE * SIDE + position) * a.stride])


@compiled
def next_weights(a: FusedFilterArgs, vector: int, row: int, last: bool) -> tuple[Pointer, int]:
    """What to prefetch during this iteration, and how many floats of it for each step along k."""
    packed = a.packed
    panel = packed.data + vector * packed.panel_stride
    if a.plain:
        return panel + (packed.panel_stride + row * packed.panel_stride // SIDE), packed.channel_stride // SIDE
    if not last:
        return panel + (packed.panel_stride + row * packed.position_stride), packed.channel_stride
    first = panel + -(vector % VECTORS) * packed.panel_stride
    upcoming = first + (row + 1) * packed.position_stride if row + 1 < SIDE else panel + packed.panel_stride
    return upcoming, packed.channel_stride


@compiled
def fused_filter_conv(a: FusedFilterArgs, task: int, sums: Pointer) -> None:
    packed, passes = a.packed, ceil_div(a.tiles, TILES)
    vectors = min(VECTORS, packed.panels - task * VECTORS)
    for iteration in range(SIDE * vectors):
        # Plain weights serve every row of positions, so a vector's rows come together. Otherwise a row's vectors do.
        row, vector = (iteration % SIDE, iteration // SIDE) if a.plain else (iteration // vectors, iteration % vectors)
        weights = packed.data + (task * VECTORS + vector) * packed.panel_stride
        weights = weights if a.plain else weights + row * packed.position_stride
        ahead, floats = next_weights(a, task * VECTORS + vector, row, vector + 1 == vectors)
        prefetch_stride = ceil_div(floats, passes if row < TAPS else max(ceil_div(a.upper_tiles, TILES), 1))
        for number in range(passes):
            upcoming = ahead + number * prefetch_stride * a.k, prefetch_stride
            multiply_row(a, row, number * TILES, weights, upcoming, sums + vector * lane_count())
    transform_outputs(a.output_args, 0, a.tiles, sums, task * a.output_args.width)


@dataclass(frozen=True)
class FusedFilterConv:
    """The `ConvMethod` for a 3×3 window over a small map."""

    format: GemmFormat

    def supports(self, problem: ConvProblem, context: BuildContext) -> bool:
        return F4X3.suits(problem.patches) and problem.filters.fit(self.format)

    def cost(self, problem: ConvProblem, context: BuildContext) -> float:
        grid, filters = problem.patches.grid, problem.filters
        work = winograd_work(problem.patches, filters, F4X3, GemmTile(TILES, 1, context.lanes, self.format))
        tiles = tiles_of(problem.patches, F4X3).grid.pixels
        if tiles > MAX_TILES:
            return math.inf
        plain = tiles <= TILES
        vectors = round_up(ceil_div(filters.all_filters, context.lanes), VECTORS * context.threads)
        # Along a side of 4n + 1, the last tile skips half of its positions.
        computed = math.prod(1 - 2 / (side + 3) for side in (grid.height, grid.width) if single_output_tile(side) >= 0)
        words = filters.all_channels / self.format.per_word
        fmas = F4X3.positions * round_up(tiles, TILES) * computed * words * vectors
        return Work(
            moving=work.moving,
            multiplying=fmas * CYCLES_PER_FMA * SLOWDOWN[plain],
            weights=work.weights / COMPRESSION[plain],
        ).cycles(context)

    def steps(self, problem: ConvProblem, context: BuildContext) -> list[Step]:
        grid, tiles = problem.patches.grid, tiles_of(problem.patches, INTEGER_F4X3).grid
        plain, padded_tiles = tiles.pixels <= TILES, round_up(tiles.pixels, TILES)
        packed = fused_filter_weights(problem, plain, self.format, context)
        factors = INTEGER_F4X3.filter_transform.array
        if self.format.quantized:  # Each factor twice in a word, for the two channels of a step.
            factors = factors.round().astype(np.int16).repeat(2).view(np.float32)
        inputs, transform_step = input_transform_step(problem.patches, padded_tiles, self.format, context)
        output_args = output_transform_args(problem, INTEGER_F4X3, VECTORS * context.lanes, padded_tiles)
        upper = tiles.pixels - tiles.width * (single_output_tile(grid.height) >= 0)
        a = FusedFilterArgs(
            inputs=inputs.data,
            stride=Fixed(inputs.position_stride),
            packed=packed,
            filter_transform=replace(INTEGER_F4X3.filter_transform, format=self.format),
            factors=context.constant(factors) if plain else None,
            plain=Fixed(plain),
            lines=Fixed(2 if upper <= 2 * TILES else 1),
            output_args=output_args,
            k=ceil_div(problem.filters.all_channels, self.format.per_word),
            tiles=tiles.pixels,
            upper_tiles=upper,
            single_every=Fixed(tiles.width if single_output_tile(grid.width) >= 0 and TILES % tiles.width == 0 else 0),
        )
        return [
            transform_step,
            Step(fused_filter_conv, a, ceil_div(packed.panels, VECTORS), SIDE * SIDE * output_args.sum_stride),
        ]
