"""Implicit GEMM (Chetlur and others, "cuDNN: Efficient Primitives for Deep Learning", 2014).

This is what gemm_mma.py and gemm_simt.py share: their arguments, a block's tile, and the store of the result.
"""

from typing import Any, NamedTuple

from darknet_cli.backends.cuda.kernels.epilogue import apply_epilogue
from darknet_cli.backends.cuda.kernels.im2col import Im2col, Matrix, Phases, unravel_n
from darknet_cli.backends.cuda.kernels.portable import Channels, lanes_from
from darknet_cli.backends.cuda.kernels.threads import LANES, FastDivisor, block_index, fast_divmod, i32, unravel_pixel
from darknet_cli.backends.cuda.kernels.weights import Partials
from darknet_cli.kernels.lang.lanes import At, Lanes
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.ops.epilogue import Epilogue


class GemmArgs(NamedTuple):
    """im2col(x) × weights, or im2col(x)ᵀ × δ for the weight gradient. Either way a column of the result is a filter.

    The grid is (tiles, splits, groups). Split-K shares out the `steps` of the main loop, each of which is TILE_K deep.
    """

    tile: Any  # An MmaTile or a SimtTile.
    im2col: Im2col
    matrix: Matrix
    filters: Channels  # In a group.
    phases: Phases
    columns: int  # Of the matrix, for each group.
    tiles_n: FastDivisor
    steps: int
    steps_per_split: int
    result: Epilogue | Partials


class BlockWork(NamedTuple):
    row: int
    column: int
    group: int
    split: int
    first_step: int
    steps: int


@compiled
def block_work(a: GemmArgs) -> BlockWork:
    """Tiles that share rows are neighbours in the grid, so that they find those rows in the cache."""
    tile_index, split, group = block_index()
    m, n = fast_divmod(tile_index, a.tiles_n)
    first = i32(split * a.steps_per_split)
    steps = min(i32(a.steps_per_split), i32(a.steps - first))
    return BlockWork(i32(m * a.tile.rows), i32(n * a.tile.columns), group, split, first, steps)


@compiled
def store_output(a: Any, work: BlockWork, pixel: int, column: int, acc: Lanes) -> None:
    """Apply the epilogue to one pixel's vector of filters. Split-K stores its partial sums as further images."""
    image, row, pixel_column = unravel_pixel(a.im2col.pixels, pixel)
    phase_row, phase_column, filter_index = unravel_n(a.phases, column if column < a.columns else i32(0))
    inside = (pixel < a.im2col.pixels.total) & (column < a.columns)
    if a.phases.strided:
        row, pixel_column = (
            i32(row * a.phases.vertical.value + phase_row),
            i32(pixel_column * a.phases.horizontal.value + phase_column),
        )
        inside = inside & (row < a.result.output.height) & (pixel_column < a.result.output.width)
    channel = i32(work.group * a.filters.total + filter_index)
    if a.filters.lanes == LANES:
        channel = i32(channel & -LANES)  # No change, but now the compiler knows that the vector is aligned.
    image = i32(image + work.split * a.im2col.x.batch)
    apply_epilogue(a.result, At(image, row, pixel_column, channel, lanes_from(a.filters, filter_index)), acc, inside)
