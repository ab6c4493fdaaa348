"""Pattern matching: sequences of graph ops for which ONNX has one operator."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from darknet_cli.graph.elementwise import Scale, SumTo
from darknet_cli.graph.op import Node, Op
from darknet_cli.graph.pooling import Pool
from darknet_cli.graph.window import Span, Window


def join_pools(nodes: Sequence[Node]) -> list[Node]:
    """Merge separable and global average pools back into one op. Nothing else reads their intermediate value."""
    joined: list[Node] = []
    for node in nodes:
        follows = joined and joined[-1].layer == node.layer and node.inputs == joined[-1].outputs
        if follows and (op := _as_one_pool(joined[-1], node.op)):
            node = replace(node, op=op, inputs=joined.pop().inputs)
        joined.append(node)
    return joined


def _as_one_pool(first: Node, second: Op) -> Pool | None:
    _, height, width, channels = first.operands[0].shape
    match first.op, second:
        case Pool(across, kind), Pool(down, other) if kind == other and across.rows == down.columns == Span():
            return Pool(Window(down.rows, across.columns), kind)
        case SumTo(shape), Scale(gain, 0) if shape[1:] == (1, 1, channels) and gain == 1 / (height * width):
            return Pool(Window(Span(height), Span(width)), "mean")
    return None


def as_transposition(order: NDArray[np.intp], size: int) -> tuple[list[int], list[int]] | None:
    """A shape and axes for which `arange(size).reshape(shape).transpose(axes).ravel()` is `order`, if there are any."""
    if len(order) != size:
        return None
    runs: list[tuple[int, int]] = []  # The stride and length of each axis of the result.
    starts = order
    while len(starts) > 1:
        steps = np.diff(starts)
        length = 1 + int(np.append(steps != steps[0], True).argmax())
        if len(starts) % length:
            return None
        runs.insert(0, (int(steps[0]), length))
        starts = starts[::length]
    stored = sorted(runs, reverse=True)
    shape, axes = [length for _, length in stored], [stored.index(run) for run in runs]
    fits = len(set(runs)) == len(runs) and np.array_equal(np.arange(size).reshape(shape).transpose(axes).ravel(), order)
    return (shape, axes) if fits else None
