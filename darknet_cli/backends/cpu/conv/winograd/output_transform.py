"""Winograd's output transform, Aᵀ·m·A, of each tile of sums, followed by the epilogue."""

from dataclasses import replace
from typing import Any, NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import transform_2d
from darknet_cli.backends.cpu.conv.im2col import load_cell, next_pixel
from darknet_cli.backends.cpu.conv.problem import ConvProblem, Patches, apply_epilogue, pixel_index
from darknet_cli.backends.cpu.conv.winograd.input_transform import tiles_of
from darknet_cli.backends.cpu.conv.winograd.matrices import TransformMatrix, Winograd
from darknet_cli.backends.cpu.runtime.memory import odd_lines
from darknet_cli.graph.values import Shape
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, pixel_at
from darknet_cli.kernels.lang.launch import Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer
from darknet_cli.kernels.ops.epilogue import Epilogue


class OutputTransformArgs(NamedTuple):
    """The arguments of the output transform, which reads sums laid out as [position][tile][filter]."""

    tiles: Patches  # Those of the output.
    outputs: Shape
    epilogue: Epilogue
    matrix: TransformMatrix
    width: int
    sum_stride: int


def output_transform_args(problem: ConvProblem, algorithm: Winograd, width: int, block: int) -> OutputTransformArgs:
    output, span = problem.epilogue.output, Span(*[algorithm.outputs >> problem.fused_pool] * 2)
    tiles = Patches(output, span, span, tiles_of(problem.patches, algorithm).grid)
    grid = output.shape if problem.fused_pool else problem.patches.grid
    matrix = replace(algorithm.output_transform, fused_pool=problem.fused_pool)
    return OutputTransformArgs(
        tiles=tiles,
        outputs=grid,
        epilogue=problem.epilogue,
        matrix=matrix,
        width=Fixed(width),
        sum_stride=odd_lines(block * width),
    )


@compiled
def output_sink(target: Any, i: int, j: int, total: Lanes) -> None:
    epilogue, pixel, rows, columns, channel = target
    if i < rows and j < columns:
        apply_epilogue(epilogue, pixel + pixel_index(epilogue, 0, i, j), channel, total)


@compiled
def transform_outputs(a: OutputTransformArgs, first: int, count: int, sums: Pointer, channel: int) -> None:
    image, row, column = pixel_at(a.tiles.grid, first)
    for n in range(count):
        top, left = row * a.matrix.rows, column * a.matrix.rows
        pixel = pixel_index(a.epilogue, image, top, left)
        for lane in range(0, min(a.width, a.outputs.channels - channel), lane_count()):
            origin = sums + (n * a.width + lane), a.matrix.columns * a.sum_stride, a.sum_stride, lane_count()
            target = a.epilogue, pixel, a.outputs.height - top, a.outputs.width - left, channel + lane
            transform_2d(a.matrix, load_cell, origin, output_sink, target)
        image, row, column = next_pixel(a.tiles.grid, image, row, column)
