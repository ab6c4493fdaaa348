"""`MatMul`: a batched GEMM whose B is packed on the fly, a block at a time."""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.gemm.macrokernel import accumulate_c, gemm
from darknet_cli.backends.cpu.gemm.prefetch import PrefetchRegion
from darknet_cli.backends.cpu.gemm.tile import GemmTile, best_tile
from darknet_cli.backends.cpu.runtime.step import Step, partition
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import lane_count, load, store
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor

KC = 128  # Rows of B in a packed block, which then stays in L1.


class MatMulArgs(NamedTuple):
    tile: GemmTile
    a: Tensor
    b: Tensor
    c: Tensor
    panels: int
    row_tasks: int


@compiled
def copy_panel(source: Any, target: Any, rows: int, nr: int) -> None:
    """Each side is its data, its row stride, and how many of the nr columns it has. Missing ones read as zero."""
    for row in range(rows):
        for column in range(0, nr, lane_count()):
            lanes = load(source[0], row * source[1] + column, source[2] - column)
            store(target[0], row * target[1] + column, target[2] - column, lanes)


@compiled
def matmul_panel(args: MatMulArgs, task: int, scratch: Pointer) -> None:
    a, b, c, nr = args.a, args.b, args.c, args.tile.nr
    panel = task // args.row_tasks
    matrix = panel // args.panels
    column = (panel - matrix * args.panels) * nr
    first, end = partition(a.width, task - panel * args.row_tasks, args.row_tasks)
    rows = a.data + (matrix * a.image_stride + first * a.pixel_stride)
    sums, nothing = scratch + KC * nr, PrefetchRegion(scratch, 0, 0, 0)
    for start in range(0, a.channels, KC):
        k, block = min(KC, a.channels - start), b.data + (matrix * b.image_stride + start * b.pixel_stride + column)
        copy_panel((block, b.pixel_stride, b.channels - column), (scratch, nr, nr), k, nr)
        left, beta_lanes = (rows + start, a.pixel_stride, 1), lane_count() if start else 0
        gemm(args.tile, end - first, left, scratch, k, (scratch, 0), (nothing, nothing), accumulate_c, sums, beta_lanes)
    result = c.data + (matrix * c.image_stride + first * c.pixel_stride + column)
    copy_panel((sums, nr, nr), (result, c.pixel_stride, c.channels - column), end - first, nr)


def matmul_steps(context: BuildContext, a: Tensor, b: Tensor, c: Tensor) -> list[Step]:
    tile = best_tile(b.channels, context.instructions)
    panels = ceil_div(b.channels, tile.nr)
    uneven = c.batch * panels % context.threads
    row_tasks = min(ceil_div(a.width, 4 * tile.mr), ceil_div(2 * context.threads, c.batch * panels)) if uneven else 1
    scratch = (KC + ceil_div(a.width, row_tasks)) * tile.nr
    return [Step(matmul_panel, MatMulArgs(tile, a, b, c, panels, row_tasks), c.batch * panels * row_tasks, scratch)]
