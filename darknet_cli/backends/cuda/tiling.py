"""Choosing the tile of a product, and into how many parts its sum is split."""

from collections.abc import Iterator
from typing import NamedTuple

from darknet_cli.backends.cuda.gpu import Chip
from darknet_cli.backends.cuda.kernels import tensor_cores as cores
from darknet_cli.backends.cuda.kernels import tiled
from darknet_cli.backends.cuda.kernels.matrix_instructions import Form
from darknet_cli.backends.cuda.kernels.threads import LANES, WARP, ceiling
from darknet_cli.kernels.lang.launch import Body, Fixed


class Problem(NamedTuple):
    """For each group, `rows` × `columns` sums of `depth` products."""

    rows: int
    columns: int
    depth: int
    groups: int
    transposed: bool  # It is a weight gradient.


class Tiling(NamedTuple):
    body: Body
    tile: cores.Tile | tiled.Tile
    tiles_down: int
    tiles_across: int
    steps: int
    share: int
    shared_bytes: int
    resident: int = 1

    @property
    def splits(self) -> int:
        return ceiling(self.steps, self.share)


class Size(NamedTuple):
    rows: int
    columns: int
    warps: int
    stages: int
    resident: int  # The blocks that should share a multiprocessor.
    overlap: int = 0  # 1 lets a step's products run on into the next step, at the price of a stage.


WARP_GROUP_SIZES = (
    Size(64, 32, 4, 6, 3, overlap=1),
    Size(64, 64, 4, 6, 2, overlap=1),
    Size(128, 32, 4, 3, 3),
    Size(128, 64, 4, 3, 3),
    Size(128, 128, 8, 3, 2),
    Size(128, 256, 8, 4, 1, overlap=1),
)
WARP_SIZES = Size(64, 32, 4, 4, 2), Size(64, 64, 4, 4, 2), Size(128, 32, 4, 3, 2), Size(128, 64, 4, 3, 2)
IMAGE_SIZE = Size(128, 32, 4, 2, 4)  # With a single step, only many blocks at once can hide its wait.


def _stage_bytes(size: Size, transposed: bool) -> int:
    return (size.rows + max(size.columns, cores.STEP * transposed)) * cores.ROW_BYTES


def _tensor_tile(size: Size, piece: int, transposed: bool, warp_groups: bool) -> cores.Tile:
    warps_across = 1 if warp_groups or size.rows // size.warps >= size.columns // 2 else 2
    warps_down = size.warps // warps_across
    threads, overlap = size.warps * WARP, size.overlap * warp_groups
    stage_bytes = _stage_bytes(size, transposed)
    pitch = size.rows + 4 if transposed else size.columns + 8  # The gaps spread a warp's writes over all banks.
    numbers = (
        *(size.rows, size.columns, threads, warps_down, size.rows // warps_down // 16, size.columns // warps_across),
        *(size.rows * size.columns // threads, pitch, size.stages, stage_bytes, size.stages - 2 - overlap, overlap),
        *(piece, transposed, warp_groups),
    )
    fetch = cores.fetch_transposed if transposed else cores.fetch_forward
    if warp_groups:
        multiply = cores.start_warp_groups, cores.finish_warp_groups, cores.drain_warp_groups
    else:
        multiply = cores.idle, cores.multiply_by_warps, cores.idle
    return cores.Tile._make((*map(Fixed, numbers), Form(size.columns, transposed), fetch, *multiply))


def tensor_tiling(problem: Problem, size: Size, splits: int, piece: int, chip: Chip) -> Tiling:
    tile = _tensor_tile(size, piece, problem.transposed, chip.has_warp_groups)
    steps = ceiling(problem.depth, cores.STEP)
    share = ceiling(steps, splits)
    staging = 4 * tile.pitch * (size.columns if problem.transposed else size.rows)
    shared_bytes = max(staging, min(share, size.stages) * tile.stage_bytes)
    tiles = ceiling(problem.rows, size.rows), ceiling(problem.columns, size.columns)
    return Tiling(
        cores.correlate if problem.transposed else cores.convolve,
        tile,
        *tiles,
        steps,
        share,
        shared_bytes,
        size.resident,
    )


def choose_tensor_tiling(problem: Problem, piece: int, chip: Chip) -> Tiling:
    size, splits = min(_candidates(problem, piece, chip), key=lambda choice: _nanoseconds(problem, chip, *choice))
    return tensor_tiling(problem, size, splits, piece, chip)


def _candidates(problem: Problem, piece: int, chip: Chip) -> Iterator[tuple[Size, int]]:
    steps = ceiling(problem.depth, cores.STEP)
    sizes = WARP_GROUP_SIZES if chip.has_warp_groups else WARP_SIZES
    for size in [IMAGE_SIZE] if steps == 1 and piece < LANES and not problem.transposed else sizes:
        # Most cards have far less shared memory than those of data centres. Two blocks matter more than a deep ring.
        room = (chip.shared_bytes - 1024) // min(size.resident, 2) // _stage_bytes(size, problem.transposed)
        size = size._replace(stages=min(size.stages, room))
        places = chip.multiprocessors * size.resident
        filling = [blocks // _tiles(problem, size) for blocks in (chip.multiprocessors, places, 2 * places)]
        for splits in sorted({1, 2, 3, *filling}):
            if splits == 1 or 1 < splits <= steps // 2:
                yield size, splits


def _tiles(problem: Problem, size: Size) -> int:
    return ceiling(problem.rows, size.rows) * ceiling(problem.columns, size.columns) * problem.groups


def _nanoseconds(problem: Problem, chip: Chip, size: Size, splits: int) -> float:
    """What differs between choices, as fitted on an H100. Unlike trials, a rule gives the same results every time."""
    share = ceiling(problem.depth, cores.STEP * splits)
    blocks = ceiling(_tiles(problem, size) * splits, chip.multiprocessors)  # On the busiest one.
    fetching, waiting = 1.83 * blocks * (size.rows + size.columns), 102 * ceiling(blocks, size.resident)
    joining = 0.0042 * splits * problem.rows * problem.columns * problem.groups + 1960 * (not problem.transposed)
    return share * (fetching + waiting) + joining * (splits > 1)


def choose_float_tiling(problem: Problem, chip: Chip) -> Tiling:
    threads = min(128, chip.block_threads)
    columns = min(32 if problem.columns <= 32 else 64, 2 * threads)
    rows = threads * tiled.THREAD_ROWS * LANES // columns
    tile = tiled.Tile(*map(Fixed, (rows, columns, threads, problem.transposed)))
    down, across = ceiling(problem.rows, rows), ceiling(problem.columns, columns)
    steps = ceiling(problem.depth, tiled.STEP)
    share = ceiling(steps, _splits(down * across * problem.groups, steps, 4 * chip.multiprocessors))
    body = tiled.correlate if problem.transposed else tiled.convolve
    return Tiling(body, tile, down, across, steps, share, tile.shared_bytes)


def _splits(tiles: int, steps: int, places: int) -> int:
    return max(1, min(places // tiles, steps // 6))
