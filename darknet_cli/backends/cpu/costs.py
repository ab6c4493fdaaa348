"""Choosing between direct and Winograd convolution by a rough count of cycles."""

import math
from typing import NamedTuple

from darknet_cli.backends.cpu import expanding
from darknet_cli.backends.cpu.algorithms import Algorithm
from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.expanding_inputs import USUAL, lone_tile
from darknet_cli.backends.cpu.isa import Tile
from darknet_cli.backends.cpu.matrices import best_tile, tile_cost
from darknet_cli.backends.cpu.product import Filters, Patches
from darknet_cli.backends.cpu.shortening import DEEPEST
from darknet_cli.backends.cpu.step import parts
from darknet_cli.backends.cpu.strips import FEW_CHANNELS

CANDIDATES = {
    (3, 1): [Algorithm(4, 3), Algorithm(3, 3), Algorithm(2, 3)],
    (3, 2): [Algorithm(3, 3, 2), Algorithm(2, 3, 2)],
    (5, 1): [Algorithm(2, 5)],
}
"""By filter size and stride."""

CYCLES_PER_FMA = 0.5
CYCLES_PER_TRANSFORMED_VECTOR = 3.5
CYCLES_PER_COPIED_VECTOR = 1.5
CYCLES_PER_SHORTENED_ROW = 22
PAIRED_SHARE = 0.78  # Of a plain product's time.
CYCLES_PER_WEIGHT = 0.8  # To fetch it from main memory, with two threads at work. Products partly overlap that.
CYCLES_PER_REPACKED_WEIGHT = 1.0  # In training, to write it out and read it back.
MOST_EXPANDING_TILES = 32  # With more, a row of positions leaves L2.
MARGIN = 1.05  # A close call goes to the earlier choice, which keeps the number of compiled kernels down.


class Method(NamedTuple):
    algorithm: Algorithm | None  # None stands for direct convolution.
    tile: Tile
    expands: bool = False


def best_method(
    patches: Patches, filters: Filters, context: Context, strips: bool = False, pooled: bool = False
) -> Method:
    """`strips` says whether direct convolution would read the windows from strips."""
    rows, columns = patches.rows, patches.columns
    square = (rows.kernel, rows.stride, rows.dilation, columns.dilation) == (columns.kernel, columns.stride, 1, 1)
    algorithms = [
        each for each in CANDIDATES.get((rows.kernel, rows.stride), []) if square and not (pooled and each.outputs % 2)
    ]
    precisions = (False, True) if context.half and filters.taps * filters.all_channels <= DEEPEST else (False,)
    methods = []
    for half in precisions:
        # Only a few channels can share one scale along a whole strip.
        if not (half and strips and filters.all_channels > FEW_CHANNELS):
            methods.append(Method(None, best_tile(filters.all_filters, context, half, strips, pooled)))
        methods += [Method(algorithm, best_tile(filters.all_filters, context, half)) for algorithm in algorithms]
        # Only with AVX-512 do the products outrun memory, and are there registers to spare.
        if USUAL in algorithms and context.lanes == 16 and not context.training:
            methods.append(Method(USUAL, methods[-1].tile, expands=True))
    best, least = methods[0], math.inf
    for method in methods:
        if (cycles := _cycles(patches, filters, method, strips, context)) * MARGIN < least:
            best, least = method, cycles
    return best


def _cycles(patches: Patches, filters: Filters, method: Method, strips: bool, context: Context) -> float:
    (algorithm, tile, expands), grid, count = method, patches.grid, filters.all_filters
    if algorithm:
        depth, matrices = filters.all_channels, algorithm.positions
        rows = matrices * grid.batch * parts(grid.height, algorithm.outputs) * parts(grid.width, algorithm.outputs)
        moving = (parts(depth, context.lanes) + parts(count, context.lanes)) * CYCLES_PER_TRANSFORMED_VECTOR
    else:
        depth, matrices, rows = filters.all_channels * filters.taps, 1, grid.pixels
        moving = 0 if strips else depth / context.lanes * CYCLES_PER_COPIED_VECTOR
    if tile.half and (algorithm or not strips):
        moving += CYCLES_PER_SHORTENED_ROW + (depth + count) / context.lanes * CYCLES_PER_COPIED_VECTOR
    words = depth / tile.per_word
    products = rows * words * tile_cost(tile, count) * CYCLES_PER_FMA * (PAIRED_SHARE if tile.paired else 1)
    weights = matrices * words * count
    if expands:
        tiles = rows // matrices
        plain, padded = tiles <= expanding.TILES, parts(tiles, expanding.TILES) * expanding.TILES
        vectors = (
            parts(count, context.lanes * expanding.VECTORS * context.threads) * expanding.VECTORS * context.threads
        )
        trimmed = math.prod(1 - 2 / (side + 3) for side in grid[1:3] if lone_tile(side) >= 0)
        products = matrices * padded * trimmed * words * vectors * CYCLES_PER_FMA * (1.7 if plain else 1.25)
        weights = math.inf if tiles > MOST_EXPANDING_TILES else weights / (4 if plain else 2)
    # More threads add little bandwidth.
    fetching = weights * CYCLES_PER_WEIGHT * math.sqrt(max(context.threads / 2, 1))
    repacking = weights * CYCLES_PER_REPACKED_WEIGHT if context.training else 0
    return rows * moving + math.hypot(products, fetching) + repacking
