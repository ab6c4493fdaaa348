"""Aliasing and storage: which values are views of others, and each one's dtype and pixel stride."""

from collections.abc import Sequence
from typing import NamedTuple

from darknet_cli.graph.movement import Concatenate, Slice
from darknet_cli.graph.op import Node
from darknet_cli.graph.values import BATCH, Storage, Value
from darknet_cli.planner.layout import Layout, Placement


class _View(NamedTuple):
    base: Value
    pixel: int
    channel: int


def place(
    nodes: Sequence[Node], outputs: Sequence[Value], static: set[Value], layout: Layout
) -> dict[Value, Placement]:
    """Slices become views, and the parts of a concatenation are computed inside it."""
    views = _find_views(nodes, static, layout)
    values = dict.fromkeys([*outputs, *(value for node in nodes for value in (*node.operands, *node.outputs))])
    roots = {value: _root(value, views) for value in values}
    precise = {roots[value].base for value in (*outputs, *(value for node in nodes for value in _precise(node)))}
    placements = {}
    for value, (root, pixel, channel) in roots.items():
        plain = root.storage is not Storage.TEMPORARY or root in static or root.dtype != "float32"
        stride = root.shape.channels if plain else layout.pixel_stride(root.shape.channels)
        dtype = root.dtype if plain or root in precise or not layout.should_downcast(root.shape) else layout.dtype
        placements[value] = Placement(root, pixel * stride + channel, stride, dtype)
    return placements


def _find_views(nodes: Sequence[Node], static: set[Value], layout: Layout) -> dict[Value, _View]:
    views: dict[Value, _View] = {}

    def link(part: Value, base: Value, axis: int, start: int) -> None:
        area = base.shape.height * base.shape.width
        views[part] = _View(base, start * area, 0) if axis == BATCH else _View(base, 0, start)

    for node in nodes:
        if isinstance(node.op, Slice):
            link(node.outputs[0], node.operands[0], node.op.axis, node.op.start)
    for node in nodes:
        if isinstance(node.op, Concatenate):
            for part, start in zip(node.operands, node.op.starts(node), strict=True):
                free = part.storage is Storage.TEMPORARY and part not in views and part not in static
                if free and (node.op.axis == BATCH or start % layout.channel_alignment == 0):
                    link(part, node.outputs[0], node.op.axis, start)
    return views


def _root(value: Value, views: dict[Value, _View]) -> _View:
    pixel = channel = 0
    while value in views:
        value, more_pixels, more_channels = views[value]
        pixel, channel = pixel + more_pixels, channel + more_channels
    return _View(value, pixel, channel)


def _precise(node: Node) -> list[Value]:
    inputs = [value for index, value in enumerate(node.inputs) if value and index in node.op.precise_inputs]
    return inputs + [value for index, value in enumerate(node.outputs) if index in node.op.precise_outputs]
