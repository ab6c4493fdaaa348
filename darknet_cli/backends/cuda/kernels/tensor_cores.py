"""Convolution and its weight gradient as implicit GEMM on tensor cores.

Each step multiplies 64 items along the summed axis. Asynchronous copies run some steps ahead, into a ring of stages in
shared memory. A stage is made of panels with rows of 128 bytes, in which 16-byte pieces are swizzled against bank
conflicts. The forward pass sums along those rows. The weight gradient sums over pixels, so it reads panels transposed.
"""

from typing import Any, NamedTuple

from darknet_cli.backends.cuda.kernels.matrix_instructions import (
    Form,
    await_copies,
    await_products,
    begin_products,
    commit_copies,
    commit_products,
    copy_async,
    load_matrices,
    multiply_fragments,
    multiply_panels,
    publish_copies,
    shared_address,
)
from darknet_cli.backends.cuda.kernels.patches import find_piece, find_row_piece
from darknet_cli.backends.cuda.kernels.products import Product, Work, emit_run, find_work
from darknet_cli.backends.cuda.kernels.threads import (
    LANES,
    WARP,
    narrow,
    registers,
    shared_floats,
    store_pair,
    synchronize,
    thread_index,
)
from darknet_cli.kernels.lang.lanes import Lanes, load, store
from darknet_cli.kernels.lang.launch import Body, Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer

STEP = 64
ROW_BYTES = 2 * STEP
PANEL_BYTES = STEP * ROW_BYTES


class Tile(NamedTuple):
    """A block's share of the result. Warps take turns at strips of 16 rows, and split the columns."""

    rows: Fixed
    columns: Fixed
    threads: Fixed
    warps_down: Fixed
    strips: Fixed  # For each warp.
    warp_columns: Fixed
    sums: Fixed  # For each thread.
    pitch: Fixed  # Of the staged sums, in floats.
    stages: Fixed
    stage_bytes: Fixed
    pending_copies: Fixed  # The steps whose copies may still be under way when a multiplication starts.
    pending_products: Fixed  # The steps whose products may still be under way when the next one starts.
    piece: Fixed  # The items of x in one copy: 8, or 4 for images.
    transposed: Fixed
    warp_groups: Fixed
    form: Form
    fetch: Body
    start: Body  # Of a step's multiplication: what comes before the next copies are asked for, and what comes after.
    finish: Body
    drain: Body


@compiled
def _swizzled(panel: int, row: int, item: int) -> int:
    return narrow(panel + row * ROW_BYTES + (2 * item ^ (row & 7) << 4))


