"""Winograd's input transform, Bᵀ·d·B, of each tile of the input."""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import as_rows, transform_2d, typed_as
from darknet_cli.backends.cpu.conv.im2col import MatrixBlock, copy_windows, load_cell, next_pixel, store_cell
from darknet_cli.backends.cpu.conv.problem import Patches
from darknet_cli.backends.cpu.conv.winograd.matrices import TransformMatrix, Winograd
from darknet_cli.backends.cpu.gemm.formats import GemmFormat
from darknet_cli.backends.cpu.gemm.quantizers import Quantizer, quantize_activations
from darknet_cli.backends.cpu.runtime.memory import odd_lines
from darknet_cli.backends.cpu.runtime.step import partition
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import index_of, lane_count, pixel_at
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer


def tiles_of(patches: Patches, algorithm: Winograd) -> Patches:
    """The overlapping windows that each yield a whole tile of outputs."""
    rows, columns = (
        span._replace(kernel=algorithm.side, stride=algorithm.outputs * span.stride)
        for span in (patches.rows, patches.columns)
    )
    batch, height, width, channels = patches.grid
    grid = Shape(batch, ceil_div(height, algorithm.outputs), ceil_div(width, algorithm.outputs), channels)
    return Patches(patches.x, rows, columns, grid)


@compiled
def transform_window(matrix: Any, window: tuple[Pointer, int, int, int], block: MatrixBlock, n: int) -> None:
    """Into row n of each position's matrix. The window is its start, its two strides and its channels."""
    source, row_stride, column_stride, channels = window
    for channel in range(0, block.channels, lane_count()):
        origin = source + channel, row_stride, column_stride, channels - channel
        cells = block.data + channel, block.row_stride, n, matrix.rows * block.position_stride, block.position_stride
        transform_2d(matrix, load_cell, origin, store_cell, cells)


@compiled
def transform_patches(
    patches: Patches, matrix: Any, first: int, count: int, block: MatrixBlock, staging: Pointer
) -> None:
    """Row n of each position's matrix comes from window `first + n`. `staging` has room for one window."""
    x, size, window = patches.x, patches.rows.kernel, typed_as(staging, patches.x.data)
    image, row, column = pixel_at(patches.grid, first)
    for n in range(count):
        top = row * patches.rows.stride - patches.rows.pad_begin
        left = column * patches.columns.stride - patches.columns.pad_begin
        source, row_stride, column_stride = (
            x.data + index_of(x, image, top, left, block.channel),
            x.row_stride,
            x.pixel_stride,
        )
        if not (0 <= top <= x.height - size and 0 <= left <= x.width - size):
            copy_windows(patches, image, top, left, 1, MatrixBlock(window, 0, 0, block.channel, block.channels), 0)
            source, row_stride, column_stride = window, size * block.channels, block.channels
        transform_window(matrix, (source, row_stride, column_stride, x.channels - block.channel), block, n)
        image, row, column = next_pixel(patches.grid, image, row, column)


class InputTransformArgs(NamedTuple):
    """The arguments of the input transform, which writes a row of each position's A for each tile."""

    tiles: Patches
    matrix: TransformMatrix
    format: GemmFormat
    quantizer: Quantizer | None
    rows: MatrixBlock  # Its data is shared by all tasks, or else stands for each task's scratch.


@compiled
def transform_inputs(
    a: InputTransformArgs, quantizer: Quantizer | None, first: int, count: int, data: Pointer, scratch: Pointer
) -> None:
    _, row_stride, position_stride, _, channels = a.rows
    if quantizer is None:
        items = a.format.items_per_word
        rows = MatrixBlock(as_rows(a.format, data), row_stride * items, position_stride * items, 0, channels)
        transform_patches(a.tiles, a.matrix, first, count, rows, scratch)
    else:
        positions, stride = a.matrix.rows**2, odd_lines(channels)
        floats = MatrixBlock(scratch + positions * channels, 0, stride, 0, channels)
        for n in range(count):
            transform_patches(a.tiles, a.matrix, first + n, 1, floats, scratch)
            quantize_activations(
                quantizer, floats.data, stride, positions, channels, data + n * row_stride, position_stride
            )


@compiled
def transform_shared_inputs(arguments: tuple[InputTransformArgs, int, int], task: int, scratch: Pointer) -> None:
    """Transforms all of the input, for tasks that then divide the filters among them."""
    a, count, tasks = arguments
    first, end = partition(count, task, tasks)
    transform_inputs(a, a.quantizer, first, end - first, a.rows.data + first * a.rows.row_stride, scratch)
