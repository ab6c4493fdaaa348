"""Choosing between direct and Winograd convolution by a rough count of cycles."""

from darknet_cli.backends.cpu.algorithms import Algorithm
from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.matrices import best_tile, tile_cost
from darknet_cli.backends.cpu.product import Filters, Patches
from darknet_cli.backends.cpu.step import parts

CANDIDATES = {
    (3, 1): [Algorithm(4, 3), Algorithm(3, 3), Algorithm(2, 3)],
    (3, 2): [Algorithm(4, 3, 2)],
    (5, 1): [Algorithm(2, 5)],
}
"""By filter size and stride."""

CYCLES_PER_FMA = 0.5
CYCLES_PER_TRANSFORMED_VECTOR = 3.0
CYCLES_PER_COPIED_VECTOR = 1.5
CYCLES_PER_WEIGHT = 0.9  # To fetch it from main memory, which the products overlap.
CYCLES_PER_REPACKED_WEIGHT = 1.0  # In training, to write it out and read it back.
MARGIN = 1.1  # A close call goes to the earlier choice, which keeps the number of compiled kernels down.


def best_algorithm(patches: Patches, filters: Filters, context: Context) -> Algorithm | None:
    """None stands for direct convolution."""
    rows, columns = patches.rows, patches.columns
    best, least = None, _cycles(patches, filters, None, context)
    if (rows.size, rows.stride, rows.dilation, columns.dilation) == (columns.size, columns.stride, 1, 1):
        for algorithm in CANDIDATES.get((rows.size, rows.stride), []):
            if (cycles := _cycles(patches, filters, algorithm, context)) * MARGIN < least:
                best, least = algorithm, cycles
    return best


def _cycles(patches: Patches, filters: Filters, algorithm: Algorithm | None, context: Context) -> float:
    grid, channels, count = patches.grid, filters.all_channels, filters.all_filters
    side, positions = (algorithm.outputs, algorithm.positions) if algorithm else (1, filters.taps)
    items = grid.batch * parts(grid.height, side) * parts(grid.width, side) * positions
    products = items * channels * tile_cost(best_tile(count, context), count) * CYCLES_PER_FMA
    weights = positions * channels * count
    if algorithm:
        moving = items * (parts(channels, context.lanes) + parts(count, context.lanes)) * CYCLES_PER_TRANSFORMED_VECTOR
    else:
        moving = items * channels / context.lanes * CYCLES_PER_COPIED_VECTOR
    return moving + max(products, weights * CYCLES_PER_WEIGHT) + context.training * weights * CYCLES_PER_REPACKED_WEIGHT
