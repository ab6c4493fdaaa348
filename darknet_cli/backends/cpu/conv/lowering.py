"""Lowering convolution ops to the problems that the methods take.

A transposed convolution becomes plain ones, and a grouped one becomes block-diagonal GEMMs.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv import selection
from darknet_cli.backends.cpu.conv.method import ConvMethod
from darknet_cli.backends.cpu.conv.pixel_packing import pack_pixels
from darknet_cli.backends.cpu.conv.problem import ConvProblem, Filters, GradientProblem, Patches
from darknet_cli.backends.cpu.conv.selection import Problem
from darknet_cli.backends.cpu.runtime.step import Step
from darknet_cli.graph.convolution import Conv, Convolution, ConvolutionInputs, ConvTranspose, WeightGradient
from darknet_cli.graph.values import CHANNELS, Shape
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.memory import Tensor
from darknet_cli.kernels.ops.epilogue import Epilogue
from darknet_cli.kernels.ops.unary import formula


def convolution_steps(op: Convolution | WeightGradient, tensors: Sequence[Any], context: BuildContext) -> list[Step]:
    if isinstance(op, WeightGradient):
        x, delta, target = tensors
        patches = Patches(x, *op.window, delta.shape)
        return _gradient_steps(GradientProblem(patches, _filters(target, op.groups), delta, op.sparse), context)
    output: Tensor = tensors[-1]
    x, weights, gain, bias, pre_residual, post_residual = ConvolutionInputs(*tensors[:-1])
    epilogue = Epilogue(
        output=output,
        bias=bias.data
        if bias
        else context.workspace.persistent(output.channels),  # Nothing writes there, so it stays zero.
        pre_residual=pre_residual,
        post_residual=post_residual,
        function=formula(op.activation),
        parameter=float(op.activation.parameter),
        image_step=output.height * output.width,
        row_step=output.width,
        column_step=1,
    )
    fused_pool = isinstance(op, Conv) and op.fused_pool
    grid = op.window.slide(x.shape, output.channels) if fused_pool else output.shape
    problem = ConvProblem(
        patches=Patches(x, *op.window, grid),
        filters=_filters(weights, op.groups),
        gain=gain and gain.data,
        epilogue=epilogue,
        fused_pool=fused_pool,
        sparse=isinstance(op, Conv) and op.sparse,
    )
    problems = _phases(problem) if isinstance(op, ConvTranspose) else [problem]
    return [step for problem in problems for step in _problem_steps(problem, context)]


def _filters(weights: Tensor, groups: int) -> Filters:
    count, channels, rows, columns = weights.shape
    return Filters(
        data=weights.data,
        groups=groups,
        filters=count // groups,
        channels=channels,
        rows=rows,
        columns=columns,
        group_stride=count // groups * weights.image_stride,
        filter_stride=weights.image_stride,
        channel_stride=weights.row_stride,
        row_stride=weights.pixel_stride,
        column_stride=1,
    )


def _phases(transposed: ConvProblem) -> Iterator[ConvProblem]:
    """Polyphase decomposition: stride s makes s² plain convolutions, each of every s-th tap and output."""
    (x, rows, columns, grid), filters, gain, epilogue = transposed[:4]
    for row in range(min(rows.stride, grid.height)):
        down, last_row, row_step = _phase(rows, row)
        for column in range(min(columns.stride, grid.width)):
            across, last_column, column_step = _phase(columns, column)
            height, width = ceil_div(grid.height - row, rows.stride), ceil_div(grid.width - column, columns.stride)
            flipped = filters._replace(
                data=filters.data + last_row * filters.row_stride + last_column * filters.column_stride,
                filters=filters.channels,
                channels=filters.filters,
                rows=down.kernel,
                columns=across.kernel,
                filter_stride=filters.channel_stride,
                channel_stride=filters.filter_stride,
                row_stride=-row_step * filters.row_stride,
                column_stride=-column_step * filters.column_stride,
            )
            shifted = _moved(epilogue, row * grid.width + column, 0, grid.channels)
            strided = shifted._replace(row_step=rows.stride * grid.width, column_step=columns.stride)
            yield ConvProblem(
                Patches(x, down, across, Shape(grid.batch, height, width, grid.channels)), flipped, gain, strided
            )


def _phase(span: Span, phase: int) -> tuple[Span, int, int]:
    """The window that yields one phase of the outputs, the last tap that it uses, and the step between its taps."""
    taps = [tap for tap in range(span.kernel) if (phase + span.pad_begin - tap * span.dilation) % span.stride == 0]
    if not taps:
        return Span(kernel=0), 0, 1
    step = taps[1] - taps[0] if len(taps) > 1 else span.stride
    before = (taps[-1] * span.dilation - phase - span.pad_begin) // span.stride
    return Span(kernel=len(taps), pad_begin=before, dilation=step * span.dilation // span.stride), taps[-1], step


def _moved(epilogue: Epilogue, pixels: int, channel: int, channels: int) -> Epilogue:
    def move(tensor: Any) -> Any:
        return tensor and tensor._replace(data=tensor.data + pixels * tensor.pixel_stride + channel, channels=channels)

    output, bias, pre_residual, post_residual = epilogue[:4]
    return epilogue._replace(
        output=move(output), bias=bias + channel, pre_residual=move(pre_residual), post_residual=move(post_residual)
    )


def _group_blocks(patches: Patches, filters: Filters, context: BuildContext) -> Iterator[tuple[Patches, Filters, int]]:
    """Runs of groups that have enough filters to fill a vector, each with the index of its first filter."""
    size = ceil_div(context.lanes, filters.filters)
    for group in range(0, filters.groups, size):
        block = filters._replace(
            data=filters.data + group * filters.group_stride, groups=min(size, filters.groups - group)
        )
        x = patches.x.slice(CHANNELS, group * filters.channels, block.all_channels)
        yield (
            patches._replace(x=x, grid=patches.grid._replace(channels=block.all_filters)),
            block,
            group * filters.filters,
        )


def _problem_steps(problem: ConvProblem, context: BuildContext) -> list[Step]:
    if special := selection.select(selection.SPECIAL_METHODS, problem, context):
        return special.steps(problem, context)
    steps, problem = [], pack_pixels(problem, context)
    for patches, filters, first in _group_blocks(problem.patches, problem.filters, context):
        epilogue = _moved(problem.epilogue, 0, first, filters.all_filters)
        block = problem._replace(
            patches=patches, filters=filters, gain=problem.gain and problem.gain + first, epilogue=epilogue
        )
        steps += _cheapest_steps(selection.general_methods(context), block, context)
    return steps


def _gradient_steps(problem: GradientProblem, context: BuildContext) -> list[Step]:
    if special := selection.select(selection.SPECIAL_GRADIENT_METHODS, problem, context):
        return special.steps(problem, context)
    steps = []
    for patches, filters, first in _group_blocks(problem.patches, problem.filters, context):
        block = GradientProblem(patches, filters, problem.delta.slice(CHANNELS, first, filters.all_filters))
        steps += _cheapest_steps(selection.general_gradient_methods(context), block, context)
    return steps


def _cheapest_steps(methods: Sequence[ConvMethod[Problem]], problem: Problem, context: BuildContext) -> list[Step]:
    method = selection.select(methods, problem, context)
    assert method, "im2col or the direct method supports every problem"
    context.workspace.reset_scratch()
    return method.steps(problem, context)
