"""Element-wise ops, broadcasting, and the reduction that is its gradient."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknet_cli.graph.activation import Activation
from darknet_cli.graph.op import Deltas, Node, Op
from darknet_cli.graph.values import Shape, Value

if TYPE_CHECKING:
    from darknet_cli.graph.graph import Graph


class Elementwise(Op):
    """The inputs broadcast: axes of length 1 are repeated to fit the other input."""

    overwrites = (0, 1)

    def shapes(self, *inputs: Value) -> list[Shape]:
        shape = Shape(*map(max, zip(*(value.shape for value in inputs), strict=True)))
        assert all(length in (1, full) for value in inputs for length, full in zip(value.shape, shape, strict=True))
        return [shape]


@dataclass(frozen=True)
class Add(Elementwise):
    """(a, b) → a + b."""

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        return [graph.sum_to(delta, value.shape) for value in node.operands]


@dataclass(frozen=True)
class Multiply(Elementwise):
    """(a, b) → a·b."""

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        a, b = node.operands
        return graph.sum_to(graph.multiply(delta, b), a.shape), graph.sum_to(graph.multiply(delta, a), b.shape)


@dataclass(frozen=True)
class Scale(Elementwise):
    """(x) → gain·x + shift. x may hold bytes."""

    gain: float
    shift: float = 0.0

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        return [graph.scale(delta, self.gain)]


@dataclass(frozen=True)
class Activate(Elementwise):
    """(x) → activation(x)."""

    activation: Activation

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        return [graph.apply(ActivateGradient(self.activation), delta, node.inputs[0])]


@dataclass(frozen=True)
class ActivateGradient(Elementwise):
    """(δ, x) → δ·activation′(x)."""

    activation: Activation


@dataclass(frozen=True)
class Gate(Op):
    """(gate, x, optional addend) → logistic(gate)·activation(x) + addend, the fused gate of an LSTM or GRU."""

    activation: Activation

    def shapes(self, gate: Value, x: Value, addend: Value | None) -> list[Shape]:
        assert gate.shape == x.shape == (addend or x).shape
        return [x.shape]

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        return *graph.apply_all(GateGradient(self.activation), delta, *node.inputs[:2]), delta


@dataclass(frozen=True)
class GateGradient(Op):
    """(δ, gate, x) → δ of the gate, and δ of x."""

    activation: Activation

    def shapes(self, delta: Value, gate: Value, x: Value) -> list[Shape]:
        return [gate.shape, x.shape]


@dataclass(frozen=True)
class SumTo(Op):
    """(x) → x summed over the axes on which `shape` has length 1."""

    shape: Shape
    precise_outputs = (0,)

    def shapes(self, x: Value) -> list[Shape]:
        return [self.shape]

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        return [graph.broadcast(delta, node.operands[0].shape)]


@dataclass(frozen=True)
class Broadcast(Op):
    """(x) → x repeated along its axes of length 1."""

    shape: Shape

    def shapes(self, x: Value) -> list[Shape]:
        return [self.shape]

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        return [graph.sum_to(delta, node.operands[0].shape)]


@dataclass(frozen=True)
class Noise(Op):
    """(seed) → uniform values in [0, 1), from a counter-based generator keyed by the seed and `stream`."""

    shape: Shape
    stream: int
    precise_outputs = (0,)

    def shapes(self, seed: Value) -> list[Shape]:
        return [self.shape]


@dataclass(frozen=True)
class Assign(Op):
    """(target, x): copies x into a state or, with `accumulate`, adds it to a parameter's gradient."""

    accumulate: bool = False
    has_effects = True

    def shapes(self, target: Value, x: Value) -> list[Shape]:
        assert target.shape == x.shape
        return []
