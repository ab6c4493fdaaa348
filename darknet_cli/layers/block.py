"""The conv–batch norm–activation block: the unit of every convolutional, connected and recurrent layer."""

from collections.abc import Iterable
from math import prod, sqrt
from typing import Literal, NamedTuple

from darknet_cli.formats.weights import Header, StoredArray
from darknet_cli.graph.activation import LINEAR, Activation
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import BATCH, Parameter, Role, Shape, Value
from darknet_cli.graph.window import Span, Window
from darknet_cli.layers.activations import ACROSS_CHANNELS, above, activate
from darknet_cli.layers.scope import Scope

BlockKind = Literal["convolutional", "deconvolutional", "connected"]
Binary = Literal["weights", "weights and inputs"] | None

NORM_ROLES: tuple[Role, ...] = ("scale", "mean", "variance")
SIGN = Activation("sign")


class Block(NamedTuple):
    """It may stack several of the file's blocks that read the same input, such as gates, into one GEMM."""

    kind: BlockKind
    values: dict[Role, Value]  # In the file's order.
    window: Window
    groups: int = 1
    stacked: int = 1
    flipped: bool = False
    binary: Binary = None

    @property
    def parameters(self) -> dict[Role, Parameter]:
        return {role: value.parameter for role, value in self.values.items() if value.parameter}

    @property
    def normalizes(self) -> bool:
        return "scale" in self.values

    def apply(self, scope: Scope, x: Value, activation: Activation = LINEAR) -> Value:
        return norm_activate(scope, self.linear(scope, x), self.values, activation)

    def apply_to_steps(self, scope: Scope, x: Value, activation: Activation = LINEAR) -> Iterable[Value]:
        """The result for each time step of x. One GEMM serves all, but each has batch statistics of its own.

        Each step is normalised lazily, so that the result is still in the cache when it is used.
        """
        if scope.rolling or not self.normalizes:
            return scope.steps(self.apply(scope, x, activation))
        return (norm_activate(scope, step, self.values, activation) for step in scope.steps(self.linear(scope, x)))

    def linear(self, scope: Scope, x: Value) -> Value:
        weights, window = self.values["weights"], self.window
        if self.binary:
            weights = _binary_weights(scope.graph, weights)
        if self.binary == "weights and inputs":
            x, window = _binary_inputs(scope, x, window)
        return scope.graph.convolve(x, weights, window, self.groups)

    def stored_arrays(self, header: Header, part: int = 0) -> list[StoredArray]:
        """The arrays of one of the stacked blocks."""
        transposed = self.flipped or (self.kind == "connected" and header.transposed)
        arrays = []
        for role, parameter in self.parameters.items():
            size = parameter.shape.size // self.stacked
            rows = parameter.shape[0] // self.stacked if transposed and role == "weights" else 1
            arrays.append(StoredArray(parameter.layer, role, parameter.offset + part * size, size, rows))
        return arrays


def declare_block(
    scope: Scope,
    kind: BlockKind,
    weights: Shape,
    window: Window,
    normalize: bool,
    *,
    groups: int = 1,
    stacked: int = 1,
    flipped: bool = False,
    binary: Binary = None,
) -> Block:
    outputs = weights[1 if kind == "deconvolutional" else 0]
    norm = NORM_ROLES if normalize else ()
    roles: tuple[Role, ...] = ("bias", "weights", *norm) if kind == "connected" else ("bias", *norm, "weights")
    values = {
        role: declare_weights(scope, weights, weights.size // outputs)
        if role == "weights"
        else declare_per_channel(scope, role, outputs)
        for role in roles
    }
    scope.blocks[scope.index].append(Block(kind, values, window, groups, stacked, flipped, binary))
    return scope.blocks[scope.index][-1]


def declare_connected(scope: Scope, inputs: int, outputs: int, normalize: bool, stacked: int = 1) -> Block:
    """A fully connected block, which takes flat vectors."""
    return declare_block(
        scope, "connected", Shape(stacked * outputs, inputs, 1, 1), Window(), normalize, stacked=stacked
    )


def declare_weights(scope: Scope, shape: Shape, fan_in: int) -> Value:
    return scope.parameter("weights", shape, spread=sqrt(2 / fan_in))


def declare_per_channel(scope: Scope, role: Role, channels: int) -> Value:
    # A rolling variance starts at 0, but at 1 in a frozen layer, which divides by it without ever updating it.
    one = role == "scale" or (role == "variance" and scope.frozen)
    return scope.parameter(role, Shape(1, 1, 1, channels), initial=float(one))


def norm_activate(scope: Scope, x: Value, values: dict[Role, Value], activation: Activation) -> Value:
    """Add the bias or normalise, and then activate."""
    graph = scope.graph
    if "scale" not in values:
        return activate(graph, graph.add(x, values["bias"]), activation)
    fused, after = (LINEAR, activation) if activation.function in ACROSS_CHANNELS else (activation, LINEAR)
    scale, mean, variance = (values[role] for role in NORM_ROLES)
    return activate(graph, graph.batch_normalize(x, scale, values["bias"], mean, variance, fused, scope.rolling), after)


def join_steps(scope: Scope, steps: Iterable[Value]) -> Value:
    return scope.graph.concatenate(list(steps), BATCH)


def _binary_weights(graph: Graph, weights: Value) -> Value:
    """XNOR-Net's binary weights (Rastegari and others, 2016): ± the filter's mean magnitude. δ passes straight on."""
    totals = graph.sum_to(graph.activate(weights, Activation("absolute")), Shape(weights.shape[0], 1, 1, 1))
    binary = graph.multiply(graph.activate(weights, SIGN), graph.scale(totals, 1 / prod(weights.shape[1:])))
    graph.straight_through(binary, weights)
    return binary


def _binary_inputs(scope: Scope, x: Value, window: Window) -> tuple[Value, Window]:
    """±1 for each input. Padding counts as 0 in training, but as −1 in Darknet's packed bits at inference."""
    graph = scope.graph
    if graph.training:
        clamped = graph.activate(x, Activation("clamp", 1.0))
        signs = graph.activate(clamped, SIGN)
        graph.straight_through(signs, clamped)
        return signs, window
    border = Window(*(Span(pad_begin=span.pad_begin, pad_end=span.pad_end) for span in window))
    bits = above(graph, x) if border == Window() else graph.pool(above(graph, x), border, "sum")
    return graph.scale(bits, 2, -1), Window(*(span._replace(pad_begin=0, pad_end=0) for span in window))
