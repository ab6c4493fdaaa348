"""Winograd's F(4×4, 3×3) for small maps, whose time goes into fetching weights rather than multiplying them.

Transformed weights are four times as large as plain ones. Here they are stored transformed along one axis only, or for
the very smallest maps not at all, and the rest of the transform is done in registers for every few tiles.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from darknet_cli.backends.cpu.algorithms import Matrix
from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.expanding_inputs import lone_tile, reading_step
from darknet_cli.backends.cpu.expanding_weights import ALGORITHM, SIDE, TAPS, expanding_weights
from darknet_cli.backends.cpu.patches import tiles_of
from darknet_cli.backends.cpu.primitives import (
    ROW_HEADER,
    add_short_products,
    add_shorts_times,
    combine,
    fetch,
    from_integers,
    set_vector,
    stack_floats,
    vector_at,
)
from darknet_cli.backends.cpu.product import Packed, Product
from darknet_cli.backends.cpu.step import Step, parts
from darknet_cli.backends.cpu.winograd import TileWriter, tile_writer, write_tiles
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, load, splat, store
from darknet_cli.kernels.lang.launch import Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer

TILES = 4  # At a time: with a row of positions each, they take 24 of 32 registers.
VECTORS = 4  # Of filters in a task, which reuse each row of transformed inputs while it is in L2.


class Expanding(NamedTuple):
    inputs: Pointer
    stride: int  # From position to position. It is `Fixed`, so that one register addresses all 24 streams.
    packed: Packed
    from_filter: Matrix
    factors: Pointer | None  # The rows of `from_filter`, if the weights are plain.
    plain: int
    lines: int  # To fetch for each step of depth.
    writer: TileWriter
    depth: int
    tiles: int
    upper_tiles: int  # Those that need every row of positions.
    lone_every: int  # If not 0, the last of each so many tiles has a lone column.


@compiled
def tap_of(source: Any, column: int) -> Lanes:
    weights, factors, half = source
    return row_tap(factors, weights + column * lane_count(), half)


@compiled
def row_tap(factors: Pointer | None, weights: Pointer, half: bool) -> Lanes:
    lanes = lane_count()
    if factors is None:
        return load(weights, 0, lanes)
    total = splat(0 if half else -0.0)  # What leaves a sum unchanged, so that it costs no addition.
    for row in range(TAPS):
        tap = load(weights, row * TAPS * lanes, lanes)
        total = add_shorts_times(total, factors[row], tap) if half else total + factors[row] * tap
    return total


@compiled
def factors_of(factors: Pointer | None, row: int) -> Pointer | None:
    if factors is None:
        return None
    return factors + row * TAPS


@compiled
def accumulate(target: Any, position: int, weights: Lanes) -> None:
    totals, inputs, stride, lone_every, half = target
    for tile in range(TILES):
        if position >= TAPS and lone_every and (tile + 1) % lone_every == 0:
            continue
        slot, factor = position * TILES + tile, inputs[(tile * SIDE * SIDE + position) * stride]
        total = vector_at(totals, slot)
        set_vector(totals, slot, add_short_products(total, factor, weights) if half else total + factor * weights)


@compiled
def multiply_row(a: Expanding, row: int, first: int, weights: Pointer, upcoming: Any, sums: Pointer) -> None:
    """One row of positions, for `TILES` tiles and one vector of filters."""
    lanes, totals, factors = lane_count(), stack_floats(), factors_of(a.factors, row)
    half = a.from_filter.half
    inputs, (ahead, pace) = a.inputs + (first * SIDE + row) * SIDE * a.stride, upcoming
    values = inputs + ROW_HEADER * half
    for slot in range(SIDE * TILES):
        set_vector(totals, slot, splat(0))
    for step in range(a.depth if row < TAPS or first < a.upper_tiles else 0):
        for line in range(a.lines):
            fetch(ahead + (step * pace + line * lanes))
        source = weights + step * a.packed.channel_stride, factors, half
        combine(a.from_filter, tap_of, source, accumulate, (totals, values + step, a.stride, a.lone_every, half))
    sums = sums + (row * SIDE * a.writer.sum_stride + first * a.writer.width)
    for position in range(SIDE):
        for tile in range(TILES):
            place = position * a.writer.sum_stride + tile * a.writer.width
            store(sums, place, lanes, vector_at(totals, position * TILES + tile))
    # Apart from the last loop, which must stay small enough to be unrolled, or the totals would leave the registers.
    for position in range(SIDE if half else 0):
        for tile in range(TILES):
            place = position * a.writer.sum_stride + tile * a.writer.width
            scales = load(weights, a.depth * a.packed.channel_stride, lanes)
            total = from_integers(load(sums, place, lanes)) * scales
            store(sums, place, lanes, total * inputs[(tile * SIDE * SIDE + position) * a.stride])


@compiled
def next_weights(a: Expanding, vector: int, row: int, last: bool) -> tuple[Pointer, int]:
    """What to fetch during this turn, and how many floats of it for each step of depth."""
    packed = a.packed
    panel = packed.data + vector * packed.panel_stride
    if a.plain:
        return panel + (packed.panel_stride + row * packed.panel_stride // SIDE), packed.channel_stride // SIDE
    if not last:
        return panel + (packed.panel_stride + row * packed.position_stride), packed.channel_stride
    first = panel + -(vector % VECTORS) * packed.panel_stride
    following = first + (row + 1) * packed.position_stride if row + 1 < SIDE else panel + packed.panel_stride
    return following, packed.channel_stride


@compiled
def expanding(a: Expanding, task: int, sums: Pointer) -> None:
    packed, passes = a.packed, parts(a.tiles, TILES)
    vectors = min(VECTORS, packed.panels - task * VECTORS)
    for turn in range(SIDE * vectors):
        # Plain weights serve every row of positions, so a vector's rows come together. Otherwise a row's vectors do.
        row, vector = (turn % SIDE, turn // SIDE) if a.plain else (turn // vectors, turn % vectors)
        weights = packed.data + (task * VECTORS + vector) * packed.panel_stride
        weights = weights if a.plain else weights + row * packed.position_stride
        ahead, floats = next_weights(a, task * VECTORS + vector, row, vector + 1 == vectors)
        pace = parts(floats, passes if row < TAPS else max(parts(a.upper_tiles, TILES), 1))
        for number in range(passes):
            upcoming = ahead + number * pace * a.depth, pace
            multiply_row(a, row, number * TILES, weights, upcoming, sums + vector * lane_count())
    write_tiles(a.writer, 0, a.tiles, sums, task * a.writer.width)


def expanding_steps(product: Product, half: bool, context: Context) -> list[Step]:
    grid, tiles = product.patches.grid, tiles_of(product.patches, ALGORITHM).grid
    plain, room = tiles.pixels <= TILES, parts(tiles.pixels, TILES) * TILES
    packed, factors = expanding_weights(product, plain, half, context), ALGORITHM.from_filter.array
    if half:
        factors = factors.round().astype(np.int16).repeat(2).view(np.float32)
    inputs, reading = reading_step(product.patches, room, half, context)
    writer = tile_writer(product, ALGORITHM, VECTORS * context.lanes, room)
    upper = tiles.pixels - tiles.width * (lone_tile(grid.height) >= 0)
    a = Expanding(
        inputs.data,
        Fixed(inputs.position_stride),
        packed,
        replace(ALGORITHM.from_filter, half=half),
        context.constant(factors) if plain else None,
        Fixed(plain),
        Fixed(2 if upper <= 2 * TILES else 1),
        writer,
        parts(product.filters.all_channels, 2 if half else 1),
        tiles.pixels,
        upper,
        Fixed(tiles.width if lone_tile(grid.width) >= 0 and TILES % tiles.width == 0 else 0),
    )
    return [reading, Step(expanding, a, parts(packed.panels, VECTORS), SIDE * SIDE * writer.sum_stride)]
