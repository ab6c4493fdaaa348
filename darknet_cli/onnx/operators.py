"""Each op of the graph as ONNX operators. Here values are (batch, channels, height, width)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.graph.activation import Activation
from darknet_cli.graph.convolution import Convolution, ConvolutionInputs, ConvTranspose
from darknet_cli.graph.elementwise import Activate, Add, Multiply, Scale, SumTo
from darknet_cli.graph.losses import LOGISTIC, SOFTMAX, SegmentActivation
from darknet_cli.graph.movement import Concatenate, Gather, Slice
from darknet_cli.graph.op import Node, Op
from darknet_cli.graph.pooling import Pool, Upsample
from darknet_cli.graph.values import Shape, Value
from darknet_cli.graph.window import Span, Window
from darknet_cli.layers.tensor_ops import planar_indices
from darknet_cli.onnx.activations import FORMULAS
from darknet_cli.onnx.builder import Builder, OnnxTensor
from darknet_cli.onnx.patterns import as_transposition

PLANAR = (0, 3, 1, 2)
"""For each of ONNX's axes, the graph's."""

LARGE_MATRIX = 1 << 18
"""Connected layers of this many weights become Gemm.

Smaller ones, as in squeeze-and-excitation, stay convolutions, so that a runtime keeps its layout across them.
"""


def planar(shape: Shape) -> tuple[int, int, int]:
    return shape.channels, shape.height, shape.width


@dataclass
class Values:
    """The ONNX tensor of each graph value. Those that do not depend on the input are `known`, as NHWC constants."""

    builder: Builder
    input: OnnxTensor
    known: Mapping[Value, NDArray[Any]]
    tensors: dict[Value, OnnxTensor]

    def __getitem__(self, value: Value) -> OnnxTensor:
        if value not in self.tensors:
            self.tensors[value] = self.builder.tensor(self.known[value].transpose(PLANAR))
        return self.tensors[value]

    def batched(self, value: Value) -> OnnxTensor:
        """For operators that do not broadcast: a constant is expanded along the batch, by adding it to zeros."""
        if value not in self.known:
            return self[value]
        return self.input.apply("Slice", [0, 0, 0], [1, 1, 1], [1, 2, 3]) * 0 + self[value]


@singledispatch
def emit(op: Op, node: Node, values: Values) -> OnnxTensor:
    """The output of a node whose inputs are among the values."""
    raise DarknetError(f"ONNX has no form of its op {type(op).__name__}")


def _activated(x: OnnxTensor, activation: Activation) -> OnnxTensor:
    if activation.function not in FORMULAS:
        raise DarknetError(f"ONNX has no form of its activation {activation.function}")
    return FORMULAS[activation.function](x, activation.parameter)


@emit.register
def _activate(op: Activate, node: Node, values: Values) -> OnnxTensor:
    return _activated(values[node.operands[0]], op.activation)


@emit.register
def _combine(op: Add | Multiply, node: Node, values: Values) -> OnnxTensor:
    a, b = (values[value] for value in node.operands)
    return a + b if isinstance(op, Add) else a * b


@emit.register
def _scale(op: Scale, node: Node, values: Values) -> OnnxTensor:
    return values[node.operands[0]] * op.gain + op.shift


@emit.register
def _sum(op: SumTo, node: Node, values: Values) -> OnnxTensor:
    (x,) = node.operands
    return values[x].apply("ReduceSum", [axis for axis, own in enumerate(PLANAR) if op.shape[own] != x.shape[own]])


@emit.register
def _convolve(op: Convolution, node: Node, values: Values) -> OnnxTensor:
    x, weights, gain, bias, pre_residual, post_residual = ConvolutionInputs(*node.inputs)
    assert x and weights
    kernels, shifts = values.known[weights], [values.known[bias].ravel()] if bias else []
    if gain:
        assert op.groups == 1 or not isinstance(op, ConvTranspose)
        kernels = kernels * np.moveaxis(values.known[gain], 3, 1 if isinstance(op, ConvTranspose) else 0)
    settings = {"group": op.groups, "dilations": [span.dilation for span in op.window], **_geometry(op.window)}
    if isinstance(op, ConvTranspose):
        y = values[x].apply("ConvTranspose", kernels, *shifts, **settings)
    elif x.shape.pixels == op.groups == 1 and op.window == Window() and kernels.size >= LARGE_MATRIX:
        rows = values[x].reshape(x.shape.channels)
        y = rows.apply("Gemm", kernels[:, :, 0, 0], *shifts, transB=1).reshape(len(kernels), 1, 1)
    else:
        y = values[x].apply("Conv", kernels, *shifts, **settings)
    y = _activated(y + values[pre_residual] if pre_residual else y, op.activation)
    return y + values[post_residual] if post_residual else y


def _geometry(window: Window) -> dict[str, Any]:
    return {
        "kernel_shape": [span.kernel for span in window],
        "strides": [span.stride for span in window],
        "pads": [span.pad_begin for span in window] + [span.pad_end for span in window],
    }


@emit.register
def _pool(op: Pool, node: Node, values: Values) -> OnnxTensor:
    x, (_, height, width, _) = values[node.operands[0]], node.operands[0].shape
    rows, columns = window = Window(*map(_trim_unused_padding, op.window, (height, width)))
    if op.kind == "max":
        return x.apply("MaxPool", **_geometry(window))
    if op.kind == "mean":
        is_global = window == (Span(height), Span(width))
        return x.apply("GlobalAveragePool") if is_global else x.apply("AveragePool", **_geometry(window))
    if any(pads := [0, 0, rows.pad_begin, columns.pad_begin, 0, 0, rows.pad_end, columns.pad_end]):
        x = x.apply("Pad", pads)
    unpadded = Window(*(Span(span.kernel, span.stride) for span in window))
    return x if unpadded == Window() else x.apply("AveragePool", **_geometry(unpadded)) * window.taps


def _trim_unused_padding(span: Span, length: int) -> Span:
    """Darknet pads a 2×2 pool whether or not a window reaches the padding. Runtimes are faster without."""
    return span._replace(
        pad_end=max(0, (span.outputs(length) - 1) * span.stride + span.reach - span.pad_begin - length)
    )


@emit.register
def _upsample(op: Upsample, node: Node, values: Values) -> OnnxTensor:
    scales = values.builder.constant(np.array([1, 1, op.stride, op.stride], np.float32))
    return values[node.operands[0]].apply(
        "Resize", None, scales, mode="nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"
    )


@emit.register
def _slice(op: Slice, node: Node, values: Values) -> OnnxTensor:
    return values[node.operands[0]].slice(PLANAR.index(op.axis), op.start, op.length)


@emit.register
def _concatenate(op: Concatenate, node: Node, values: Values) -> OnnxTensor:
    return values.builder.concatenate([*map(values.batched, node.operands)], PLANAR.index(op.axis))


@emit.register
def _gather(op: Gather, node: Node, values: Values) -> OnnxTensor:
    (x, table), size = node.operands, node.operands[0].shape.size
    (numbers,) = values.known[table].transpose(PLANAR)  # Only gradients have more than one term.
    order = np.append(np.argsort(planar_indices(x), axis=None), size)[numbers.ravel()]  # −1 becomes a zero at the end.
    y = values[x]
    if transposition := as_transposition(order, size):
        shape, axes = transposition
        y = y.reshape(*shape).transpose(0, *(axis + 1 for axis in axes)) if len(axes) > 1 else y
    else:
        y = y.reshape(size)
        y = (y.apply("Pad", [0, 0, 0, 1]) if size in order else y).apply("Gather", order, axis=1)
    return y.reshape(*numbers.shape)


@emit.register
def _segment_activation(op: SegmentActivation, node: Node, values: Values) -> OnnxTensor:
    x, table = node.operands
    segments = values.known[table][0, 0]
    period = _period(segments[:, 1:])  # Each anchor has the same segments, so one set of operators serves them all.
    groups = len(segments) // period
    y, parts = values[x].reshape(groups, x.shape.channels // groups, x.shape.pixels), []
    for start, length, kind in segments[:period].tolist():
        part = y.slice(2, start, length) if period > 1 else y
        if kind == SOFTMAX:
            part = (part / op.temperature).apply("Softmax", axis=2)
        parts.append(part.apply("Sigmoid") if kind == LOGISTIC else part)
    return values.builder.concatenate(parts, 2).reshape(*planar(x.shape))


def _period(rows: NDArray[np.int32]) -> int:
    divisors = (length for length in range(1, len(rows) + 1) if len(rows) % length == 0)
    return next(length for length in divisors if np.array_equal(rows[length:], rows[:-length]))
