"""Implicit GEMM on tensor cores (MMA), with a multistage cp.async pipeline, for a convolution and its weight gradient.

Each step of the main loop multiplies 64 items along k. Copies run some steps ahead, into a ring of stages in shared
memory. A stage is made of panels with rows of 128 bytes, in which 16-byte chunks are XOR-swizzled against bank
conflicts. The forward pass sums along those rows. The weight gradient sums over pixels, so it reads panels transposed.

Turing has no cp.async. It has one stage, and prefetches the next step's operands into registers.
"""

from typing import Any, NamedTuple

from darknet_cli.backends.cuda.kernels.gemm import BlockWork, GemmArgs, block_work, store_output
from darknet_cli.backends.cuda.kernels.im2col import im2col_index, matrix_index
from darknet_cli.backends.cuda.kernels.mma import (
    WgmmaShape,
    cp_async,
    cp_async_commit,
    cp_async_wait,
    fence_proxy_async,
    ldmatrix,
    load_global,
    mma_sync,
    mma_sync_k8,
    shared_address,
    store_shared,
    wgmma,
    wgmma_commit,
    wgmma_fence,
    wgmma_wait,
)
from darknet_cli.backends.cuda.kernels.threads import (
    LANES,
    WARP,
    i32,
    registers,
    shared_floats,
    store_pair,
    sync_threads,
    thread_index,
)
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Lanes, load, store
from darknet_cli.kernels.lang.launch import Body, Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer

TILE_K = 64
ROW_BYTES = 2 * TILE_K
PANEL_BYTES = TILE_K * ROW_BYTES
ASYNC, TO_REGISTERS, TO_SHARED = range(3)  # A whole copy, or one of its two halves on Turing.


class MmaTile(NamedTuple):
    """A block's tile of the result. The warps share out its fragments of 16 rows, and its columns."""

    rows: Fixed
    columns: Fixed
    threads: Fixed
    warps_m: Fixed
    fragments_m: Fixed  # For each warp.
    warp_columns: Fixed
    accumulators: Fixed  # For each thread.
    pitch: Fixed  # Of the staged accumulators, in floats.
    stages: Fixed
    stage_bytes: Fixed
    pending_copies: Fixed  # The steps whose copies may still be under way when an MMA starts.
    pending_mmas: Fixed  # The steps whose MMAs may still be under way when the next one starts.
    copy_width: Fixed  # The items of x in one copy: 8, or 4 for images.
    transposed: Fixed
    uses_wgmma: Fixed
    wgmma_shape: WgmmaShape
    main_loop: Body
    mma: Body  # For 16 items along k.
    load_stage: Body
    start: Body  # A step's MMA work before the next stage's copies are issued,
    finish: Body  # and after.
    drain: Body  # After the last step.


@compiled
def _swizzled(panel: int, row: int, item: int) -> int:
    """The 128-byte swizzle: a chunk's place in its row is XORed with the row's low three bits."""
    return i32(panel + row * ROW_BYTES + (2 * item ^ (row & 7) << 4))


class Copying(NamedTuple):
    kind: int
    held: Pointer  # The thread's share of a stage, in registers.


@compiled
def _copy(how: Copying, slot: int, address: int, source: Pointer, index: int, count: int, width: int) -> None:
    if how.kind == ASYNC:
        cp_async(address, source, index, count, width)
    elif how.kind == TO_REGISTERS:
        load_global(how.held, slot, source, index, count, width)
    else:
        store_shared(address, how.held, slot, count, width)


@compiled
def _slot(tile: MmaTile, panel: int, part: int, width: int) -> int:
    """The first register that holds a copy."""
    return panel // (4 * tile.threads) + part * width // 2


