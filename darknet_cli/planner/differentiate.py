"""Reverse-mode automatic differentiation: appends the backward pass to a graph."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

from darknet_cli.graph.elementwise import Assign
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.op import Node, Part
from darknet_cli.graph.values import BATCH, CHANNELS, Parameter, Shape, Value


def differentiate(graph: Graph, wanted: Sequence[Value] = ()) -> dict[Value, Value]:
    """Back-propagate the δ that heads emitted, accumulating into the gradients of trainable parameters.

    Returns δ of the wanted values.
    """
    backward = _Backward(graph, wanted)
    for value, delta in graph.deltas:
        backward.accumulate_delta(value, delta)
    for node in reversed(backward.forward):
        backward.visit(node)
    return {value: backward.total(value) or _zeros(graph, value.shape) for value in wanted}


class _Backward:
    def __init__(self, graph: Graph, wanted: Sequence[Value]) -> None:
        self.graph = graph
        self.forward = list(graph.nodes)
        self.received: dict[Value, list[Value | Part]] = defaultdict(list)
        self.requires_grad = set(wanted)  # The values whose δ reaches a parameter or a wanted value.
        self.first_use: dict[Parameter, Node] = {}
        for node in self.forward:
            for value in node.operands:
                if (target := graph.gradient_of(value)) and target.parameter:
                    self.requires_grad.add(value)
                    self.first_use.setdefault(target.parameter, node)
            for output in node.outputs:
                sources = [graph.delta_redirects[output]] if output in graph.delta_redirects else node.operands
                if not self.requires_grad.isdisjoint(sources):
                    self.requires_grad.add(output)

    def accumulate_delta(self, value: Value | None, delta: Value | Part | None) -> None:
        if value is None or delta is None or value not in self.requires_grad:
            return
        if not (target := self.graph.gradient_of(value)):
            self.received[value].append(delta)
            return
        if isinstance(delta, Part):
            delta, axis, start = delta
            target = self.graph.slice(target, axis, start, delta.shape[axis])
        self.graph.apply_all(Assign(accumulate=True), target, delta)

    def visit(self, node: Node) -> None:
        graph = self.graph
        graph.layer = node.layer
        for position, output in enumerate(node.outputs):
            if output in graph.delta_redirects:
                self.accumulate_delta(graph.delta_redirects[output], self.total(output))
            elif position == 0 and (delta := self.total(output)):
                for value, part in zip(node.inputs, node.op.gradient(graph, node, delta), strict=False):
                    self.accumulate_delta(value, part)
        # As early as possible, so that the inputs and δ that they read can be freed.
        for key in [key for key in graph.weight_gradients if self.first_use[key[1]] is node]:
            self._add_weight_gradients(graph.weight_gradients.pop(key))

    def _add_weight_gradients(self, uses: list[Node]) -> None:
        by_shape: dict[Shape, list[list[Value]]] = defaultdict(list)
        for use in reversed(uses):
            by_shape[use.operands[0].shape].append(use.operands)
        for same_shape in by_shape.values():
            inputs, deltas, targets = zip(*same_shape, strict=True)
            joined = (self.graph.concatenate(values, BATCH) for values in (inputs, deltas))
            self.graph.apply_all(uses[0].op, *joined, targets[0])

    def total(self, value: Value) -> Value | None:
        """A value's accumulated δ."""
        received = self.received[value]
        if not received:
            return None
        wholes = [delta for delta in received if isinstance(delta, Value)]
        for axis in (BATCH, CHANNELS):
            if parts := [delta for delta in received if isinstance(delta, Part) and delta.axis == axis]:
                wholes = [self._join(value.shape, axis, parts + [Part(whole, axis, 0) for whole in wholes])]
        self.received[value] = [total := reduce(self.graph.add, wholes)]
        return total

    def _join(self, shape: Shape, axis: int, parts: list[Part]) -> Value:
        """Sum δ of slices without zero padding: split at every slice's ends, add up each segment, and concatenate."""
        graph = self.graph
        cuts = sorted({0, shape[axis]}.union(*((start, start + delta.shape[axis]) for delta, _, start in parts)))
        segments = []
        for low, high in pairwise(cuts):
            terms = [
                graph.slice(delta, axis, low - start, high - low)
                for delta, _, start in parts
                if start <= low < start + delta.shape[axis]
            ]
            segments.append(reduce(graph.add, terms) if terms else _zeros(graph, shape.resized(axis, high - low)))
        return graph.concatenate(segments, axis)


def _zeros(graph: Graph, shape: Shape) -> Value:
    return graph.broadcast(graph.constant(0), shape)
