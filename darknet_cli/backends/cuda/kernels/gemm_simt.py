"""Implicit GEMM on CUDA cores (SIMT), in float32, for any GPU, stored type and alignment.

A block loads a tile of each operand into shared memory, and each thread accumulates four rows by eight filters.
"""

from typing import Any, NamedTuple

from darknet_cli.backends.cuda.kernels.gemm import BlockWork, GemmArgs, block_work, store_output
from darknet_cli.backends.cuda.kernels.im2col import im2col_index, matrix_index
from darknet_cli.backends.cuda.kernels.threads import LANES, i32, shared_floats, sync_threads, thread_index
from darknet_cli.kernels.lang.lanes import Lanes, load, splat, store
from darknet_cli.kernels.lang.launch import Fixed, compiled

TILE_K = 32
THREAD_ROWS = 4
BANK_PADDING = 4  # Floats between a tile's lines in shared memory, against bank conflicts.


class SimtTile(NamedTuple):
    rows: Fixed
    columns: Fixed
    threads: Fixed
    transposed: Fixed  # The weight gradient reads im2col transposed.

    @property
    def shared_bytes(self) -> int:
        return 4 * (TILE_K * self.columns + (TILE_K + BANK_PADDING) * (self.rows + BANK_PADDING))


@compiled
def _load_tiles(a: GemmArgs, work: BlockWork, start: int) -> None:
    """The B matrix's tile comes first in shared memory. The im2col tile follows, with a line for each pixel."""
    tile, shared, thread = a.tile, shared_floats(), thread_index()
    per_line = tile.columns // LANES
    for part in range(TILE_K * per_line // tile.threads):
        line, item = i32((thread + part * tile.threads) // per_line), (thread & per_line - 1) * LANES
        column = i32(work.group * a.columns + work.column + item)
        index, count = matrix_index(a.matrix, i32(start + line), column, LANES)
        store(shared, line * tile.columns + item, LANES, load(a.matrix.data, index, count))
    width = tile.rows if tile.transposed else TILE_K
    pixel, k = (start, work.row) if tile.transposed else (work.row, start)
    per_line = width // LANES
    for part in range(TILE_K * tile.rows // LANES // tile.threads):
        line, item = i32((thread + part * tile.threads) // per_line), (thread & per_line - 1) * LANES
        index, count = im2col_index(a.im2col, work.group, i32(pixel + line), i32(k + item), LANES)
        target = TILE_K * tile.columns + line * (width + BANK_PADDING) + item
        store(shared, target, LANES, load(a.im2col.x.data, index, count))


@compiled
def _place_in_tile(tile: SimtTile) -> tuple[int, int, int]:
    """This thread's first row, the step to its next, and its first column.

    Neighbours share their columns, which are then broadcast, and read their rows from different banks.
    """
    threads_m = tile.rows // THREAD_ROWS
    place, column = thread_index() & threads_m - 1, i32(thread_index() // threads_m * LANES)
    return (place * THREAD_ROWS, 1, column) if tile.transposed else (place, threads_m, column)


@compiled
def _main_loop(a: GemmArgs, work: BlockWork) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    tile, shared = a.tile, shared_floats()
    row, row_step, column = _place_in_tile(tile)
    row_stride, k_stride = (1, tile.rows + BANK_PADDING) if tile.transposed else (TILE_K + BANK_PADDING, 1)
    first = second = third = fourth = splat(0)
    for step in range(work.steps):
        _load_tiles(a, work, i32((work.first_step + step) * TILE_K))
        sync_threads()
        for quad in range(TILE_K // 4):  # In fours, so that a row's reads join into one of 16 bytes.
            a_values = shared + i32(TILE_K * tile.columns + row * row_stride + 4 * quad * k_stride & -4)
            for k in range(4):
                b_values = load(shared, i32(column + (4 * quad + k) * tile.columns), LANES)
                first = first + b_values * a_values[k * k_stride]
                second = second + b_values * a_values[k * k_stride + row_step * row_stride]
                third = third + b_values * a_values[k * k_stride + 2 * row_step * row_stride]
                fourth = fourth + b_values * a_values[k * k_stride + 3 * row_step * row_stride]
        sync_threads()
    return first, second, third, fourth


@compiled
def simt_gemm(a: GemmArgs) -> None:
    work = block_work(a)
    acc = _main_loop(a, work)
    row, row_step, column = _place_in_tile(a.tile)
    for line in range(THREAD_ROWS):
        store_output(a, work, i32(work.row + row + line * row_step), i32(work.column + column), acc[line])


@compiled
def simt_weight_gradient(a: Any) -> None:
    """One split's partial weight gradient. The partials have room for whole tiles, with a line for each row."""
    work, partials = block_work(a), a.result
    acc = _main_loop(a, work)
    row, row_step, column = _place_in_tile(a.tile)
    start = work.split * partials.split_stride + work.group * a.filters.total + work.column + column
    for line in range(THREAD_ROWS):
        index = start + (work.row + row + line * row_step) * partials.k_stride
        store(partials.data, index, a.filters.total - work.column - column, acc[line])
