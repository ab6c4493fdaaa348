"""Choosing between direct and Winograd convolution by a rough count of cycles."""

import math
from typing import NamedTuple

from darknet_cli.backends.cpu.algorithms import Algorithm
from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.matrices import best_tile, tile_cost
from darknet_cli.backends.cpu.product import Filters, Patches
from darknet_cli.backends.cpu.shortening import DEEPEST
from darknet_cli.backends.cpu.step import parts

CANDIDATES = {
    (3, 1): [Algorithm(4, 3), Algorithm(3, 3), Algorithm(2, 3)],
    (3, 2): [Algorithm(3, 3, 2), Algorithm(2, 3, 2)],
    (5, 1): [Algorithm(2, 5)],
}
"""By filter size and stride."""

CYCLES_PER_FMA = 0.5
CYCLES_PER_TRANSFORMED_VECTOR = 3.5
CYCLES_PER_COPIED_VECTOR = 1.5
CYCLES_PER_SHORTENED_ROW = 15
CYCLES_PER_WEIGHT = 0.9  # To fetch it from main memory, which the products partly overlap.
CYCLES_PER_REPACKED_WEIGHT = 1.0  # In training, to write it out and read it back.
MARGIN = 1.05  # A close call goes to the earlier choice, which keeps the number of compiled kernels down.


class Method(NamedTuple):
    algorithm: Algorithm | None  # None stands for direct convolution.
    half: bool


def best_method(patches: Patches, filters: Filters, context: Context, pooled: bool = False) -> Method:
    rows, columns = patches.rows, patches.columns
    square = (rows.size, rows.stride, rows.dilation, columns.dilation) == (columns.size, columns.stride, 1, 1)
    algorithms = [
        each for each in CANDIDATES.get((rows.size, rows.stride), []) if square and not (pooled and each.outputs % 2)
    ]
    precisions = (False, True) if context.half and filters.taps * filters.all_channels <= DEEPEST else (False,)
    best, least = Method(None, False), math.inf
    for method in (Method(algorithm, half) for half in precisions for algorithm in (None, *algorithms)):
        if pooled and method == (None, True):
            continue  # Direct pooling reads strips of the input, which cannot be shortened row by row.
        if (cycles := _cycles(patches, filters, method, context)) * MARGIN < least:
            best, least = method, cycles
    return best


def _cycles(patches: Patches, filters: Filters, method: Method, context: Context) -> float:
    (algorithm, half), grid, count = method, patches.grid, filters.all_filters
    if algorithm:
        depth, matrices = filters.all_channels, algorithm.positions
        rows = matrices * grid.batch * parts(grid.height, algorithm.outputs) * parts(grid.width, algorithm.outputs)
        moving = (parts(depth, context.lanes) + parts(count, context.lanes)) * CYCLES_PER_TRANSFORMED_VECTOR
    else:
        depth, matrices, rows = filters.all_channels * filters.taps, 1, grid.pixels
        moving = depth / context.lanes * CYCLES_PER_COPIED_VECTOR
    if half:
        moving += CYCLES_PER_SHORTENED_ROW + (depth + count) / context.lanes * CYCLES_PER_COPIED_VECTOR
    words = depth / 2 if half else depth
    products = rows * words * tile_cost(best_tile(count, context), count) * CYCLES_PER_FMA
    weights = matrices * words * count
    repacking = weights * CYCLES_PER_REPACKED_WEIGHT if context.training else 0
    return rows * moving + math.hypot(products, weights * CYCLES_PER_WEIGHT) + repacking
