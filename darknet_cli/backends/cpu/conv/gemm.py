"""Convolution as im2col and a GEMM (Chellapilla and others, 2006), with the epilogue applied in registers.

im2col runs on one block of pixels at a time, which stays in the cache. A 1×1 convolution needs none.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import as_int64, as_rows, gemm_microkernel, strided_rows, typed_as
from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.costs import CYCLES_PER_FMA, im2col_work
from darknet_cli.backends.cpu.conv.direct import suits_direct
from darknet_cli.backends.cpu.conv.im2col import MatrixBlock, im2col, is_pointwise, next_pixel, prefetch_region
from darknet_cli.backends.cpu.conv.problem import ConvProblem, Patches, apply_epilogue, epilogue_sink, pixel_index
from darknet_cli.backends.cpu.conv.weight_packing import packed_weights
from darknet_cli.backends.cpu.gemm.formats import GemmFormat
from darknet_cli.backends.cpu.gemm.packed import PackedWeights
from darknet_cli.backends.cpu.gemm.prefetch import prefetch_slice
from darknet_cli.backends.cpu.gemm.quantize import k_steps, quantized_row_words
from darknet_cli.backends.cpu.gemm.quantizers import Quantizer, quantize_activations, quantizer_of
from darknet_cli.backends.cpu.gemm.tile import GemmTile, best_tile, fit_tile, tile_cost
from darknet_cli.backends.cpu.runtime.memory import padded_row
from darknet_cli.backends.cpu.runtime.step import Step, partition
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Lanes, pixel_at
from darknet_cli.kernels.lang.launch import Body, Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer
from darknet_cli.kernels.ops.epilogue import Epilogue

BLOCK_ROWS = 192
INDEX_FLOATS = 2 * BLOCK_ROWS  # Scratch memory starts with each row's output pixel, as an int64.
EPILOGUE_STEPS = 4  # The epilogue takes about as long as so many steps along k.
COMPUTE_BOUND_PIXELS = 64  # With so many pixels for each thread, the arithmetic hides the reading of all the weights.
CACHED_FLOATS = 100_000  # What stays in L2 beside a block of inputs.


class QuantizedRows(NamedTuple):
    quantizer: Quantizer
    start: int  # In a task's scratch memory.
    stride: int


class Im2colArgs(NamedTuple):
    patches: Patches
    epilogue: Epilogue
    packed: PackedWeights
    tile: GemmTile
    gather: Body  # Gives a block of A, and the output pixels of its rows.
    sink: Body
    k: int
    row_stride: int
    quantized_rows: QuantizedRows | None
    copies: int  # 1 if a block is copied or quantized before it is multiplied.
    pixels: int
    pixel_tasks: int
    panel_tasks: int


@compiled
def gather_in_place(a: Im2colArgs, first: int, count: int, scratch: Pointer) -> tuple[Pointer, Any]:
    """The input of a 1×1 convolution is the matrix already."""
    return a.patches.x.data + first * a.row_stride, first


@compiled
def gather_im2col(a: Im2colArgs, first: int, count: int, scratch: Pointer) -> tuple[Pointer, Any]:
    pixels, matrix = as_int64(scratch), as_rows(a.tile.format, scratch + INDEX_FLOATS)
    image, row, column = pixel_at(a.patches.grid, first)
    for n in range(count):
        pixels[n] = pixel_index(a.epilogue, image, row, column)
        image, row, column = next_pixel(a.patches.grid, image, row, column)
    im2col(a.patches, None, first, count, MatrixBlock(matrix, a.row_stride, 0, 0, a.patches.x.channels), scratch)
    return matrix, pixels


@compiled
def indexed_epilogue_sink(target: Any, row: int, column: int, total: Lanes) -> None:
    epilogue, pixels, channel = target
    apply_epilogue(epilogue, pixels[row], channel + column, total)


@compiled
def operand(
    quantized: QuantizedRows | None, a: Im2colArgs, matrix: Pointer, rows: int, scratch: Pointer
) -> tuple[Pointer, int, int]:
    """A as the micro-kernel reads it, quantized if need be, with its row stride and its steps along k."""
    if quantized is None:
        return typed_as(matrix, scratch), a.row_stride // a.tile.format.per_word, k_steps(a.tile, a.k)
    quantize_activations(
        quantized.quantizer, matrix, a.row_stride, rows, a.k, scratch + quantized.start, quantized.stride
    )
    return scratch + quantized.start, quantized.stride, k_steps(a.tile, a.k)


@compiled
def im2col_conv(a: Im2colArgs, task: int, scratch: Pointer) -> None:
    tile, packed = a.tile, a.packed
    first_tile, end_tile = partition(ceil_div(a.pixels, tile.mr), task % a.pixel_tasks, a.pixel_tasks)
    first_panel, end_panel = partition(packed.panels, task // a.pixel_tasks, a.panel_tasks)
    blocks = ceil_div(end_tile - first_tile, BLOCK_ROWS // tile.mr)
    for block in range(blocks):
        start, end = partition(end_tile - first_tile, block, blocks)
        # The last tile overlaps the one before, so that no tile is partial.
        first = min((first_tile + start) * tile.mr, a.pixels - tile.mr)
        count = min((end - start) * tile.mr, a.pixels - first)
        floats, pixels = a.gather(a, first, count, scratch)
        matrix, stride, k = operand(a.quantized_rows, a, floats, count, scratch)
        prefetch_stride = ceil_div(tile.nr, end - start) if packed.panel_stride <= CACHED_FLOATS else 0
        ahead = prefetch_region(a.patches, first + count, count * a.copies, (end - start) * (end_panel - first_panel))
        for panel in range(first_panel, end_panel):
            weights = packed.data + panel * packed.panel_stride
            for number in range(end - start):
                prefetch_slice(ahead, (panel - first_panel) * (end - start) + number)
                done = min(number * tile.mr, count - tile.mr)
                rows = matrix + done * stride
                next_weights = weights + (packed.panel_stride + number * prefetch_stride * k), prefetch_stride
                upcoming = next_weights, (rows + tile.mr * stride, tile.mr)
                target = a.epilogue, pixels + done, panel * tile.nr
                gemm_microkernel(tile, strided_rows(rows, stride, k, 1), weights, upcoming, a.sink, target)


def _tasks(
    pixels: int, packed: PackedWeights, wanted: int, copies_input: bool, context: BuildContext
) -> tuple[int, int]:
    """The numbers of tasks along the pixels (m) and along the panels (n)."""
    threads = context.threads
    if packed.panels * packed.width >= pixels * (2 if copies_input else 1) and pixels < COMPUTE_BOUND_PIXELS * threads:
        # The weights outweigh the input, so let each be read by one thread alone.
        panel_tasks = min(packed.panels, wanted, threads if copies_input else wanted)
        return 1 if panel_tasks % threads == 0 else min(threads, ceil_div(wanted, panel_tasks)), panel_tasks
    # Weights that leave the cache are read again for each block, so blocks must not be small.
    most = threads * ceil_div(pixels, threads * BLOCK_ROWS)
    return wanted if packed.floats <= CACHED_FLOATS else min(wanted, most), 1


@dataclass(frozen=True)
class Im2colConv:
    """The `ConvMethod` for any window."""

    format: GemmFormat

    def supports(self, problem: ConvProblem, context: BuildContext) -> bool:
        return problem.filters.fit(self.format) and not suits_direct(problem)

    def cost(self, problem: ConvProblem, context: BuildContext) -> float:
        tile = best_tile(problem.filters.all_filters, context.instructions, self.format)
        return im2col_work(problem.patches, problem.filters, tile).cycles(context)

    def steps(self, problem: ConvProblem, context: BuildContext) -> list[Step]:
        patches, filters, epilogue = problem.patches, problem.filters, problem.epilogue
        k, pixels = filters.taps * filters.all_channels, patches.grid.pixels
        tile = fit_tile(best_tile(filters.all_filters, context.instructions, self.format), pixels)
        packed, steps = packed_weights(problem, tile, None, context)
        cycles = pixels * (k + EPILOGUE_STEPS) * tile_cost(tile, filters.all_filters) * CYCLES_PER_FMA
        in_order = is_pointwise(patches) and epilogue.column_step == epilogue.row_step // patches.grid.width == 1
        # im2col also converts a map that is stored in another format than the micro-kernel's.
        items = tile.format.items_per_word
        readable = patches.x.data.dtype == tile.format.name and patches.x.pixel_stride % items == 0
        pointwise = in_order and (tile.format.quantized or readable)
        gather, sink = (gather_in_place, epilogue_sink) if pointwise else (gather_im2col, indexed_epilogue_sink)
        words = padded_row(ceil_div(k + context.lanes - 1, items), context.lanes)
        stride = patches.x.pixel_stride if pointwise else words * items
        rows = min(pixels, BLOCK_ROWS)
        scratch = 0 if pointwise else INDEX_FLOATS + rows * words
        quantizer = quantizer_of(tile)
        quantized = quantizer and QuantizedRows(quantizer, scratch, quantized_row_words(k, context.lanes, tile.format))
        copies = tile.format.quantized or not pointwise
        pixel_tasks, panel_tasks = _tasks(
            pixels, packed, context.tasks(pixels * packed.panels, cycles), copies, context
        )
        pixel_tasks = min(pixel_tasks, ceil_div(pixels, tile.mr))
        a = Im2colArgs(
            patches=patches,
            epilogue=epilogue,
            packed=packed,
            tile=tile,
            gather=gather,
            sink=sink,
            k=k,
            row_stride=stride,
            quantized_rows=quantized,
            copies=Fixed(copies),
            pixels=pixels,
            pixel_tasks=pixel_tasks,
            panel_tasks=panel_tasks,
        )
        scratch += rows * quantized.stride if quantized else 0
        return [*steps, Step(im2col_conv, a, pixel_tasks * panel_tasks, scratch)]
