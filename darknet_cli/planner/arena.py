"""Packing temporary values into one block of memory, by their lifetimes."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from darknet_cli.graph.convolution import WeightGradient
from darknet_cli.graph.op import Node
from darknet_cli.graph.values import ITEM_BYTES, Storage, Value
from darknet_cli.planner.layout import Layout, Placement

ALIGNMENT = 256


class _Arena:
    def __init__(self, small: int) -> None:
        self.size, self.small = 0, small
        self.spare: dict[int, list[int]] = defaultdict(list)  # The starts of free small blocks, by size.
        self.gaps: list[tuple[int, int]] = []  # Sorted (start, end) pairs.

    def take(self, size: int) -> int:
        """The smallest gap that fits, or else room at the end."""
        if self.spare[size]:
            return self.spare[size].pop()
        fitting = [(end - start, index) for index, (start, end) in enumerate(self.gaps) if end - start >= size]
        if fitting:
            index = min(fitting)[1]
            start, end = self.gaps[index]
            self.gaps[index : index + 1] = [(start + size, end)] if end - start > size else []
            return start
        start = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, end: int) -> None:
        if end - start <= self.small:
            self.spare[end - start].append(start)
            return
        index = bisect(self.gaps, (start, end))
        if index < len(self.gaps) and self.gaps[index][0] == end:
            end = self.gaps.pop(index)[1]
        if index and self.gaps[index - 1][1] == start:
            index -= 1
            start = self.gaps.pop(index)[0]
        self.gaps.insert(index, (start, end))


def assign_offsets(
    nodes: Sequence[Node], lasting: set[Value], placements: dict[Value, Placement], layout: Layout
) -> tuple[dict[Value, int], int]:
    """The byte offset of each temporary root, and the bytes needed. `lasting` values are never overwritten."""

    def roots(values: Sequence[Value]) -> list[Value]:
        found = dict.fromkeys(placements[value].root for value in values)
        return [root for root in found if root.storage is Storage.TEMPORARY]

    def size(root: Value) -> int:
        item_bytes = ITEM_BYTES[placements[root].dtype]
        return -(-root.shape.pixels * placements[root].pixel_stride * item_bytes // ALIGNMENT) * ALIGNMENT

    used = {node: roots([*node.operands, *node.outputs]) for node in nodes}
    if layout.overlaps_gradients:
        gradients = [node for node in nodes if isinstance(node.op, WeightGradient)]
        for earlier, later in pairwise(gradients):
            used[later] = list(dict.fromkeys(used[later] + roots(earlier.operands)))
    last_use: dict[Value, Node | None] = {root: node for node in nodes for root in used[node]}
    last_use.update(dict.fromkeys(roots([value for value in lasting if value in placements])))
    arena, offsets = _Arena(layout.cached_bytes), dict[Value, int]()
    for node in nodes:
        dying = [root for root in used[node] if last_use[root] is node]
        if donor := _donor(node, dying, placements):
            offsets[node.outputs[0]] = offsets[donor]
            dying.remove(donor)
        for root in roots(node.outputs):
            if root not in offsets:
                offsets[root] = arena.take(size(root))
        for root in dying:
            arena.give_back(offsets[root], offsets[root] + size(root))
    return offsets, arena.size


def _donor(node: Node, dying: list[Value], placements: dict[Value, Placement]) -> Value | None:
    """An input that the op can overwrite. Its memory is in the cache already, which fresh memory is not."""
    for index, value in enumerate(node.inputs):
        if index in node.op.overwrites and value and value in dying:
            output = node.outputs[0]
            alike = value.shape == output.shape and placements[output] == placements[value]._replace(root=output)
            if alike and all(other is value or placements[other].root is not value for other in node.operands):
                return value
    return None
