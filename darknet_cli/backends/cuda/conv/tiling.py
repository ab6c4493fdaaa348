"""Choosing a GEMM's tile, and its split-K factor."""

from collections.abc import Iterator
from typing import NamedTuple

from darknet_cli.backends.cuda.gpu import GpuSpec
from darknet_cli.backends.cuda.kernels import gemm_mma, gemm_simt
from darknet_cli.backends.cuda.kernels.mma import WgmmaShape
from darknet_cli.backends.cuda.kernels.threads import LANES, WARP
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.launch import Body, Fixed


class GemmShape(NamedTuple):
    """For each group, a GEMM of m × k by k × n."""

    m: int
    n: int
    k: int
    groups: int
    weight_gradient: bool  # It reads im2col transposed.


class GemmPlan(NamedTuple):
    body: Body
    tile: gemm_mma.MmaTile | gemm_simt.SimtTile
    tiles_m: int
    tiles_n: int
    steps: int
    steps_per_split: int
    shared_bytes: int
    blocks_per_sm: int = 1

    @property
    def splits(self) -> int:
        return ceil_div(self.steps, self.steps_per_split)


class TileConfig(NamedTuple):
    rows: int
    columns: int
    warps: int
    stages: int
    blocks_per_sm: int
    overlap: int = 0  # 1 lets a step's MMAs run on into the next step, at the price of a stage.


WGMMA_TILES = (
    TileConfig(64, 32, 4, 6, 3, overlap=1),
    TileConfig(64, 64, 4, 6, 2, overlap=1),
    TileConfig(128, 32, 4, 3, 3),
    TileConfig(128, 64, 4, 3, 3),
    TileConfig(128, 128, 8, 3, 2),
    TileConfig(128, 256, 8, 4, 1, overlap=1),
)
MMA_SYNC_TILES = (
    TileConfig(64, 32, 4, 4, 2),
    TileConfig(64, 64, 4, 4, 2),
    TileConfig(128, 32, 4, 3, 2),
    TileConfig(128, 64, 4, 3, 2),
)
# Turing has 64 KiB of shared memory. A larger tile's accumulators would leave room for one block only.
# With three blocks, the last tile would spill the operands that it prefetches.
TURING_TILES = (TileConfig(64, 32, 4, 1, 3), TileConfig(64, 64, 4, 1, 3), TileConfig(128, 32, 4, 1, 2))
IMAGE_TILE = TileConfig(128, 32, 4, 2, 4)  # With a single step, only many blocks at once can hide its latency.


def tiles_for(spec: GpuSpec) -> tuple[TileConfig, ...]:
    return WGMMA_TILES if spec.has_wgmma else MMA_SYNC_TILES if spec.has_cp_async else TURING_TILES


def _stage_bytes(config: TileConfig, transposed: bool) -> int:
    return (config.rows + max(config.columns, gemm_mma.TILE_K * transposed)) * gemm_mma.ROW_BYTES


