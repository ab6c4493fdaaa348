"""The context of one lowering of a network: what a layer may ask for, and what it records."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import BATCH, Parameter, Role, Shape, Value
from darknet_cli.layers.base import Layer
from darknet_cli.layers.net import NetOptions

if TYPE_CHECKING:
    from darknet_cli.layers.block import Block
    from darknet_cli.layers.loss import Loss

MAX_PARAMETERS = 1 << 30
STATE_PREFIX = "recurrent/"


class Scope:
    def __init__(
        self, graph: Graph, net: NetOptions, layers: Sequence[Layer], x: Value, time_steps: int, training: bool
    ) -> None:
        self.graph, self.net, self.layers = graph, net, layers
        self.input, self.input_shape = x, x.shape
        self.time_steps = time_steps  # The batch is time-major: row = step·sequences + sequence.
        self.training = training  # Losses, dropout and batch statistics are in force.
        self.frozen = False  # The current layer does not learn, and so uses its rolling statistics.
        self.outputs: list[Value] = []
        self.operations: list[int] = []  # FLOPs of each layer, for one image.
        self.losses: list[Loss] = []
        self.blocks: dict[int, list[Block]] = defaultdict(list)
        self._parameters: dict[int, list[Parameter]] = defaultdict(list)

    @property
    def index(self) -> int:
        """The index of the layer that is being lowered."""
        return len(self.outputs)

    @property
    def output(self) -> Value:
        """The network's output. A [cost] layer passes its input on."""
        return self.outputs[-1]

    @property
    def rolling(self) -> bool:
        """Whether batch normalisation takes the rolling statistics."""
        return self.frozen or not self.training

    def output_of(self, index: int) -> Value:
        """Layer −1 is the network's input."""
        return self.outputs[index] if index >= 0 else self.input

    def input_of(self, index: int) -> Value:
        return self.output_of(index - 1)

    def parameter(self, role: Role, shape: Shape, initial: float = 0.0, spread: float = 0.0) -> Value:
        value = self.graph.parameter(role, shape, initial, spread)
        parameter = self.graph.parameters[-1]
        if parameter.span.stop > MAX_PARAMETERS:
            raise self.layers[self.index].error(
                f"with layer {self.index} the network has {parameter.span.stop:,} weights, "
                f"and the limit is {MAX_PARAMETERS:,}"
            )
        parameter.trainable &= not self.frozen
        self._parameters[self.index].append(parameter)
        return value

    def parameters_of(self, layer: Layer) -> list[Parameter]:
        return self._parameters[layer.index]

    def state(self, name: str, like: Value, channels: int) -> Value:
        """The current layer's recurrent state, kept between runs: one time step, of `like`'s width and height."""
        shape = like.shape._replace(batch=like.shape.batch // self.time_steps, channels=channels)
        return self.graph.state(f"{STATE_PREFIX}{self.index}/{name}", shape)

    def steps(self, x: Value) -> list[Value]:
        sequences = x.shape.batch // self.time_steps
        return [self.graph.slice(x, BATCH, step * sequences, sequences) for step in range(self.time_steps)]
