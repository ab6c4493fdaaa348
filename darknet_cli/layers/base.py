"""What every layer has in common, and the table from section names to layer classes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, TypeVar

from darknet_cli.errors import DarknetError
from darknet_cli.formats.weights import Header, StoredArray
from darknet_cli.graph.values import Shape, Value
from darknet_cli.layers.options import LayerRef, Options, option

if TYPE_CHECKING:
    from darknet_cli.layers.scope import Scope

__all__ = ["LAYERS", "Layer", "LayerRef", "SizeError", "layer", "option"]


class SizeError(DarknetError):
    """Shapes do not fit, and another network width and height might mend that."""


class Layer(Options, ABC):
    kind: ClassVar[str]
    """The section's main name."""

    learning_rate: float = option(default=1.0, minimum=0)
    stopbackward: int = option(default=0, minimum=0)
    onlyforward: bool = option(default=False)
    dont_update: int = option(default=0)
    burnin_update: int = option(default=0)
    train_only_bn: bool = option(default=False)
    clip: float = option(default=0.0, minimum=0)
    dontload: bool = option(default=False)
    dontloadscales: bool = option(default=False)

    ignored: ClassVar[tuple[str, ...]] = ("stream", "wait_stream")
    refused: ClassVar[tuple[str, ...]] = ("numload",)
    refused_in_training: ClassVar[tuple[str, ...]] = ("dontsave", "truth")

    @abstractmethod
    def lower(self, scope: Scope, x: Value) -> Value:
        """Add the layer's ops to `scope.graph`, given the previous layer's output, and return its own."""

    @property
    def input_layers(self) -> tuple[int, ...]:
        """The layers whose outputs it concatenates or combines."""
        return ()

    def stored_arrays(self, scope: Scope, header: Header) -> list[StoredArray]:
        """Its arrays, in the order of a weights file with this header."""
        if blocks := scope.blocks[self.index]:
            return [array for block in blocks for array in block.stored_arrays(header)]
        return [StoredArray(self.index, each.role, each.offset, each.shape.size) for each in scope.parameters_of(self)]

    def summary(self) -> str:
        """Its main settings, for the layer table."""
        return ""

    def extra_operations(self, output: Shape) -> int:
        """The FLOPs that the layer table counts for one image, beside convolutions."""
        return 0

    def size_error(self, message: str, key: str | None = None) -> SizeError:
        return SizeError(*self.error(message, key).args)


LAYERS: dict[str, type[Layer]] = {}
LayerClass = TypeVar("LayerClass", bound=type[Layer])


def layer(name: str, *aliases: str) -> Callable[[LayerClass], LayerClass]:
    """Register a class for the sections of these names."""

    def register(cls: LayerClass) -> LayerClass:
        cls.kind = name
        LAYERS.update(dict.fromkeys((name, *aliases), cls))
        return cls

    return register


def dimensions(shape: Shape) -> str:
    """As Darknet's layer table writes them."""
    return f"{shape.width} x {shape.height} x {shape.channels}"