def _mma_tile(config: TileConfig, copy_width: int, transposed: bool, spec: GpuSpec) -> gemm_mma.MmaTile:
    uses_wgmma = spec.has_wgmma
    warps_n = 1 if uses_wgmma or config.rows // config.warps >= config.columns // 2 else 2
    warps_m = config.warps // warps_n
    threads, overlap = config.warps * WARP, config.overlap * uses_wgmma
    # The padding spreads a warp's writes over all banks.
    pitch = config.rows + 4 if transposed else config.columns + 8
    return gemm_mma.MmaTile(
        rows=Fixed(config.rows),
        columns=Fixed(config.columns),
        threads=Fixed(threads),
        warps_m=Fixed(warps_m),
        fragments_m=Fixed(config.rows // warps_m // 16),
        warp_columns=Fixed(config.columns // warps_n),
        accumulators=Fixed(config.rows * config.columns // threads),
        pitch=Fixed(pitch),
        stages=Fixed(config.stages),
        stage_bytes=Fixed(_stage_bytes(config, transposed)),
        pending_copies=Fixed(config.stages - 2 - overlap),
        pending_mmas=Fixed(overlap),
        copy_width=Fixed(copy_width),
        transposed=Fixed(transposed),
        uses_wgmma=Fixed(uses_wgmma),
        wgmma_shape=WgmmaShape(config.columns, transposed),
        main_loop=gemm_mma.multistage_loop if spec.has_cp_async else gemm_mma.prefetching_loop,
        mma=gemm_mma.one_mma if spec.has_cp_async else gemm_mma.two_mmas,
        load_stage=gemm_mma.load_weight_gradient if transposed else gemm_mma.load_forward,
        start=gemm_mma.issue_wgmma if uses_wgmma else gemm_mma.no_op,
        finish=gemm_mma.wait_wgmma if uses_wgmma else gemm_mma.issue_mma_sync,
        drain=gemm_mma.drain_wgmma if uses_wgmma else gemm_mma.no_op,
    )


def _mma_plan(shape: GemmShape, config: TileConfig, splits: int, copy_width: int, spec: GpuSpec) -> GemmPlan:
    tile = _mma_tile(config, copy_width, shape.weight_gradient, spec)
    steps = ceil_div(shape.k, gemm_mma.TILE_K)
    steps_per_split = ceil_div(steps, splits)
    staging = 4 * tile.pitch * (config.columns if shape.weight_gradient else config.rows)
    shared_bytes = max(staging, min(steps_per_split, config.stages) * tile.stage_bytes)
    tiles = ceil_div(shape.m, config.rows), ceil_div(shape.n, config.columns)
    return GemmPlan(
        gemm_mma.mma_weight_gradient if shape.weight_gradient else gemm_mma.mma_gemm,
        tile,
        *tiles,
        steps,
        steps_per_split,
        shared_bytes,
        config.blocks_per_sm,
    )


def plan_mma(shape: GemmShape, copy_width: int, spec: GpuSpec) -> GemmPlan:
    config, splits = min(_candidates(shape, copy_width, spec), key=lambda choice: _cost(shape, spec, *choice))
    return _mma_plan(shape, config, splits, copy_width, spec)


def _candidates(shape: GemmShape, copy_width: int, spec: GpuSpec) -> Iterator[tuple[TileConfig, int]]:
    steps = ceil_div(shape.k, gemm_mma.TILE_K)
    configs = tiles_for(spec)
    if copy_width < LANES and not spec.has_cp_async:
        configs = configs[:1]  # Twice as many copies are prefetched, and a larger tile's would spill.
    elif copy_width < LANES and steps == 1 and not shape.weight_gradient:
        configs = (IMAGE_TILE,)
    for config in configs:
        # Most GPUs have far less shared memory than those of data centres. Two blocks matter more than a deep ring.
        room = (spec.shared_bytes - 1024) // min(config.blocks_per_sm, 2) // _stage_bytes(config, shape.weight_gradient)
        config = config._replace(stages=min(config.stages, room))
        slots = spec.sm_count * config.blocks_per_sm
        filling = [blocks // _tiles(shape, config) for blocks in (spec.sm_count, slots, 2 * slots)]
        for splits in sorted({1, 2, 3, *filling}):
            if splits == 1 or 1 < splits <= steps // 2:
                yield config, splits


def _tiles(shape: GemmShape, config: TileConfig) -> int:
    return ceil_div(shape.m, config.rows) * ceil_div(shape.n, config.columns) * shape.groups


def _cost(shape: GemmShape, spec: GpuSpec, config: TileConfig, splits: int) -> float:
    """Nanoseconds that differ between choices, as fitted on an H100. Unlike autotuning, a model is reproducible."""
    steps_per_split = ceil_div(shape.k, gemm_mma.TILE_K * splits)
    blocks = ceil_div(_tiles(shape, config) * splits, spec.sm_count)  # On the busiest SM.
    loading, waiting = 1.83 * blocks * (config.rows + config.columns), 102 * ceil_div(blocks, config.blocks_per_sm)
    reducing = 0.0042 * splits * shape.m * shape.n * shape.groups + 1960 * (not shape.weight_gradient)
    return steps_per_split * (loading + waiting) + reducing * (splits > 1)


def plan_simt(shape: GemmShape, spec: GpuSpec) -> GemmPlan:
    threads = min(128, spec.block_threads)
    columns = min(32 if shape.n <= 32 else 64, 2 * threads)
    rows = threads * gemm_simt.THREAD_ROWS * LANES // columns
    tile = gemm_simt.SimtTile(*map(Fixed, (rows, columns, threads, shape.weight_gradient)))
    tiles_m, tiles_n = ceil_div(shape.m, rows), ceil_div(shape.n, columns)
    steps = ceil_div(shape.k, gemm_simt.TILE_K)
    steps_per_split = ceil_div(steps, _splits(tiles_m * tiles_n * shape.groups, steps, 4 * spec.sm_count))
    body = gemm_simt.simt_weight_gradient if shape.weight_gradient else gemm_simt.simt_gemm
    return GemmPlan(body, tile, tiles_m, tiles_n, steps, steps_per_split, tile.shared_bytes)


def _splits(tiles: int, steps: int, slots: int) -> int:
    return max(1, min(slots // tiles, steps // 6))
