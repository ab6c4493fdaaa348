"""The passes in order: from a graph to what a device runs."""

from collections.abc import Sequence
from typing import NamedTuple

from darknet_cli.graph.elementwise import Assign
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.movement import Slice
from darknet_cli.graph.op import Node
from darknet_cli.graph.values import Storage, Value
from darknet_cli.planner.arena import assign_offsets
from darknet_cli.planner.fuse import fuse
from darknet_cli.planner.layout import Layout, Placement
from darknet_cli.planner.recompute import recompute
from darknet_cli.planner.views import place


class Plan(NamedTuple):
    setup: list[Node]  # Depends on parameters alone, and runs again only when they change.
    step: list[Node]
    placements: dict[Value, Placement]
    offsets: dict[Value, int]  # Of the temporary roots, in bytes from the start of the arena.
    arena_bytes: int


def make_plan(graph: Graph, outputs: Sequence[Value], layout: Layout) -> Plan:
    if graph.precise:
        layout = layout._replace(dtype="float32")
    state_updates = [Node(Assign(), (state, value), (), graph.layer) for state, value in graph.carried]
    nodes = prune(graph.nodes + state_updates, outputs)
    if layout.recompute_min_size is not None:
        nodes = recompute(nodes, layout.recompute_min_size)
    static = static_values(nodes)
    setup = [node for node in nodes if not static.isdisjoint(node.outputs)]
    step = fuse([node for node in nodes if static.isdisjoint(node.outputs)], outputs, static, layout)
    placements = place(setup + step, outputs, static, layout)
    setup, step = ([node for node in part if not isinstance(node.op, Slice)] for part in (setup, step))
    return Plan(setup, step, placements, *assign_offsets(setup + step, static.union(outputs), placements, layout))


def prune(nodes: Sequence[Node], outputs: Sequence[Value]) -> list[Node]:
    """Dead-code elimination."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if node.op.has_effects or not needed.isdisjoint(node.outputs):
            needed.update(node.operands)
            kept.append(node)
    return kept[::-1]


def static_values(nodes: Sequence[Node]) -> set[Value]:
    """Constant propagation: the values that depend on parameters and constants alone."""
    fixed = (Storage.PARAMETER, Storage.CONSTANT)
    static = {value for node in nodes for value in node.operands if value.storage in fixed}
    for node in nodes:
        if not node.op.has_effects and static.issuperset(node.operands):
            static.update(node.outputs)
    return static
