"""The base class of ops, and the graph's nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from darknet_cli.graph.values import Shape, Value

if TYPE_CHECKING:
    from darknet_cli.graph.graph import Graph


class Part(NamedTuple):
    """A δ for only a slice of a value, from `start` along `axis`."""

    delta: Value
    axis: int
    start: int


Deltas = Sequence[Value | Part | None]


class Op:
    """A computation and its settings. Subclasses are frozen dataclasses; their docstrings name the inputs."""

    shapes: Callable[..., Sequence[Shape]]
    """Takes the input values and gives the shape of each output."""

    has_effects: ClassVar[bool] = False
    """It mutates one of its inputs, so dead-code elimination keeps it."""

    overwrites: ClassVar[tuple[int, ...]] = ()
    """The inputs that the first output may overwrite in place."""

    precise_inputs: ClassVar[tuple[int, ...]] = ()
    precise_outputs: ClassVar[tuple[int, ...]] = ()
    """The values that stay float32 where a back end stores the rest in 16 bits."""

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        """The backward rule (VJP): from δ of the first output, build δ of each leading input. Unused δ is pruned."""
        raise NotImplementedError(f"{type(self).__name__} has no gradient")


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    inputs: tuple[Value | None, ...]  # None stands for an optional input that is left out.
    outputs: tuple[Value, ...]
    layer: int

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]
