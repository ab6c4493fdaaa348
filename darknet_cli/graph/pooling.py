"""Pooling and upsampling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from darknet_cli.graph.op import Deltas, Node, Op
from darknet_cli.graph.values import Shape, Value
from darknet_cli.graph.window import Span, Window

if TYPE_CHECKING:
    from darknet_cli.graph.graph import Graph

PoolKind = Literal["max", "mean", "sum"]


@dataclass(frozen=True)
class Pool(Op):
    """Max, average or sum pooling. (x) → each window reduced over its cells that lie inside the image.

    With `return_indices` a second output is the argmax (the tap of the first maximum in row order), for the gradient.
    """

    window: Window
    kind: PoolKind
    return_indices: bool = False

    @property
    def precise_outputs(self) -> tuple[int, ...]:  # type: ignore[override]
        return (1,) if self.window.taps > 256 else ()  # Up to there, bfloat16 holds every tap's number.

    def shapes(self, x: Value) -> list[Shape]:
        return [self.window.slide(x.shape, x.shape.channels)] * (1 + self.return_indices)

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        indices = node.outputs[1] if self.kind == "max" else None
        return [graph.apply(PoolGradient(self.window, self.kind, node.operands[0].shape), delta, indices)]


@dataclass(frozen=True)
class PoolGradient(Op):
    """(δ, the indices of a max pool) → δ of the pool's input."""

    window: Window
    kind: PoolKind
    shape: Shape

    def shapes(self, delta: Value, indices: Value | None) -> list[Shape]:
        return [self.shape]


@dataclass(frozen=True)
class Upsample(Op):
    """Nearest-neighbour upsampling. (x) → each pixel repeated `stride` times down and across."""

    stride: int

    def shapes(self, x: Value) -> list[Shape]:
        return [x.shape._replace(height=x.shape.height * self.stride, width=x.shape.width * self.stride)]

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        block = Span(self.stride, self.stride)
        return [graph.pool(delta, Window(block, block), "sum")]