@compiled
def _copy_patches(a: Product, group: int, panel: int, rows: int, pixel: int, depth: int) -> None:
    piece, thread = a.tile.piece, thread_index()
    per_row = STEP // piece
    item = (thread & per_row - 1) * piece
    for turn in range(rows * per_row // a.tile.threads):
        row = narrow(thread // per_row + turn * (a.tile.threads // per_row))
        index, count = find_piece(a.patches, group, narrow(pixel + row), narrow(depth + item), piece)
        copy_async(_swizzled(panel, row, item), a.patches.x.data, index, count, piece)


@compiled
def _copy_matrix(a: Product, panel: int, rows: int, width: int, first_row: int, first_column: int) -> None:
    """Whole pieces: what lies beyond the last column reaches only sums that are never written."""
    thread, per_row = thread_index(), width // LANES
    item = (thread & per_row - 1) * LANES
    for turn in range((rows * per_row + a.tile.threads - 1) // a.tile.threads):
        row = narrow(thread // per_row + turn * (a.tile.threads // per_row))
        if rows * per_row >= a.tile.threads or row < rows:
            index, count = find_row_piece(a.matrix, narrow(first_row + row), narrow(first_column + item), LANES)
            copy_async(_swizzled(panel, row, item), a.matrix.data, index, LANES if count > 0 else 0, LANES)


@compiled
def fetch_forward(a: Product, work: Work, stage: int, start: int) -> None:
    tile = a.tile
    _copy_patches(a, work.group, stage, tile.rows, work.row, start)
    first_filter = narrow(work.group * a.columns + work.column)
    _copy_matrix(a, narrow(stage + tile.rows * ROW_BYTES), tile.columns, STEP, first_filter, start)


@compiled
def fetch_transposed(a: Product, work: Work, stage: int, start: int) -> None:
    tile = a.tile
    for panel in range(tile.rows // STEP):
        _copy_patches(a, work.group, narrow(stage + panel * PANEL_BYTES), STEP, start, narrow(work.row + panel * STEP))
    for panel in range((tile.columns + STEP - 1) // STEP):
        target = narrow(stage + tile.rows * ROW_BYTES + panel * PANEL_BYTES)
        first_filter = narrow(work.group * a.columns + work.column + panel * STEP)
        _copy_matrix(a, target, STEP, min(tile.columns, STEP), start, first_filter)


@compiled
def _place_in_tile(tile: Tile) -> tuple[int, int]:
    """The first row and column of this warp's sums."""
    warp = thread_index() // WARP
    return narrow((warp & tile.warps_down - 1) * 16), narrow(warp // tile.warps_down * tile.warp_columns)


@compiled
def _load_fragment(tile: Tile, target: Pointer, index: int, panels: int, outer: int, depth: int) -> None:
    """This lane's row of the 8 × 8 matrix that starts at the given row (or column) of the tile and depth."""
    line = thread_index() & 7
    if tile.transposed:
        address = _swizzled(narrow(panels + (outer >> 6) * PANEL_BYTES), narrow(depth + line), outer & STEP - 1)
    else:
        address = _swizzled(panels, narrow(outer + line), depth)
    load_matrices(target, index, address, tile.transposed)


@compiled
def multiply_by_warps(tile: Tile, sums: Pointer, stage: int, like: Pointer) -> None:
    """mma.sync, for Ampere and everything later."""
    row, column = _place_in_tile(tile)
    odd, upper = thread_index() & 8, thread_index() >> 1 & 8
    left, right = registers(), registers()
    for quarter in range(STEP // 16):
        for strip in range(tile.strips):
            outer = narrow(row + strip * tile.warps_down * 16 + odd)
            _load_fragment(tile, left, 4 * strip, stage, outer, quarter * 16 + upper)
        for pair in range(tile.warp_columns // 16):
            outer = narrow(column + pair * 16 + upper)
            _load_fragment(tile, right, 0, narrow(stage + tile.rows * ROW_BYTES), outer, quarter * 16 + odd)
            for strip in range(tile.strips):
                index = strip * tile.warp_columns // 2 + pair * 8
                multiply_fragments(sums, index, left, 4 * strip, right, 0, like)
                multiply_fragments(sums, index + 4, left, 4 * strip, right, 2, like)


@compiled
def _describe(panel: int) -> int:
    """How wgmma finds an operand: its address, the strides of panels and of eight rows, and the kind of swizzle."""
    return shared_address(panel) >> 4 & 0x3FFF | PANEL_BYTES >> 4 << 16 | 8 * ROW_BYTES >> 4 << 32 | 1 << 62


@compiled
def start_warp_groups(tile: Tile, sums: Pointer, stage: int, like: Pointer) -> None:
    """wgmma, for Hopper alone. Four warps multiply 64 rows straight from shared memory, in the background."""
    left = _describe(narrow(stage + thread_index() // (4 * WARP) * PANEL_BYTES))
    right = _describe(narrow(stage + tile.rows * ROW_BYTES))
    begin_products()
    for quarter in range(STEP // 16):
        along = quarter * (16 * ROW_BYTES if tile.transposed else 32) >> 4
        for strip in range(tile.strips):
            rows = left + along + (strip * tile.warps_down * 16 * ROW_BYTES >> 4)
            multiply_panels(sums, strip * tile.columns // 2, rows, right + along, tile.form, like)
    commit_products()


@compiled
def finish_warp_groups(tile: Tile, sums: Pointer, stage: int, like: Pointer) -> None:
    await_products(tile.pending_products)


@compiled
def drain_warp_groups(tile: Tile, sums: Pointer, stage: int, like: Pointer) -> None:
    await_products(0)


@compiled
def idle(tile: Tile, sums: Pointer, stage: int, like: Pointer) -> None:
    return


@compiled
def _accumulate(a: Product, work: Work, sums: Pointer) -> None:
    tile, like = a.tile, a.patches.x.data
    ahead, ring_bytes = tile.pending_copies + 1, tile.stages * tile.stage_bytes
    for early in range(ahead):
        if early < work.steps:
            tile.fetch(a, work, narrow(early * tile.stage_bytes), narrow((work.first_step + early) * STEP))
        commit_copies()
    step, full, free = narrow(0), narrow(0), narrow(ahead * tile.stage_bytes)
    while step < work.steps:
        await_copies(tile.pending_copies)
        if tile.warp_groups:
            publish_copies()
        synchronize()  # Everyone's copies for this step have landed, and nobody still reads the stage to be refilled.
        tile.start(tile, sums, full, like)
        if narrow(step + ahead) < work.steps:
            tile.fetch(a, work, free, narrow((work.first_step + step + ahead) * STEP))
        commit_copies()
        tile.finish(tile, sums, full, like)
        step, full, free = narrow(step + 1), narrow(full + tile.stage_bytes), narrow(free + tile.stage_bytes)
        full, free = narrow(0) if full == ring_bytes else full, narrow(0) if free == ring_bytes else free
    tile.drain(tile, sums, full, like)


@compiled
def _stage(tile: Tile, sums: Pointer) -> None:
    """Lay the sums out in shared memory, so that each thread can then write a run of eight that are adjacent."""
    (row, column), lane = _place_in_tile(tile), thread_index() & WARP - 1
    row, column = narrow(row + (lane >> 2)), narrow(column + (lane & 3) * 2)
    staged = shared_floats() + narrow(column * tile.pitch + row if tile.transposed else row * tile.pitch + column)
    synchronize()
    for strip in range(tile.strips):
        for pair in range(tile.warp_columns // 4):
            down, across = strip * tile.warps_down * 16 + (pair & 1) * 8, (pair >> 1) * 8
            number = strip * tile.warp_columns // 2 + 2 * pair
            if tile.transposed:
                staged[across * tile.pitch + down] = sums[number]
                staged[(across + 1) * tile.pitch + down] = sums[number + 1]
            else:
                store_pair(staged, down * tile.pitch + across, sums[number], sums[number + 1])
    synchronize()


@compiled
def _staged_run(tile: Tile, turn: int) -> tuple[int, int, Lanes]:
    """The line, the place in it, and the sums."""
    per_line = (tile.rows if tile.transposed else tile.columns) // LANES
    line = narrow(thread_index() // per_line + turn * (tile.threads // per_line))
    place = narrow((thread_index() & per_line - 1) * LANES)
    return line, place, load(shared_floats(), narrow(line * tile.pitch + place), LANES)


@compiled
def convolve(a: Product) -> None:
    work, sums = find_work(a), registers()
    _accumulate(a, work, sums)
    _stage(a.tile, sums)
    for turn in range(a.tile.sums // LANES):
        row, column, run = _staged_run(a.tile, turn)
        emit_run(a, work, narrow(work.row + row), narrow(work.column + column), run)


@compiled
def correlate(a: Any) -> None:
    """One split's part of the weight gradient. The parts have room for whole tiles, with a line for each filter."""
    work, sums, parts = find_work(a), registers(), a.result
    _accumulate(a, work, sums)
    _stage(a.tile, sums)
    for turn in range(a.tile.sums // LANES):
        column, row, run = _staged_run(a.tile, turn)
        if narrow(work.column + column) < a.filters.total:
            number = work.group * a.filters.total + work.column + column
            index = work.split * parts.split_stride + number * parts.filter_stride + work.row + row
            store(parts.data, narrow(index & -LANES), LANES, run)
