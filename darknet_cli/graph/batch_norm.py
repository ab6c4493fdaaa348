"""Batch normalisation (Ioffe and Szegedy, 2015)."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from darknet_cli.graph.activation import LINEAR, Activation
from darknet_cli.graph.op import Deltas, Node, Op
from darknet_cli.graph.values import Parameter, Shape, Value

if TYPE_CHECKING:
    from darknet_cli.graph.graph import Graph

EPSILON = 1e-5
ROLLING_MOMENTUM = 0.01


def _two_per_channel(x: Value) -> Shape:
    return Shape(2, 1, 1, x.shape.channels)


@dataclass(frozen=True)
class BatchNormStats(Op):
    """(x, rolling mean, rolling variance) → the batch's mean and 1 / std. Updates the rolling statistics."""

    has_effects = True
    precise_outputs = (0,)

    def shapes(self, x: Value, mean: Value, variance: Value) -> list[Shape]:
        return [_two_per_channel(x)]


@dataclass(frozen=True)
class BatchNorm(Op):
    """(x, scale, bias, the `BatchNormStats` of x) → activation(scale·x̂ + bias)."""

    activation: Activation = LINEAR

    def shapes(self, x: Value, *per_channel: Value) -> list[Shape]:
        return [x.shape]

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        _, scale, bias, _ = node.operands
        targets = graph.gradient_of(scale), graph.gradient_of(bias)
        sums = graph.apply(BatchNormSums(self.activation), delta, *node.inputs, *targets)
        return [graph.apply(BatchNormGradient(self.activation), delta, *node.inputs, sums)]


@dataclass(frozen=True)
class BatchNormSums(Op):
    """(δ, the inputs of `BatchNorm`, optional targets for δ of scale and bias) → those two δ, divided by the count."""

    activation: Activation
    has_effects = True
    precise_outputs = (0,)

    def shapes(self, delta: Value, *rest: Value | None) -> list[Shape]:
        return [_two_per_channel(delta)]


@dataclass(frozen=True)
class BatchNormGradient(Op):
    """(δ, the inputs of `BatchNorm`, its `BatchNormSums`) → δ of x, including the part through the statistics."""

    activation: Activation
    overwrites = (0, 1)

    def shapes(self, delta: Value, *rest: Value) -> list[Shape]:
        return [delta.shape]


@dataclass(frozen=True)
class FoldBatchNorm(Op):
    """(scale, bias, rolling mean, rolling variance) → the gain and shift that normalise by the rolling statistics."""

    def shapes(self, scale: Value, *rest: Value) -> list[Shape]:
        return [scale.shape, scale.shape]

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        return []  # In training, rolling statistics are used only where a layer is frozen.


def rolling_updates(graph: Graph) -> Counter[Parameter]:
    """How often one run of the graph moves each array of rolling statistics."""
    operands = (value for node in graph.nodes if isinstance(node.op, BatchNormStats) for value in node.operands)
    return Counter(value.parameter for value in operands if value.parameter)
