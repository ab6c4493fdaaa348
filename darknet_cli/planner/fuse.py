"""Folding what follows a convolution into its epilogue."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from darknet_cli.graph.activation import LINEAR
from darknet_cli.graph.convolution import Convolution, ConvolutionInputs
from darknet_cli.graph.elementwise import Activate, Add, Multiply
from darknet_cli.graph.op import Node
from darknet_cli.graph.values import Shape, Value


def fuse(nodes: Sequence[Node], outputs: Sequence[Value], static: set[Value]) -> list[Node]:
    """A fused convolution takes the place of the last op that it absorbs, where all its inputs are ready."""
    readers = Counter([*outputs, *(value for node in nodes for value in node.operands)])
    kept: list[Node | None] = []
    open_results: dict[Value, tuple[int, Node]] = {}  # Convolutions with a single reader, and their places.
    for node in nodes:
        candidates = dict(open_results.pop(value) for value in node.operands if value in open_results)
        for place in sorted(candidates, reverse=True):
            if fused := _absorb(candidates[place], node, static):
                kept[place], node = None, fused
                break
        if isinstance(node.op, Convolution) and readers[node.outputs[0]] == 1:
            open_results[node.outputs[0]] = len(kept), node
        kept.append(node)
    return [node for node in kept if node]


def _absorb(convolution: Node, follower: Node, static: set[Value]) -> Node | None:
    op, (result,) = convolution.op, convolution.outputs
    assert isinstance(op, Convolution)
    if [output.shape for output in follower.outputs] != [result.shape]:
        return None
    inputs = ConvolutionInputs(*convolution.inputs)
    other = next((value for value in follower.operands if value is not result), result)
    per_filter = other in static and other.shape == Shape(1, 1, 1, result.shape.channels)
    linear = op.activation == LINEAR
    match follower.op:
        case Multiply() if per_filter and linear and not any(inputs[2:]):
            inputs = inputs._replace(gain=other)
        case Add() if per_filter and linear and not inputs.bias:
            inputs = inputs._replace(bias=other)
        case Add() if other.shape == result.shape and not inputs.after:
            inputs = inputs._replace(after=other)
        case Activate(activation) if linear:
            op, inputs = replace(op, activation=activation), inputs._replace(before=inputs.after, after=None)
        case _:
            return None
    return Node(op, inputs, follower.outputs, convolution.layer)
