"""Winograd convolution: the input transform, a GEMM for each position, and the output transform, block by block."""

from dataclasses import dataclass
from typing import NamedTuple

from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.costs import winograd_work
from darknet_cli.backends.cpu.conv.im2col import MatrixBlock, prefetch_region
from darknet_cli.backends.cpu.conv.problem import ConvProblem
from darknet_cli.backends.cpu.conv.weight_packing import packed_weights
from darknet_cli.backends.cpu.conv.winograd.input_transform import (
    InputTransformArgs,
    tiles_of,
    transform_inputs,
    transform_shared_inputs,
)
from darknet_cli.backends.cpu.conv.winograd.matrices import Winograd
from darknet_cli.backends.cpu.conv.winograd.output_transform import (
    OutputTransformArgs,
    output_transform_args,
    transform_outputs,
)
from darknet_cli.backends.cpu.gemm.formats import FLOAT16, GemmFormat
from darknet_cli.backends.cpu.gemm.macrokernel import gemm, store_c
from darknet_cli.backends.cpu.gemm.packed import PackedWeights
from darknet_cli.backends.cpu.gemm.prefetch import nth_slice
from darknet_cli.backends.cpu.gemm.quantize import k_steps, quantized_row_words
from darknet_cli.backends.cpu.gemm.quantizers import quantizer_of
from darknet_cli.backends.cpu.gemm.tile import GemmTile, best_tile
from darknet_cli.backends.cpu.runtime.memory import LINE_FLOATS, odd_lines, padded_row, round_up
from darknet_cli.backends.cpu.runtime.step import Step, partition
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer

CACHED_FLOATS = 160_000  # Transformed weights up to this size stay in L2 beside a small block.
SMALL_BLOCK, LARGE_BLOCK = 30, 54  # Tiles. Larger weights stream past each block, which must amortize that.
# With this many filters for each tile, threads share one input transform. That is dear where they share no cache.
SHARING_RATIO = 3
BLOCK_TASKS_PER_THREAD, TRANSFORM_TASKS_PER_THREAD = 16, 4


class WinogradArgs(NamedTuple):
    input_args: InputTransformArgs
    output_args: OutputTransformArgs
    packed: PackedWeights
    tile: GemmTile
    k: int
    tiles: int
    blocks: int
    block_tasks: int
    panel_tasks: int
    shared: bool  # An earlier step has transformed all of the input.


@compiled
def winograd_conv(a: WinogradArgs, task: int, scratch: Pointer) -> None:
    input_args, output_args, packed, positions = a.input_args, a.output_args, a.packed, a.input_args.matrix.rows**2
    shared, row_stride, position_stride, _, _ = input_args.rows
    sums, own = scratch, scratch + positions * output_args.sum_stride
    first_block, end_block = partition(a.blocks, task % a.block_tasks, a.block_tasks)
    first_panel, end_panel = partition(packed.panels, task // a.block_tasks, a.panel_tasks)
    for block in range(first_block, end_block):
        first, end = partition(a.tiles, block, a.blocks)
        inputs = shared + first * row_stride if a.shared else own
        if not a.shared:
            transform_inputs(
                input_args, input_args.quantizer, first, end - first, own, own + positions * position_stride
            )
        slices, coming = positions * packed.panels, 0 if a.shared else end - first
        reads = prefetch_region(input_args.tiles, end, coming, slices)
        writes = prefetch_region(output_args.tiles, first, coming, slices)
        for panel in range(first_panel, end_panel):
            for position in range(positions):
                weights = packed.data + (panel * packed.panel_stride + position * packed.position_stride)
                rows = (inputs + position * position_stride, row_stride, 1)
                result = sums + position * output_args.sum_stride
                upcoming = weights + packed.position_stride, a.k
                ahead = nth_slice(reads, panel * positions + position), nth_slice(writes, panel * positions + position)
                gemm(a.tile, end - first, rows, weights, a.k, upcoming, ahead, store_c, result, 0)
            transform_outputs(output_args, first, end - first, sums, panel * a.tile.nr)


@dataclass(frozen=True)
class WinogradConv:
    """The `ConvMethod` for a square window that the algorithm was derived for."""

    algorithm: Winograd
    format: GemmFormat

    def supports(self, problem: ConvProblem, context: BuildContext) -> bool:
        if self.format == FLOAT16 and self.algorithm.magnifies_rounding:  # Its sums are rounded too.
            return False
        splits_pool_windows = problem.fused_pool and self.algorithm.outputs % 2
        return self.algorithm.suits(problem.patches) and problem.filters.fit(self.format) and not splits_pool_windows

    def cost(self, problem: ConvProblem, context: BuildContext) -> float:
        tile = best_tile(problem.filters.all_filters, context.instructions, self.format)
        return winograd_work(problem.patches, problem.filters, self.algorithm, tile).cycles(context)

    def steps(self, problem: ConvProblem, context: BuildContext) -> list[Step]:
        filters, algorithm, threads = problem.filters, self.algorithm, context.threads
        tile = best_tile(filters.all_filters, context.instructions, self.format)
        tiles = tiles_of(problem.patches, algorithm)
        packed, steps = packed_weights(problem, tile, algorithm, context)
        count, channels = tiles.grid.pixels, round_up(filters.all_channels, context.lanes)
        blocks = ceil_div(count, SMALL_BLOCK if packed.floats <= CACHED_FLOATS else LARGE_BLOCK)
        # Where the weights far outweigh the inputs, threads divide the weights and share one transform of the inputs.
        shared = (
            threads > ceil_div(count, LARGE_BLOCK)
            and filters.all_filters >= SHARING_RATIO * count
            and packed.panels > 1
        )
        if shared:
            blocks = min(count, max(blocks, threads // packed.panels))
            block_tasks, panel_tasks = blocks, packed.panels
        else:
            blocks = min(count, round_up(blocks, threads))
            block_tasks, panel_tasks = min(blocks, BLOCK_TASKS_PER_THREAD * threads), 1
        block = ceil_div(count, blocks)
        if self.format.quantized:
            row_stride = quantized_row_words(channels, context.lanes, self.format)
        else:
            row_stride = padded_row(channels // self.format.per_word, context.lanes)
        position_stride = odd_lines((count if shared else block) * row_stride)
        matrices = algorithm.positions * position_stride
        rows = MatrixBlock(
            context.workspace.scratch(matrices if shared else 0), row_stride, position_stride, 0, channels
        )
        input_args = InputTransformArgs(tiles, algorithm.input_transform, tile.format, quantizer_of(tile), rows)
        output_args = output_transform_args(problem, algorithm, tile.nr, block)
        scratch = algorithm.positions * (2 * channels + LINE_FLOATS)
        if shared:
            tasks = min(count, TRANSFORM_TASKS_PER_THREAD * threads)
            steps.append(Step(transform_shared_inputs, (input_args, count, tasks), tasks, scratch))
        k = k_steps(tile, filters.all_channels)
        a = WinogradArgs(
            input_args=input_args,
            output_args=output_args,
            packed=packed,
            tile=tile,
            k=k,
            tiles=count,
            blocks=blocks,
            block_tasks=block_tasks,
            panel_tasks=panel_tasks,
            shared=shared,
        )
        scratch = algorithm.positions * output_args.sum_stride + (0 if shared else matrices + scratch)
        return [*steps, Step(winograd_conv, a, block_tasks * panel_tasks, scratch)]
