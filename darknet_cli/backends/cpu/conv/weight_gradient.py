"""The gradient of a convolution's weights, as a split-k GEMM: the transposed im2col matrix times the outputs' δ.

With a Winograd algorithm, both operands are transformed, and there is one such GEMM for each position.
"""

from dataclasses import dataclass
from typing import NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import as_row_pairs
from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.costs import im2col_work, winograd_work
from darknet_cli.backends.cpu.conv.direct import FEW_CHANNELS
from darknet_cli.backends.cpu.conv.im2col import MatrixBlock, as_one_row, im2col, prefetch_region
from darknet_cli.backends.cpu.conv.problem import GradientProblem, Patches
from darknet_cli.backends.cpu.conv.weight_packing import packed_layout, unpacking_step
from darknet_cli.backends.cpu.conv.winograd.input_transform import tiles_of, transform_patches
from darknet_cli.backends.cpu.conv.winograd.matrices import TransformMatrix, Winograd
from darknet_cli.backends.cpu.gemm.formats import FLOAT32, GemmFormat
from darknet_cli.backends.cpu.gemm.macrokernel import accumulate_c, gemm
from darknet_cli.backends.cpu.gemm.packed import PackedWeights
from darknet_cli.backends.cpu.gemm.prefetch import nth_slice
from darknet_cli.backends.cpu.gemm.quantize import k_steps
from darknet_cli.backends.cpu.gemm.tile import GemmTile, best_tile
from darknet_cli.backends.cpu.runtime.memory import LINE_FLOATS, odd_lines, padded_row, round_up
from darknet_cli.backends.cpu.runtime.step import Step, partition
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import lane_count
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Pointer

BLOCK_FLOATS = 100_000  # Inputs and δ of one block, if they are to stay in L2 beside the sums.
CACHED_SUMS = 160_000  # Floats of C that stay in L2.
# Steps along k in a block. Sums that leave the cache are read and written once for each block.
MIN_BLOCK, MAX_BLOCK = 24, 128
MAX_SPLIT_FLOATS = 2_500_000  # The most memory for the splits' partial sums.


class GradientArgs(NamedTuple):
    inputs: Patches
    deltas: Patches
    fill: Body  # im2col, or the Winograd transform.
    input_transform: TransformMatrix | None
    delta_transform: TransformMatrix | None
    tile: GemmTile
    packed: PackedWeights
    positions: int
    m: int  # The rows of C at one position.
    channels: int
    row_stride: int
    input_stride: int  # From position to position, as is the next.
    delta_stride: int
    windows: int
    blocks: int
    splits: int  # Parts into which the windows, the k of this GEMM, are split. Each has its own C.
    panel_tasks: int


