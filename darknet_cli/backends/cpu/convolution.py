"""Reducing every convolution, transposed or grouped, to the few forms that have kernels."""

from collections.abc import Iterator, Sequence
from typing import Any

from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.costs import best_method
from darknet_cli.backends.cpu.depthwise import depthwise_gradient_steps, depthwise_steps, is_depthwise
from darknet_cli.backends.cpu.direct import direct_steps
from darknet_cli.backends.cpu.expanding import expanding_steps
from darknet_cli.backends.cpu.folding import folded
from darknet_cli.backends.cpu.product import Epilogue, Filters, Patches, Product
from darknet_cli.backends.cpu.sparse import sparse_gradient_steps, sparse_steps
from darknet_cli.backends.cpu.step import Step, parts
from darknet_cli.backends.cpu.strips import needs_strips, strip_steps
from darknet_cli.backends.cpu.weight_gradient import weight_gradient_steps
from darknet_cli.backends.cpu.winograd import winograd_steps
from darknet_cli.graph.convolution import Conv, Convolution, ConvolutionInputs, ConvTranspose, WeightGradient
from darknet_cli.graph.values import CHANNELS, Shape
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lang.memory import Tensor
from darknet_cli.kernels.ops.unary import formula


def convolution_steps(op: Convolution | WeightGradient, tensors: Sequence[Any], context: Context) -> list[Step]:
    if isinstance(op, WeightGradient):
        x, delta, target = tensors
        if op.sparse:
            return sparse_gradient_steps(x, delta, _filters(target, 1), context)
        return _gradient_steps(Patches(x, *op.window, delta.shape), delta, _filters(target, op.groups), context)
    output: Tensor = tensors[-1]
    x, weights, gain, bias, before, after = ConvolutionInputs(*tensors[:-1])
    epilogue = Epilogue(
        output,
        bias.data if bias else context.lasting(output.channels),  # Nothing writes there, so it stays zero.
        before,
        after,
        formula(op.activation),
        float(op.activation.parameter),
        output.height * output.width,
        output.width,
        1,
    )
    pooled = isinstance(op, Conv) and op.pooled
    grid = op.window.slide(x.shape, output.channels) if pooled else output.shape
    product = Product(Patches(x, *op.window, grid), _filters(weights, op.groups), gain and gain.data, epilogue, pooled)
    if isinstance(op, Conv) and op.sparse:
        return sparse_steps(product, context)
    products = _phases(product) if isinstance(op, ConvTranspose) else [product]
    return [step for product in products for step in _product_steps(product, context)]


def _filters(weights: Tensor, groups: int) -> Filters:
    count, channels, rows, columns = weights.shape
    strides = weights.image_stride, weights.row_stride, weights.pixel_stride, 1
    return Filters(
        weights.data, groups, count // groups, channels, rows, columns, count // groups * strides[0], *strides
    )


def _phases(transposed: Product) -> Iterator[Product]:
    """A transposed convolution of stride s is s² plain ones, each with every s-th tap and every s-th output."""
    (x, rows, columns, grid), filters, gain, epilogue, _ = transposed
    for row in range(min(rows.stride, grid.height)):
        down, last_row, row_step = _phase(rows, row)
        for column in range(min(columns.stride, grid.width)):
            across, last_column, column_step = _phase(columns, column)
            height, width = parts(grid.height - row, rows.stride), parts(grid.width - column, columns.stride)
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
            yield Product(
                Patches(x, down, across, Shape(grid.batch, height, width, grid.channels)), flipped, gain, strided
            )


def _phase(span: Span, phase: int) -> tuple[Span, int, int]:
    """The window that yields one phase of the outputs, the last tap that it uses, and the step between its taps."""
    taps = [tap for tap in range(span.kernel) if (phase + span.pad_begin - tap * span.dilation) % span.stride == 0]
    if not taps:
        return Span(kernel=0), 0, 1
    step = taps[1] - taps[0] if len(taps) > 1 else span.stride
    before = (taps[-1] * span.dilation - phase - span.pad_begin) // span.stride
    return Span(len(taps), 1, before, 0, step * span.dilation // span.stride), taps[-1], step


def _moved(epilogue: Epilogue, pixels: int, channel: int, channels: int) -> Epilogue:
    def move(tensor: Any) -> Any:
        return tensor and tensor._replace(data=tensor.data + pixels * tensor.pixel_stride + channel, channels=channels)

    output, bias, before, after = epilogue[:4]
    return epilogue._replace(output=move(output), bias=bias + channel, before=move(before), after=move(after))


def _bundles(patches: Patches, filters: Filters, context: Context) -> Iterator[tuple[Patches, Filters, int]]:
    """Runs of groups with enough filters to fill the lanes, each with the number of its first filter."""
    size = parts(context.lanes, filters.filters)
    for group in range(0, filters.groups, size):
        bundle = filters._replace(
            data=filters.data + group * filters.group_stride, groups=min(size, filters.groups - group)
        )
        x = patches.x.slice(CHANNELS, group * filters.channels, bundle.all_channels)
        yield (
            patches._replace(x=x, grid=patches.grid._replace(channels=bundle.all_filters)),
            bundle,
            group * filters.filters,
        )


def _product_steps(product: Product, context: Context) -> list[Step]:
    if is_depthwise(product.patches, product.filters):
        return depthwise_steps(product, context)
    steps, product = [], folded(product, context)
    for patches, filters, first in _bundles(product.patches, product.filters, context):
        context.free_workspace()
        epilogue = _moved(product.epilogue, 0, first, filters.all_filters)
        bundle = Product(patches, filters, product.gain and product.gain + first, epilogue, product.pooled)
        strips = needs_strips(bundle)
        algorithm, tile, expands = best_method(patches, filters, context, strips, product.pooled)
        if expands:
            steps += expanding_steps(bundle, tile.half, context)
        elif algorithm:
            steps += winograd_steps(bundle, algorithm, tile, context)
        elif strips:
            steps += strip_steps(bundle, tile, context)
        else:
            steps += direct_steps(bundle, tile, context)
    return steps


def _gradient_steps(inputs: Patches, delta: Tensor, target: Filters, context: Context) -> list[Step]:
    if is_depthwise(inputs, target):
        return depthwise_gradient_steps(inputs, delta, target, context)
    steps = []
    for patches, filters, first in _bundles(inputs, target, context):
        context.free_workspace()
        part = delta.slice(CHANNELS, first, filters.all_filters)
        steps += weight_gradient_steps(
            patches, part, filters, best_method(patches, filters, context).algorithm, context
        )
    return steps
