"""The cost model that the convolution methods share: rough cycles for moving data, multiplying and reading weights."""

import math
from typing import NamedTuple

from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.problem import Filters, Patches
from darknet_cli.backends.cpu.conv.winograd.input_transform import tiles_of
from darknet_cli.backends.cpu.conv.winograd.matrices import Winograd
from darknet_cli.backends.cpu.gemm.tile import GemmTile, tile_cost
from darknet_cli.kernels.lang.integers import ceil_div

CYCLES_PER_FMA = 0.5
CYCLES_PER_TRANSFORMED_VECTOR = 3.5
CYCLES_PER_COPIED_VECTOR = 1.5
CYCLES_PER_QUANTIZED_ROW = 22
CYCLES_PER_WEIGHT = 0.8  # To read it from main memory, with two threads at work. The GEMM partly overlaps that.
CYCLES_PER_REPACKED_WEIGHT = 1.0  # In training, to write it out and read it back.


class Work(NamedTuple):
    moving: float  # Cycles to copy, transform and quantize the activations.
    multiplying: float  # Cycles in the micro-kernel.
    weights: float  # Words to read.

    def cycles(self, context: BuildContext) -> float:
        # More threads add little bandwidth.
        reading = self.weights * CYCLES_PER_WEIGHT * math.sqrt(max(context.threads / 2, 1))
        repacking = self.weights * CYCLES_PER_REPACKED_WEIGHT if context.training else 0
        return self.moving + math.hypot(self.multiplying, reading) + repacking


def gemm_work(tile: GemmTile, m: int, n: int, k: int, batch: int = 1) -> Work:
    """That of a batch of GEMMs, whose A is in place."""
    words = k / tile.format.per_word
    multiplying = batch * m * words * tile_cost(tile, n) * CYCLES_PER_FMA * tile.format.step_cost
    return Work(moving=0, multiplying=multiplying, weights=batch * words * n)


def im2col_work(patches: Patches, filters: Filters, tile: GemmTile) -> Work:
    m, n, k = patches.grid.pixels, filters.all_filters, filters.all_channels * filters.taps
    per_row = k / tile.lanes * CYCLES_PER_COPIED_VECTOR + _quantizing(tile, n, k)
    return gemm_work(tile, m, n, k)._replace(moving=m * per_row)


def winograd_work(patches: Patches, filters: Filters, algorithm: Winograd, tile: GemmTile) -> Work:
    m, n, k = tiles_of(patches, algorithm).grid.pixels, filters.all_filters, filters.all_channels
    vectors = ceil_div(k, tile.lanes) + ceil_div(n, tile.lanes)
    per_row = vectors * CYCLES_PER_TRANSFORMED_VECTOR + _quantizing(tile, n, k)
    return gemm_work(tile, m, n, k, algorithm.positions)._replace(moving=algorithm.positions * m * per_row)


def _quantizing(tile: GemmTile, n: int, k: int) -> float:
    """Cycles to quantize a row of A, and to dequantize its row of C."""
    return CYCLES_PER_QUANTIZED_ROW + (k + n) / tile.lanes * CYCLES_PER_COPIED_VECTOR if tile.format.quantized else 0