@compiled
def gemm_gradient(a: GradientArgs, task: int, scratch: Pointer) -> None:
    packed, width, split = a.packed, a.tile.nr, task % a.splits
    inputs = MatrixBlock(as_row_pairs(a.tile.format, scratch), a.row_stride, a.input_stride, 0, a.channels)
    deltas = scratch + a.positions * a.input_stride
    staging = deltas + a.positions * a.delta_stride
    first_block, end_block = partition(a.blocks, split, a.splits)
    first_panel, end_panel = partition(packed.panels, task // a.splits, a.panel_tasks)
    for block in range(first_block, end_block):
        first, end = partition(a.windows, block, a.blocks)
        k, beta_lanes = k_steps(a.tile, end - first), lane_count() if block > first_block else 0
        a.fill(a.inputs, a.input_transform, first, end - first, inputs, staging)
        slices = a.positions * (end_panel - first_panel)
        next_inputs = prefetch_region(a.inputs, end, end - first, slices)
        next_deltas = prefetch_region(a.deltas, end, end - first, slices)
        for panel in range(first_panel, end_panel):
            target = MatrixBlock(as_row_pairs(a.tile.format, deltas), width, a.delta_stride, panel * width, width)
            a.fill(a.deltas, a.delta_transform, first, end - first, target, staging)
            sums = packed.data + (split * packed.panels + panel) * packed.panel_stride
            for position in range(a.positions):
                transposed = scratch + position * a.input_stride, 1, a.row_stride
                b = deltas + position * a.delta_stride
                result = sums + position * packed.position_stride
                number = (panel - first_panel) * a.positions + position
                ahead = nth_slice(next_inputs, number), nth_slice(next_deltas, number)
                upcoming = result + a.m * width, a.m
                gemm(a.tile, a.m, transposed, b, k, upcoming, ahead, accumulate_c, result, beta_lanes)


@dataclass(frozen=True)
class GemmGradient:
    """The `ConvMethod` for any weight gradient."""

    algorithm: Winograd | None  # None stands for im2col.
    format: GemmFormat = FLOAT32

    def supports(self, problem: GradientProblem, context: BuildContext) -> bool:
        # An image's few channels would leave the transforms' lanes empty, and the micro-kernel too few rows.
        return not self.algorithm or (
            self.algorithm.suits(problem.patches) and problem.patches.x.channels > FEW_CHANNELS
        )

    def cost(self, problem: GradientProblem, context: BuildContext) -> float:
        patches, filters = problem.patches, problem.filters
        tile = best_tile(filters.all_filters, context.instructions, self.format)
        work = (
            winograd_work(patches, filters, self.algorithm, tile)
            if self.algorithm
            else im2col_work(patches, filters, tile)
        )
        return work.cycles(context)

    def steps(self, problem: GradientProblem, context: BuildContext) -> list[Step]:
        inputs, target, delta, algorithm = problem.patches, problem.filters, problem.delta, self.algorithm
        tile, channels = best_tile(target.all_filters, context.instructions, self.format), target.all_channels
        if algorithm:
            inputs, span = tiles_of(inputs, algorithm), Span(algorithm.outputs, algorithm.outputs)
            positions, m, channels = algorithm.positions, channels, round_up(channels, context.lanes)
        else:
            span, positions, m = Span(), 1, target.taps * channels
        packed, count = packed_layout(target, tile.nr, algorithm), inputs.grid.pixels
        row_stride = padded_row(m + (0 if algorithm else context.lanes - 1), context.lanes)
        fitting = BLOCK_FLOATS // (positions * (row_stride + tile.nr)) if packed.floats <= CACHED_SUMS else MAX_BLOCK
        blocks = ceil_div(count, min(max(fitting, MIN_BLOCK), MAX_BLOCK) * self.format.per_word)
        wanted = 1 if context.threads == 1 else 2 * context.threads
        splits = max(1, min(wanted, blocks, MAX_SPLIT_FLOATS // packed.floats))
        panel_tasks = min(packed.panels, ceil_div(context.threads, splits)) if splits % context.threads else 1
        blocks = min(count, round_up(blocks, splits))
        packed = packed._replace(data=context.workspace.scratch(splits * packed.floats))
        block = k_steps(tile, ceil_div(count, blocks))
        input_stride, delta_stride = odd_lines(block * row_stride + LINE_FLOATS), odd_lines(block * tile.nr)
        a = GradientArgs(
            inputs=as_one_row(inputs),
            deltas=as_one_row(Patches(delta, span, span, inputs.grid)),
            fill=transform_patches if algorithm else im2col,
            input_transform=algorithm.input_transform if algorithm else None,
            delta_transform=algorithm.delta_transform if algorithm else None,
            tile=tile,
            packed=packed,
            positions=positions,
            m=m,
            channels=channels,
            row_stride=row_stride,
            input_stride=input_stride,
            delta_stride=delta_stride,
            windows=count,
            blocks=blocks,
            splits=splits,
            panel_tasks=panel_tasks,
        )
        scratch = positions * (input_stride + delta_stride + max(channels, tile.nr))
        return [
            Step(gemm_gradient, a, splits * panel_tasks, scratch),
            unpacking_step(target, packed, splits, algorithm, context),
        ]
