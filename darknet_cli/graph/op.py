"""What every op has in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from darknet_cli.graph.values import Shape, Value

if TYPE_CHECKING:
    from darknet_cli.graph.graph import Graph


class Part(NamedTuple):
    """A δ for only a stretch of a value, from `start` along `axis`."""

    delta: Value
    axis: int
    start: int


Deltas = Sequence[Value | Part | None]


class Op:
    """A computation and its settings. Subclasses are frozen dataclasses; their docstrings name the inputs."""

    shapes: Callable[..., Sequence[Shape]]
    """Takes the input values and gives the shape of each output."""

    has_effects: ClassVar[bool] = False
    """It changes one of its inputs, so it runs even if nothing reads its outputs."""

    overwrites: ClassVar[tuple[int, ...]] = ()
    """The inputs whose memory the first output may take over."""

    precise_inputs: ClassVar[tuple[int, ...]] = ()
    precise_outputs: ClassVar[tuple[int, ...]] = ()
    """The values that stay float32 where a back end stores the rest in 16 bits."""

    def gradient(self, graph: Graph, node: Node, delta: Value) -> Deltas:
        """Given δ of the first output, build δ of each leading input. Whatever goes unused is pruned."""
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
