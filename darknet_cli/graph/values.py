"""The arrays that flow through a graph, and the parameters behind some of them."""

from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

BATCH, CHANNELS = 0, 3
"""The two axes along which values are sliced and joined."""

ITEM_BYTES = {"float32": 4, "int32": 4, "float16": 2, "bfloat16": 2, "int16": 2, "uint8": 1}

Role = Literal["weights", "bias", "scale", "mean", "variance"]


class Shape(NamedTuple):
    """Every value has four axes, channels last. A flat vector is one pixel."""

    batch: int
    height: int
    width: int
    channels: int

    @property
    def pixels(self) -> int:
        return self.batch * self.height * self.width

    @property
    def size(self) -> int:
        return prod(self)

    def resized(self, axis: int, length: int) -> "Shape":
        return Shape._make([*self[:axis], length, *self[axis + 1 :]])


class Storage(Enum):
    TEMPORARY = auto()  # The result of an op; the planner places it.
    INPUT = auto()  # Written by the caller before a run.
    CONSTANT = auto()
    PARAMETER = auto()  # A slice of the flat weights buffer.
    GRADIENT = auto()  # The same slice of the flat buffer that accumulates δ.
    STATE = auto()  # Starts at zero and outlives runs and plans.


@dataclass(eq=False)
class Parameter:
    """One array of the weights file. The flat buffer holds them in the order of declaration."""

    layer: int
    role: Role
    shape: Shape  # Plain row-major axes; convolution weights are (filters, channels per group, rows, columns).
    offset: int
    initial: float = 0.0  # Initialisation is uniform in initial ± spread.
    spread: float = 0.0
    trainable: bool = True

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.shape.size)


@dataclass(eq=False, slots=True)
class Value:
    shape: Shape
    storage: Storage = Storage.TEMPORARY
    dtype: str = "float32"
    name: str = ""  # Of an input or a state.
    parameter: Parameter | None = None
    data: NDArray[Any] | None = None  # Of a constant.
