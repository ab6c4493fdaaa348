"""Convolution and its weight gradient in float32, for any card, stored type and alignment.

A block brings a slab of each operand into shared memory, and each thread sums four rows by eight filters.
"""

from typing import Any, NamedTuple

from darknet_cli.backends.cuda.kernels.patches import find_piece, find_row_piece
from darknet_cli.backends.cuda.kernels.products import Product, Work, emit_run, find_work
from darknet_cli.backends.cuda.kernels.threads import (
    LANES,
    narrow,
    shared_floats,
    synchronize,
    thread_index,
)
from darknet_cli.kernels.lang.lanes import Lanes, load, splat, store
from darknet_cli.kernels.lang.launch import Fixed, compiled

STEP = 32
THREAD_ROWS = 4
GAP = 4  # Floats between the slab's lines, against bank conflicts.


class Tile(NamedTuple):
    rows: Fixed
    columns: Fixed
    threads: Fixed
    transposed: Fixed

    @property
    def shared_bytes(self) -> int:
        return 4 * (STEP * self.columns + (STEP + GAP) * (self.rows + GAP))


@compiled
def _fetch(a: Product, work: Work, start: int) -> None:
    """The matrix's slab comes first. That of the patches has a line for each pixel."""
    tile, shared, thread = a.tile, shared_floats(), thread_index()
    per_line = tile.columns // LANES
    for turn in range(STEP * per_line // tile.threads):
        line, item = narrow((thread + turn * tile.threads) // per_line), (thread & per_line - 1) * LANES
        column = narrow(work.group * a.columns + work.column + item)
        index, count = find_row_piece(a.matrix, narrow(start + line), column, LANES)
        store(shared, line * tile.columns + item, LANES, load(a.matrix.data, index, count))
    width = tile.rows if tile.transposed else STEP
    pixel, depth = (start, work.row) if tile.transposed else (work.row, start)
    per_line = width // LANES
    for turn in range(STEP * tile.rows // LANES // tile.threads):
        line, item = narrow((thread + turn * tile.threads) // per_line), (thread & per_line - 1) * LANES
        index, count = find_piece(a.patches, work.group, narrow(pixel + line), narrow(depth + item), LANES)
        store(shared, STEP * tile.columns + line * (width + GAP) + item, LANES, load(a.patches.x.data, index, count))


@compiled
def _place_in_tile(tile: Tile) -> tuple[int, int, int]:
    """This thread's first row, the step to its next, and its first column.

    Neighbours share their columns, which are then broadcast, and read their rows from different banks.
    """
    down = tile.rows // THREAD_ROWS
    place, column = thread_index() & down - 1, narrow(thread_index() // down * LANES)
    return (place * THREAD_ROWS, 1, column) if tile.transposed else (place, down, column)


@compiled
def _accumulate(a: Product, work: Work) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    tile, shared = a.tile, shared_floats()
    row, gap, column = _place_in_tile(tile)
    row_stride, depth_stride = (1, tile.rows + GAP) if tile.transposed else (STEP + GAP, 1)
    first = second = third = fourth = splat(0)
    for step in range(work.steps):
        _fetch(a, work, narrow((work.first_step + step) * STEP))
        synchronize()
        for quad in range(STEP // 4):  # In fours, so that a row's reads join into one of 16 bytes.
            left = shared + narrow(STEP * tile.columns + row * row_stride + 4 * quad * depth_stride & -4)
            for depth in range(4):
                run = load(shared, narrow(column + (4 * quad + depth) * tile.columns), LANES)
                first = first + run * left[depth * depth_stride]
                second = second + run * left[depth * depth_stride + gap * row_stride]
                third = third + run * left[depth * depth_stride + 2 * gap * row_stride]
                fourth = fourth + run * left[depth * depth_stride + 3 * gap * row_stride]
        synchronize()
    return first, second, third, fourth


@compiled
def convolve(a: Product) -> None:
    work = find_work(a)
    sums = _accumulate(a, work)
    row, gap, column = _place_in_tile(a.tile)
    for line in range(THREAD_ROWS):
        emit_run(a, work, narrow(work.row + row + line * gap), narrow(work.column + column), sums[line])


@compiled
def correlate(a: Any) -> None:
    """One split's part of the weight gradient. The parts have room for whole tiles, with a line for each depth."""
    work, parts = find_work(a), a.result
    sums = _accumulate(a, work)
    row, gap, column = _place_in_tile(a.tile)
    start = work.split * parts.split_stride + work.group * a.filters.total + work.column + column
    for line in range(THREAD_ROWS):
        index = start + (work.row + row + line * gap) * parts.depth_stride
        store(parts.data, index, a.filters.total - work.column - column, sums[line])