@compiled
def _copy_im2col(a: GemmArgs, how: Copying, group: int, panel: int, rows: int, pixel: int, k: int) -> None:
    copy_width, thread = a.tile.copy_width, thread_index()
    per_row = TILE_K // copy_width
    item = (thread & per_row - 1) * copy_width
    for part in range(rows * per_row // a.tile.threads):
        row = i32(thread // per_row + part * (a.tile.threads // per_row))
        index, count = im2col_index(a.im2col, group, i32(pixel + row), i32(k + item), copy_width)
        if how.kind == TO_SHARED and not a.im2col.taps.has_padding:
            count = i32(copy_width)  # The registers hold zeros already, wherever the image ends.
        slot = _slot(a.tile, panel, part, copy_width)
        _copy(how, slot, _swizzled(panel, row, item), a.im2col.x.data, index, count, copy_width)


@compiled
def _copy_matrix(
    a: GemmArgs, how: Copying, panel: int, rows: int, width: int, first_row: int, first_column: int
) -> None:
    """Whole chunks: what lies beyond the last column reaches only accumulators that are never stored."""
    thread, per_row = thread_index(), width // LANES
    item = (thread & per_row - 1) * LANES
    for part in range(ceil_div(rows * per_row, a.tile.threads)):
        row = i32(thread // per_row + part * (a.tile.threads // per_row))
        if rows * per_row >= a.tile.threads or row < rows:
            index, count = matrix_index(a.matrix, i32(first_row + row), i32(first_column + item), LANES)
            count = LANES if count > 0 or how.kind == TO_SHARED else 0
            slot = _slot(a.tile, panel, part, LANES)
            _copy(how, slot, _swizzled(panel, row, item), a.matrix.data, index, count, LANES)


@compiled
def load_forward(a: GemmArgs, how: Copying, work: BlockWork, stage: int, start: int) -> None:
    tile = a.tile
    _copy_im2col(a, how, work.group, stage, tile.rows, work.row, start)
    first_filter = i32(work.group * a.columns + work.column)
    _copy_matrix(a, how, i32(stage + tile.rows * ROW_BYTES), tile.columns, TILE_K, first_filter, start)


@compiled
def load_weight_gradient(a: GemmArgs, how: Copying, work: BlockWork, stage: int, start: int) -> None:
    tile = a.tile
    for panel in range(tile.rows // TILE_K):
        _copy_im2col(
            a, how, work.group, i32(stage + panel * PANEL_BYTES), TILE_K, start, i32(work.row + panel * TILE_K)
        )
    for panel in range(ceil_div(tile.columns, TILE_K)):
        target = i32(stage + tile.rows * ROW_BYTES + panel * PANEL_BYTES)
        first_filter = i32(work.group * a.columns + work.column + panel * TILE_K)
        _copy_matrix(a, how, target, TILE_K, min(tile.columns, TILE_K), start, first_filter)


@compiled
def _place_in_tile(tile: MmaTile) -> tuple[int, int]:
    """The first row and column of this warp's accumulators."""
    warp = thread_index() // WARP
    return i32((warp & tile.warps_m - 1) * 16), i32(warp // tile.warps_m * tile.warp_columns)


@compiled
def _load_fragment(tile: MmaTile, target: Pointer, index: int, panels: int, outer: int, k: int) -> None:
    """This lane's row of the 8 × 8 matrix that starts at the given row (or column) of the tile, and at k."""
    line = thread_index() & 7
    if tile.transposed:
        address = _swizzled(i32(panels + (outer >> 6) * PANEL_BYTES), i32(k + line), outer & TILE_K - 1)
    else:
        address = _swizzled(panels, i32(outer + line), k)
    ldmatrix(target, index, address, tile.transposed)


@compiled
def one_mma(acc: Pointer, index: int, a: Pointer, i: int, b: Pointer, j: int, like: Pointer) -> None:
    mma_sync(acc, index, a, i, b, j, like)


@compiled
def two_mmas(acc: Pointer, index: int, a: Pointer, i: int, b: Pointer, j: int, like: Pointer) -> None:
    mma_sync_k8(acc, index, a, i, b, j, like)
    mma_sync_k8(acc, index, a, i + 2, b, j + 1, like)


@compiled
def issue_mma_sync(tile: MmaTile, acc: Pointer, stage: int, like: Pointer) -> None:
    """mma.sync, for Turing and everything later."""
    row, column = _place_in_tile(tile)
    odd, upper = thread_index() & 8, thread_index() >> 1 & 8
    a_operand, b_operand = registers(), registers()
    for k16 in range(TILE_K // 16):
        for fragment in range(tile.fragments_m):
            outer = i32(row + fragment * tile.warps_m * 16 + odd)
            _load_fragment(tile, a_operand, 4 * fragment, stage, outer, k16 * 16 + upper)
        for pair in range(tile.warp_columns // 16):
            outer = i32(column + pair * 16 + upper)
            _load_fragment(tile, b_operand, 0, i32(stage + tile.rows * ROW_BYTES), outer, k16 * 16 + odd)
            for fragment in range(tile.fragments_m):
                index = fragment * tile.warp_columns // 2 + pair * 8
                tile.mma(acc, index, a_operand, 4 * fragment, b_operand, 0, like)
                tile.mma(acc, index + 4, a_operand, 4 * fragment, b_operand, 2, like)


@compiled
def _matrix_descriptor(panel: int) -> int:
    """wgmma's operand descriptor: the address, the strides of panels and of eight rows, and the swizzle mode."""
    return shared_address(panel) >> 4 & 0x3FFF | PANEL_BYTES >> 4 << 16 | 8 * ROW_BYTES >> 4 << 32 | 1 << 62


@compiled
def issue_wgmma(tile: MmaTile, acc: Pointer, stage: int, like: Pointer) -> None:
    """wgmma, for Hopper alone. A warpgroup of four multiplies 64 rows straight from shared memory, asynchronously."""
    a_operand = _matrix_descriptor(i32(stage + thread_index() // (4 * WARP) * PANEL_BYTES))
    b_operand = _matrix_descriptor(i32(stage + tile.rows * ROW_BYTES))
    wgmma_fence()
    for k16 in range(TILE_K // 16):
        along = k16 * (16 * ROW_BYTES if tile.transposed else 32) >> 4
        for fragment in range(tile.fragments_m):
            rows = a_operand + along + (fragment * tile.warps_m * 16 * ROW_BYTES >> 4)
            wgmma(acc, fragment * tile.columns // 2, rows, b_operand + along, tile.wgmma_shape, like)
    wgmma_commit()


@compiled
def wait_wgmma(tile: MmaTile, acc: Pointer, stage: int, like: Pointer) -> None:
    wgmma_wait(tile.pending_mmas)


@compiled
def drain_wgmma(tile: MmaTile, acc: Pointer, stage: int, like: Pointer) -> None:
    wgmma_wait(0)


@compiled
def no_op(tile: MmaTile, acc: Pointer, stage: int, like: Pointer) -> None:
    return


@compiled
def prefetching_loop(a: GemmArgs, work: BlockWork, acc: Pointer) -> None:
    """A step's loads from global memory are under way while the previous step multiplies."""
    tile, held = a.tile, registers()
    start, end = i32(work.first_step * TILE_K), i32((work.first_step + work.steps) * TILE_K)
    tile.load_stage(a, Copying(TO_REGISTERS, held), work, i32(0), start)
    while start < end:
        sync_threads()  # Nobody still reads the stage.
        tile.load_stage(a, Copying(TO_SHARED, held), work, i32(0), start)
        sync_threads()
        start = i32(start + TILE_K)
        if start < end:
            tile.load_stage(a, Copying(TO_REGISTERS, held), work, i32(0), start)
        tile.finish(tile, acc, i32(0), a.im2col.x.data)


@compiled
def multistage_loop(a: GemmArgs, work: BlockWork, acc: Pointer) -> None:
    tile, like, how = a.tile, a.im2col.x.data, Copying(ASYNC, registers())
    ahead, ring_bytes = tile.pending_copies + 1, tile.stages * tile.stage_bytes
    for early in range(ahead):
        if early < work.steps:
            tile.load_stage(a, how, work, i32(early * tile.stage_bytes), i32((work.first_step + early) * TILE_K))
        cp_async_commit()
    step, read_stage, write_stage = i32(0), i32(0), i32(ahead * tile.stage_bytes)
    while step < work.steps:
        cp_async_wait(tile.pending_copies)
        if tile.uses_wgmma:
            fence_proxy_async()
        sync_threads()  # Everyone's copies for this step have landed, and nobody still reads the stage to be refilled.
        tile.start(tile, acc, read_stage, like)
        if i32(step + ahead) < work.steps:
            tile.load_stage(a, how, work, write_stage, i32((work.first_step + step + ahead) * TILE_K))
        cp_async_commit()
        tile.finish(tile, acc, read_stage, like)
        step, read_stage, write_stage = (
            i32(step + 1),
            i32(read_stage + tile.stage_bytes),
            i32(write_stage + tile.stage_bytes),
        )
        read_stage, write_stage = (
            i32(0) if read_stage == ring_bytes else read_stage,
            i32(0) if write_stage == ring_bytes else write_stage,
        )
    tile.drain(tile, acc, read_stage, like)


@compiled
def _stage_accumulators(tile: MmaTile, acc: Pointer) -> None:
    """Pass the accumulators through shared memory, so that the stores to global memory are coalesced vectors."""
    (row, column), lane = _place_in_tile(tile), thread_index() & WARP - 1
    row, column = i32(row + (lane >> 2)), i32(column + (lane & 3) * 2)
    staged = shared_floats() + i32(column * tile.pitch + row if tile.transposed else row * tile.pitch + column)
    sync_threads()
    for fragment in range(tile.fragments_m):
        for pair in range(tile.warp_columns // 4):
            down, across = fragment * tile.warps_m * 16 + (pair & 1) * 8, (pair >> 1) * 8
            number = fragment * tile.warp_columns // 2 + 2 * pair
            if tile.transposed:
                staged[across * tile.pitch + down] = acc[number]
                staged[(across + 1) * tile.pitch + down] = acc[number + 1]
            else:
                store_pair(staged, down * tile.pitch + across, acc[number], acc[number + 1])
    sync_threads()


@compiled
def _staged_vector(tile: MmaTile, part: int) -> tuple[int, int, Lanes]:
    """The line, the place in it, and the eight accumulators there."""
    per_line = (tile.rows if tile.transposed else tile.columns) // LANES
    line = i32(thread_index() // per_line + part * (tile.threads // per_line))
    place = i32((thread_index() & per_line - 1) * LANES)
    return line, place, load(shared_floats(), i32(line * tile.pitch + place), LANES)


@compiled
def mma_gemm(a: GemmArgs) -> None:
    work, acc = block_work(a), registers()
    a.tile.main_loop(a, work, acc)
    _stage_accumulators(a.tile, acc)
    for part in range(a.tile.accumulators // LANES):
        row, column, vector = _staged_vector(a.tile, part)
        store_output(a, work, i32(work.row + row), i32(work.column + column), vector)


@compiled
def mma_weight_gradient(a: Any) -> None:
    """One split's partial weight gradient. The partials have room for whole tiles, with a line for each filter."""
    work, acc, partials = block_work(a), registers(), a.result
    a.tile.main_loop(a, work, acc)
    _stage_accumulators(a.tile, acc)
    for part in range(a.tile.accumulators // LANES):
        column, row, vector = _staged_vector(a.tile, part)
        if i32(work.column + column) < a.filters.total:
            number = work.group * a.filters.total + work.column + column
            index = work.split * partials.split_stride + number * partials.filter_stride + work.row + row
            store(partials.data, i32(index & -LANES), LANES, vector)
