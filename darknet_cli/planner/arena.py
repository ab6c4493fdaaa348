"""Static memory planning: a best-fit allocator packs temporaries into one arena, by liveness."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from darknet_cli.graph.convolution import WeightGradient
from darknet_cli.graph.op import Node
from darknet_cli.graph.values import ITEM_BYTES, Storage, Value
from darknet_cli.integers import ceil_div
from darknet_cli.planner.layout import Layout, Placement

ALIGNMENT = 256


class _Arena:
    def __init__(self, small: int) -> None:
        self.size, self.small = 0, small
        self.free_lists: dict[int, list[int]] = defaultdict(list)  # A free list for each small size.
        self.gaps: list[tuple[int, int]] = []  # Sorted (start, end) pairs.

    def allocate(self, size: int) -> int:
        """Best fit: the smallest gap that is large enough, or else grow the arena."""
        if self.free_lists[size]:
            return self.free_lists[size].pop()
        fitting = [(end - start, index) for index, (start, end) in enumerate(self.gaps) if end - start >= size]
        if fitting:
            index = min(fitting)[1]
            start, end = self.gaps[index]
            self.gaps[index : index + 1] = [(start + size, end)] if end - start > size else []
            return start
        start = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def free(self, start: int, end: int) -> None:
        if end - start <= self.small:
            self.free_lists[end - start].append(start)
            return
        index = bisect(self.gaps, (start, end))
        if index < len(self.gaps) and self.gaps[index][0] == end:
            end = self.gaps.pop(index)[1]
        if index and self.gaps[index - 1][1] == start:
            index -= 1
            start = self.gaps.pop(index)[0]
        self.gaps.insert(index, (start, end))


def assign_offsets(
    nodes: Sequence[Node], persistent: set[Value], placements: dict[Value, Placement], layout: Layout
) -> tuple[dict[Value, int], int]:
    """The byte offset of each temporary root, and the bytes needed. `persistent` values are never overwritten."""

    def roots(values: Sequence[Value]) -> list[Value]:
        found = dict.fromkeys(placements[value].root for value in values)
        return [root for root in found if root.storage is Storage.TEMPORARY]

    def size(root: Value) -> int:
        item_bytes = ITEM_BYTES[placements[root].dtype]
        return ceil_div(root.shape.pixels * placements[root].pixel_stride * item_bytes, ALIGNMENT) * ALIGNMENT

    used = {node: roots([*node.operands, *node.outputs]) for node in nodes}
    if layout.async_weight_gradients:
        gradients = [node for node in nodes if isinstance(node.op, WeightGradient)]
        for earlier, later in pairwise(gradients):
            used[later] = list(dict.fromkeys(used[later] + roots(earlier.operands)))
    last_use: dict[Value, Node | None] = {root: node for node in nodes for root in used[node]}
    last_use.update(dict.fromkeys(roots([value for value in persistent if value in placements])))
    arena, offsets = _Arena(layout.cached_bytes), dict[Value, int]()
    for node in nodes:
        last_used = [root for root in used[node] if last_use[root] is node]
        if donor := _donor(node, last_used, placements):
            offsets[node.outputs[0]] = offsets[donor]
            last_used.remove(donor)
        for root in roots(node.outputs):
            if root not in offsets:
                offsets[root] = arena.allocate(size(root))
        for root in last_used:
            arena.free(offsets[root], offsets[root] + size(root))
    return offsets, arena.size


def _donor(node: Node, last_used: list[Value], placements: dict[Value, Placement]) -> Value | None:
    """Buffer donation: an input that the op can overwrite in place. Unlike fresh memory, it is already cached."""
    for index, value in enumerate(node.inputs):
        if index in node.op.overwrites and value and value in last_used:
            output = node.outputs[0]
            alike = value.shape == output.shape and placements[output] == placements[value]._replace(root=output)
            if alike and all(other is value or placements[other].root is not value for other in node.operands):
                return value
    return None
