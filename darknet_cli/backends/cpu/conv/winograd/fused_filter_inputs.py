"""The input transform of fused_filter.py, written as [tile][position][channel].

A side of 4n + 1, such as 13, ends in tiles with a single output, which needs three inputs. If the next two inputs
repeat the second and third, the positions of the points ±2 come out as zero, and that of ∞ feeds only the fourth
output. So only three of the six positions need multiplying.
"""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.im2col import MatrixBlock, copy_run, copy_windows
from darknet_cli.backends.cpu.conv.problem import Patches
from darknet_cli.backends.cpu.conv.winograd.fused_filter_weights import SIDE, TAPS
from darknet_cli.backends.cpu.conv.winograd.input_transform import tiles_of, transform_window
from darknet_cli.backends.cpu.conv.winograd.matrices import F4X3, TransformMatrix
from darknet_cli.backends.cpu.gemm.formats import GemmFormat
from darknet_cli.backends.cpu.gemm.quantize import quantized_row_words
from darknet_cli.backends.cpu.gemm.quantizers import Quantizer, quantize_activations, quantizer_of
from darknet_cli.backends.cpu.gemm.tile import GemmTile
from darknet_cli.backends.cpu.runtime.memory import LINE_FLOATS, odd_lines, round_up
from darknet_cli.backends.cpu.runtime.step import Step
from darknet_cli.kernels.lang.lanes import pixel_at
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer


class FusedInputArgs(NamedTuple):
    tiles: Patches
    input_transform: TransformMatrix
    rows: MatrixBlock
    quantizer: Quantizer | None
    single_row: int  # The row of tiles with a single output, or −1.
    single_column: int


@compiled
def transform_tile(a: FusedInputArgs, tile: int, staging: Pointer) -> None:
    (image, row, column), pixel = pixel_at(a.tiles.grid, tile), a.rows.channels
    _, down, across, _ = a.tiles
    top, left = row * down.stride - down.pad_begin, column * across.stride - across.pad_begin
    copy_windows(a.tiles, image, top, left, 1, MatrixBlock(staging, 0, 0, 0, pixel), 0)
    if column == a.single_column:
        for line in range(0, SIDE * SIDE * pixel, SIDE * pixel):
            copy_run(staging + (line + pixel), 2 * pixel, staging + (line + TAPS * pixel), 2 * pixel)
    if row == a.single_row:
        copy_run(staging + SIDE * pixel, 2 * SIDE * pixel, staging + TAPS * SIDE * pixel, 2 * SIDE * pixel)
    write_rows(a, a.quantizer, (staging, SIDE * pixel, pixel, pixel), tile, staging + SIDE * SIDE * pixel)


@compiled
def write_rows(a: FusedInputArgs, quantizer: Quantizer | None, window: Any, tile: int, floats: Pointer) -> None:
    data, row_stride, position_stride, _, channels = a.rows
    if quantizer is None:
        transform_window(a.input_transform, window, a.rows, tile)
    else:
        stride = odd_lines(channels)
        transform_window(a.input_transform, window, MatrixBlock(floats, 0, stride, 0, channels), 0)
        quantize_activations(
            quantizer, floats, stride, SIDE * SIDE, channels, data + tile * row_stride, position_stride
        )


def single_output_tile(side: int) -> int:
    """The number of the tile along this side that has a single output, or −1."""
    return side // F4X3.outputs if side % F4X3.outputs == 1 else -1


def input_transform_step(
    patches: Patches, padded_tiles: int, format: GemmFormat, context: BuildContext
) -> tuple[MatrixBlock, Step]:
    """Where the rows will lie, with room for so many tiles, and the step that writes them."""
    lanes, tiles = context.lanes, tiles_of(patches, F4X3)
    channels = round_up(patches.x.channels, lanes)
    stride = quantized_row_words(channels, lanes, format) if format.quantized else odd_lines(channels)
    rows = MatrixBlock(
        context.workspace.scratch(padded_tiles * SIDE * SIDE * stride), SIDE * SIDE * stride, stride, 0, channels
    )
    a = FusedInputArgs(
        tiles=tiles,
        input_transform=F4X3.input_transform,
        rows=rows,
        quantizer=quantizer_of(GemmTile(1, 1, lanes, format)),
        single_row=single_output_tile(patches.grid.height),
        single_column=single_output_tile(patches.grid.width),
    )
    return rows, Step(transform_tile, a, tiles.grid.pixels, SIDE * SIDE * (2 * channels + LINE_FLOATS))
