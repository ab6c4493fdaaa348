"""Batched matrix products, for optimisers. A batch of m × n matrices is a value of shape (batch, 1, m, n)."""

from dataclasses import dataclass

from darknet_cli.graph.op import Op
from darknet_cli.graph.values import Shape, Value


@dataclass(frozen=True)
class MatMul(Op):
    """(a, b) → a·b, by the back end's GEMM. Unlike a convolution's weights, both operands may change on every run."""

    def shapes(self, a: Value, b: Value) -> list[Shape]:
        assert (a.shape.batch, a.shape.channels) == (b.shape.batch, b.shape.width)
        return [a.shape._replace(channels=b.shape.channels)]


@dataclass(frozen=True)
class Transpose(Op):
    """(x) → each matrix transposed."""

    def shapes(self, x: Value) -> list[Shape]:
        return [Shape(x.shape.batch, 1, x.shape.channels, x.shape.width)]
