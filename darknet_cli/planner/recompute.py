"""Activation recomputation, or gradient checkpointing (Chen and others, 2016): a little time for much memory."""

from collections.abc import Sequence

from darknet_cli.graph.batch_norm import BatchNorm
from darknet_cli.graph.convolution import WeightGradient
from darknet_cli.graph.elementwise import Scale
from darknet_cli.graph.movement import Concatenate, Slice
from darknet_cli.graph.op import Node
from darknet_cli.graph.values import Storage, Value


def recompute(nodes: Sequence[Node], min_size: int) -> list[Node]:
    """Recompute large batch norm outputs for their weight gradients, instead of keeping them from the forward pass.

    The backward pass needs each batch norm's input anyway, so its output is one cheap pass away.
    """
    producers = {output: node for node in nodes for output in node.outputs}
    result: list[Node] = []

    def is_cheap(value: Value) -> bool:
        node = producers.get(value)
        if node and isinstance(node.op, Slice | Concatenate):
            return all(map(is_cheap, node.operands))
        from_input = node and isinstance(node.op, Scale) and node.operands[0].storage is Storage.INPUT
        return bool(from_input or (node and isinstance(node.op, BatchNorm)))

    def rematerialize(value: Value, layer: int) -> Value:
        node, copy = producers[value], Value(value.shape)
        is_view = isinstance(node.op, Slice | Concatenate)
        inputs = tuple(rematerialize(part, layer) for part in node.operands) if is_view else node.inputs
        result.append(Node(node.op, inputs, (copy,), layer))
        return copy

    for node in nodes:
        if isinstance(node.op, WeightGradient) and (x := node.operands[0]).shape.size >= min_size and is_cheap(x):
            node = Node(node.op, (rematerialize(x, node.layer), *node.inputs[1:]), (), node.layer)
        result.append(node)
    return result
