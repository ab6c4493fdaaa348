"""Operator fusion: folds scale, bias, residual add, activation and max-pool into a convolution's epilogue."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from darknet_cli.graph.activation import LINEAR
from darknet_cli.graph.convolution import Conv, Convolution, ConvolutionInputs
from darknet_cli.graph.elementwise import Activate, Add, Multiply
from darknet_cli.graph.op import Node
from darknet_cli.graph.pooling import Pool
from darknet_cli.graph.values import Shape, Value
from darknet_cli.planner.layout import Layout


def fuse(nodes: Sequence[Node], outputs: Sequence[Value], static: set[Value], layout: Layout) -> list[Node]:
    """A fused convolution is scheduled at the last op that it fuses, where all its inputs are ready."""
    consumers = Counter([*outputs, *(value for node in nodes for value in node.operands)])
    kept: list[Node | None] = []
    fusible: dict[Value, tuple[int, Node]] = {}  # Convolutions with one consumer, and their positions.
    for node in nodes:
        candidates = dict(fusible.pop(value) for value in node.operands if value in fusible)
        for position in sorted(candidates, reverse=True):
            convolution = candidates[position]
            if fused := _fuse_epilogue(convolution, node, static) or (
                layout.fuses_pooling and _fuse_max_pool(convolution, node)
            ):
                kept[position], node = None, fused
                break
        if (
            isinstance(node.op, Convolution)
            and consumers[node.outputs[0]] == 1
            and not getattr(node.op, "fused_pool", False)
        ):
            fusible[node.outputs[0]] = len(kept), node
        kept.append(node)
    return [node for node in kept if node]


def _fuse_epilogue(convolution: Node, consumer: Node, static: set[Value]) -> Node | None:
    op, (result,) = convolution.op, convolution.outputs
    assert isinstance(op, Convolution)
    if [output.shape for output in consumer.outputs] != [result.shape]:
        return None
    inputs = ConvolutionInputs(*convolution.inputs)
    other = next((value for value in consumer.operands if value is not result), result)
    per_filter = other in static and other.shape == Shape(1, 1, 1, result.shape.channels)
    linear = op.activation == LINEAR
    match consumer.op:
        case Multiply() if per_filter and linear and not any(inputs[2:]):
            inputs = inputs._replace(gain=other)
        case Add() if per_filter and linear and not inputs.bias:
            inputs = inputs._replace(bias=other)
        case Add() if other.shape == result.shape and not inputs.post_residual:
            inputs = inputs._replace(post_residual=other)
        case Activate(activation) if linear:
            op, inputs = (
                replace(op, activation=activation),
                inputs._replace(pre_residual=inputs.post_residual, post_residual=None),
            )
        case _:
            return None
    return Node(op, inputs, consumer.outputs, convolution.layer)


def _fuse_max_pool(convolution: Node, consumer: Node) -> Node | None:
    """Fuse a 2×2 max-pool, which commutes with a monotonic activation. That spares writing the largest maps."""
    op, pool, (_, height, width, _) = convolution.op, consumer.op, convolution.outputs[0].shape
    if not (isinstance(op, Conv) and isinstance(pool, Pool) and pool.kind == "max" and not pool.return_indices):
        return None
    is_2x2 = all(span[:3] == (2, 2, 0) and span.pad_end < 2 for span in pool.window) and height % 2 == width % 2 == 0
    # A 1×1 filter reads its input in place, which gains more.
    plain = op.window.columns.kernel > 1 and op.groups == op.window.columns.dilation == op.window.rows.dilation == 1
    _, _, _, _, pre_residual, post_residual = ConvolutionInputs(*convolution.inputs)
    if not is_2x2 or op.activation.function != "rectify" or not plain or pre_residual or post_residual:
        return None
    return Node(replace(op, fused_pool=True), convolution.inputs, consumer.outputs, convolution.layer)
