"""Convolution and its two gradients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from darknet_cli.graph.activation import LINEAR, Activation
from darknet_cli.graph.op import Deltas, Node, Op
from darknet_cli.graph.values import Shape, Value
from darknet_cli.graph.window import Window

if TYPE_CHECKING:
    from darknet_cli.graph.graph import Graph

T = TypeVar("T")


class ConvolutionInputs(NamedTuple, Generic[T]):
    """A convolution's operands and fused epilogue.

    The result is activation(gain·(x ⋆ weights) + bias + pre_residual) + post_residual.

    Layers give only x and the weights; the planner fuses the rest in. `weights`, `gain` and `bias` depend on
    parameters alone, so a back end may repack them whenever those change. The residuals are whole maps.
    """

    x: T
    weights: T
    gain: T | None = None
    bias: T | None = None
    pre_residual: T | None = None
    post_residual: T | None = None


@dataclass(frozen=True)
class Convolution(Op):
    """Takes `ConvolutionInputs`."""

    window: Window
    groups: int = 1
    activation: Activation = LINEAR


@dataclass(frozen=True)
class Conv(Convolution):
    """Cross-correlation with zero padding."""

    fused_pool: bool = False  # A fused 2×2 max-pool with stride 2, for back ends that ask for it.
    sparse: bool = False  # A hint for a connected layer, that nearly all of x is zero.

    def shapes(self, x: Value, weights: Value, *epilogue: Value | None) -> list[Shape]:
        assert weights.shape[1:] == (
            x.shape.channels // self.groups,
            self.window.rows.kernel,
            self.window.columns.kernel,
        )
        batch, height, width, filters = self.window.slide(x.shape, weights.shape[0])
        return [Shape(batch, height >> self.fused_pool, width >> self.fused_pool, filters)]

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        x, weights = node.operands
        graph.add_weight_gradient(WeightGradient(self.window, self.groups, self.sparse), x, delta, weights)
        return [graph.deconvolve(delta, weights, self.window, x.shape.height, x.shape.width, self.groups)]


@dataclass(frozen=True)
class ConvTranspose(Convolution):
    """Transposed convolution: the input gradient of the like `Conv` whose input is `height` × `width`."""

    height: int = 0
    width: int = 0

    def shapes(self, x: Value, weights: Value, *epilogue: Value | None) -> list[Shape]:
        shape = Shape(x.shape.batch, self.height, self.width, weights.shape[1] * self.groups)
        assert self.window.slide(shape, weights.shape[0]) == x.shape
        return [shape]

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        x, weights = node.operands
        graph.add_weight_gradient(WeightGradient(self.window, self.groups), delta, x, weights)
        return [graph.convolve(delta, weights, self.window, self.groups)]


@dataclass(frozen=True)
class WeightGradient(Op):
    """(x, δ, target): adds δ of a `Conv`'s weights to the target, which is in the weights file's order."""

    window: Window
    groups: int = 1
    sparse: bool = False
    has_effects = True

    def shapes(self, x: Value, delta: Value, target: Value) -> list[Shape]:
        return []
