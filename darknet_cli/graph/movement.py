"""Ops that move elements without arithmetic."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from darknet_cli.graph.op import Deltas, Node, Op, Part
from darknet_cli.graph.values import Shape, Value

if TYPE_CHECKING:
    from darknet_cli.graph.graph import Graph


@dataclass(frozen=True)
class Slice(Op):
    """(x) → a slice of its batch or channels. The planner makes it a view, so it costs nothing."""

    axis: int
    start: int
    length: int

    def shapes(self, x: Value) -> list[Shape]:
        assert 0 <= self.start <= x.shape[self.axis] - self.length
        return [x.shape.resized(self.axis, self.length)]

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        return [Part(delta, self.axis, self.start)]


@dataclass(frozen=True)
class Concatenate(Op):
    """(*parts) → the parts joined. Where it can, the planner has them computed in place."""

    axis: int

    def shapes(self, *parts: Value) -> list[Shape]:
        assert len({part.shape.resized(self.axis, 0) for part in parts}) == 1
        return [parts[0].shape.resized(self.axis, sum(part.shape[self.axis] for part in parts))]

    def starts(self, node: Node) -> list[int]:
        return list(accumulate((part.shape[self.axis] for part in node.operands[:-1]), initial=0))

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        parts = zip(node.operands, self.starts(node), strict=True)
        return [graph.slice(delta, self.axis, start, part.shape[self.axis]) for part, start in parts]


@dataclass(frozen=True)
class Gather(Op):
    """(x, table) → for each image, output[y, x, c] = Σ over t of the input element numbered table[t, y, x, c].

    Elements are numbered within an image, channels last; −1 stands for zero. Every fixed rearrangement is one of these.
    """

    def shapes(self, x: Value, table: Value) -> list[Shape]:
        return [table.shape._replace(batch=x.shape.batch)]

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        x, table = node.operands
        assert table.data is not None
        return [graph.gather(delta, _inverse(table.data, x.shape))]


def _inverse(table: NDArray[np.int32], source: Shape) -> NDArray[np.int32]:
    """The scatter-add of the backward pass as a gather: for each input element, the outputs that read it."""
    used = np.flatnonzero(table >= 0)
    used = used[np.argsort(table.ravel()[used], kind="stable")]
    elements = table.ravel()[used]
    terms = np.arange(len(used)) - np.searchsorted(elements, elements)
    inverse = np.full((terms.max(initial=0) + 1, source.size // source.batch), -1, np.int32)
    inverse[terms, elements] = used % table[0].size
    return inverse.reshape(-1, *source[1:])


@dataclass(frozen=True)
class ResizeBilinear(Op):
    """(images, rows, columns) → images of bytes, resized bilinearly and scaled to [0, 1].

    `images` is (batch, 1, 1, capacity): each image's bytes, channels last, whatever its size. `rows` is
    (batch, 1, height, 3) and `columns` (batch, 1, width, 3), both int32: the byte offsets of the two neighbours, and
    the second one's weight in units of 2⁻²⁴. A negative first offset marks the grey border of a letterbox.
    """

    channels: int

    def shapes(self, images: Value, rows: Value, columns: Value) -> list[Shape]:
        return [Shape(images.shape.batch, rows.shape.width, columns.shape.width, self.channels)]
