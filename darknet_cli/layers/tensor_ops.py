"""Tensor ops that layers compose: reshape, flatten, detach. Darknet's memory order is planar (CHW)."""

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.graph.graph import Graph, flat_indices
from darknet_cli.graph.movement import Slice
from darknet_cli.graph.values import CHANNELS, Shape, Value
from darknet_cli.graph.window import Span, Window
from darknet_cli.integers import ceil_div

MAX_TABLE = 1 << 27


def check_table(size: int) -> None:
    """Call before building a `gather` table, which takes memory even in a network that never runs."""
    if size > MAX_TABLE:
        raise DarknetError(f"it would rearrange {size:,} values of each image, and the limit is {MAX_TABLE:,}")


def planar_indices(x: Value) -> NDArray[np.int32]:
    """`flat_indices` as (channels, height, width)."""
    check_table(x.shape.size // x.shape.batch)
    return flat_indices(x).transpose(2, 0, 1)


def gather_planar(graph: Graph, x: Value, table: NDArray[np.int32]) -> Value:
    """`gather` by a table of (channels, height, width)."""
    return graph.gather(x, table.transpose(1, 2, 0))


def reshape(graph: Graph, x: Value, channels: int, height: int = 1, width: int = 1) -> Value:
    """The same values in Darknet's memory order, under another shape."""
    if x.shape[1:] == (height, width, channels):
        return x
    return gather_planar(graph, x, planar_indices(x).reshape(channels, height, width))


def flatten(graph: Graph, x: Value) -> Value:
    return reshape(graph, x, x.shape.size // x.shape.batch)


def channel_maximum(graph: Graph, x: Value, groups: int = 1) -> Value:
    """Output channel g is the maximum over channels g, g + groups, ... of the same pixel."""
    _, height, width, channels = x.shape
    depth = ceil_div(channels, groups)
    members = np.arange(depth * groups).reshape(depth, groups)
    members = np.where(members < channels, members, members[0])  # A short group repeats its first member.
    side_by_side = gather_planar(graph, x, planar_indices(x)[members].transpose(1, 2, 3, 0).reshape(groups, height, -1))
    assert side_by_side.shape.width == width * depth
    return graph.pool(side_by_side, Window(columns=Span(depth, depth)), "max")


def zeros(graph: Graph, shape: Shape) -> Value:
    return graph.broadcast(graph.constant(0.0), shape)


def detach(graph: Graph, x: Value) -> Value:
    """Stop-gradient: a view of x that passes no δ back. Other consumers of x still pass theirs."""
    view = graph.apply(Slice(CHANNELS, 0, x.shape.channels), x)
    graph.straight_through(view, None)
    return view
