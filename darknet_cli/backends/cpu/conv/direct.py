"""Direct convolution: the micro-kernel reads its windows from a zero-padded strip of input rows, with no im2col.

It suits an image's few channels, where copying each window would cost as much as multiplying it, and fused pooling.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import MatrixA, as_int16, gemm_microkernel
from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.costs import CYCLES_PER_FMA, gemm_work
from darknet_cli.backends.cpu.conv.im2col import copy_run
from darknet_cli.backends.cpu.conv.problem import ConvProblem, Patches, epilogue_sink, pixel_index
from darknet_cli.backends.cpu.conv.weight_packing import packed_weights
from darknet_cli.backends.cpu.gemm.formats import FLOAT32, INT16, GemmFormat
from darknet_cli.backends.cpu.gemm.packed import PackedWeights
from darknet_cli.backends.cpu.gemm.prefetch import PrefetchRegion, prefetch_slice
from darknet_cli.backends.cpu.gemm.quantize import quantize_strip
from darknet_cli.backends.cpu.gemm.tile import GemmTile, best_tile, fit_tile, tile_cost
from darknet_cli.backends.cpu.runtime.memory import round_up
from darknet_cli.backends.cpu.runtime.step import Step, partition
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Lanes, index_of, lane_count, splat
from darknet_cli.kernels.lang.launch import Body, Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer
from darknet_cli.kernels.ops.epilogue import Epilogue

FEW_CHANNELS = 4


class DirectArgs(NamedTuple):
    patches: Patches
    epilogue: Epilogue
    packed: PackedWeights
    tile: GemmTile
    operand: Body
    pool_side: int  # Windows along one side of an output: 2 if pooled.
    window_stride: int  # Floats from one window to the next.
    line: int  # Floats from one line of the strip to the next.
    tasks: int


@compiled
def copy_line(patches: Patches, image: int, row: int, target: Pointer, length: int) -> None:
    x, margin = patches.x, patches.columns.pad_begin * patches.x.channels
    if not 0 <= row < x.height:
        copy_run(target, 0, target, length)
        return
    source, whole = x.data + index_of(x, image, row, 0, 0), x.width * x.channels
    copy_run(source, 0, target, margin)
    pieces, piece = (1, whole) if x.pixel_stride == x.channels else (x.width, x.channels)
    for number in range(pieces):
        copy_run(source + number * x.pixel_stride, piece, target + (margin + number * piece), piece)
    copy_run(source, 0, target + (margin + whole), length - margin - whole - lane_count())
    copy_run(source, 0, target + (length - lane_count()), lane_count())


@compiled
def as_floats(strip: Pointer, count: int, k: int) -> tuple[Pointer, Lanes]:
    return strip, splat(1)


@compiled
def as_quantized(strip: Pointer, count: int, k: int) -> tuple[Pointer, Lanes]:
    return as_int16(strip + count), quantize_strip(strip, count, k, strip + count)


@compiled
def dequantizing_sink(target: Any, row: int, column: int, total: Lanes) -> None:
    epilogue_sink(target[0], row, column, total * target[1])


@compiled
def direct_conv(a: DirectArgs, task: int, scratch: Pointer) -> None:
    x, rows, columns, _ = a.patches
    tile, output, step, run = a.tile, a.epilogue.output, a.pool_side * a.window_stride, columns.kernel * x.channels
    lines, steps = rows.kernel + (a.pool_side - 1) * rows.stride, ceil_div(run, tile.format.per_word)
    per_tile = tile.mr * rows.stride * columns.stride  # Pixels of the next strip to prefetch.
    start, end = partition(output.batch * output.height, task, a.tasks)
    for number in range(start, end):
        image, row = number // output.height, number % output.height
        top, pixel = row * a.pool_side * rows.stride - rows.pad_begin, pixel_index(a.epilogue, image, row, 0)
        for down in range(lines):
            copy_line(a.patches, image, top + down, scratch + down * a.line, a.line)
        strip, scale = a.operand(scratch, lines * a.line, rows.kernel * run)
        ahead = PrefetchRegion(x.data + index_of(x, image, top + lines, 0, 0), x.pixel_stride, x.channels, per_tile)
        for panel in range(a.packed.panels):
            weights = a.packed.data + panel * a.packed.panel_stride
            for column in range(ceil_div(output.width, tile.outputs)):
                prefetch_slice(ahead, column)
                first = min(column * tile.outputs, output.width - tile.outputs)  # The last tile overlaps.
                windows = MatrixA(
                    data=strip + first * step,
                    row_stride=step,
                    k=steps,
                    k_stride=tile.format.per_word,
                    runs=rows.kernel,
                    run_stride=a.line,
                    pool_down=rows.stride * a.line,
                    pool_across=a.window_stride,
                )
                target = (a.epilogue, pixel + first, panel * tile.nr), scale
                gemm_microkernel(tile, windows, weights, (), dequantizing_sink, target)


def suits_direct(problem: ConvProblem) -> bool:
    """Whether this method takes the place of im2col."""
    (x, rows, columns, grid), epilogue = problem.patches, problem.epilogue
    plain = rows.dilation == columns.dilation == epilogue.column_step == 1 and columns.pad_begin >= 0
    covered = columns.outputs(x.width) == grid.width  # The phases of a transposed convolution state no `pad_end`.
    suits = x.channels <= FEW_CHANNELS and rows.kernel > 0 and columns.kernel > 1 and grid.width > 1
    return problem.fused_pool or (plain and covered and suits)


@dataclass(frozen=True)
class DirectConv:
    """The `ConvMethod` for few channels, and for a fused max-pool."""

    format: GemmFormat

    def supports(self, problem: ConvProblem, context: BuildContext) -> bool:
        # Only a few channels can share one scale along a whole strip.
        scalable = self.format == INT16 and problem.filters.all_channels <= FEW_CHANNELS
        return (scalable or self.format == FLOAT32) and problem.filters.fit(self.format) and suits_direct(problem)

    def cost(self, problem: ConvProblem, context: BuildContext) -> float:
        filters, m = problem.filters, problem.patches.grid.pixels
        work = gemm_work(self._tile(problem, context), m, filters.all_filters, filters.all_channels * filters.taps)
        return work.cycles(context)

    def steps(self, problem: ConvProblem, context: BuildContext) -> list[Step]:
        (x, rows, columns, grid), filters, epilogue = problem.patches, problem.filters, problem.epilogue
        output, pool_side = epilogue.output, 1 + problem.fused_pool
        tile = fit_tile(self._tile(problem, context), output.width)
        packed, steps = packed_weights(problem, tile, None, context, runs=rows.kernel)
        cycles = grid.pixels * filters.taps * x.channels * tile_cost(tile, filters.all_filters) * CYCLES_PER_FMA
        tasks = context.tasks(output.batch * output.height, cycles)
        # A stride that is known at compile time lets one register address all of a tile's rows.
        window_stride = (Fixed if x.channels <= FEW_CHANNELS else int)(columns.stride * x.channels)
        padded_width = columns.pad_begin + x.width + columns.pad_end
        line = round_up(padded_width * x.channels, context.lanes) + context.lanes  # `copy_run` may overrun.
        operand = as_quantized if tile.format.quantized else as_floats
        a = DirectArgs(
            patches=problem.patches,
            epilogue=epilogue,
            packed=packed,
            tile=tile,
            operand=operand,
            pool_side=Fixed(pool_side),
            window_stride=window_stride,
            line=line,
            tasks=tasks,
        )
        lines = rows.kernel + (pool_side - 1) * rows.stride
        return [*steps, Step(direct_conv, a, tasks, lines * line * tile.format.per_word)]

    def _tile(self, problem: ConvProblem, context: BuildContext) -> GemmTile:
        return best_tile(problem.filters.all_filters, context.instructions, self.format, problem.fused_pool)
