"""Merge layers, which concatenate, add or multiply the outputs of earlier layers."""

from functools import reduce
from typing import Literal

import numpy as np

from darknet_cli.graph.activation import Activation
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import BATCH, CHANNELS, Shape, Value
from darknet_cli.graph.window import Span, Window
from darknet_cli.layers.activations import EXP, RELU, activate, normalize_sum
from darknet_cli.layers.base import Layer, LayerRef, dimensions, layer, option
from darknet_cli.layers.scope import Scope
from darknet_cli.layers.tensor_ops import check_table, flatten, gather_planar, planar_indices, zeros

_READ_FLAT = ("connected", "rnn", "gru", "lstm", "softmax", "cost")


@layer("route")
class Route(Layer):
    """Channel concatenation of the sources or, with `groups`, of split `group_id` of each."""

    sources: tuple[LayerRef, ...] = option("layers")
    groups: int = option(default=1, minimum=1)
    group_id: int = option(default=0, minimum=0)

    def check(self) -> None:
        if self.group_id >= self.groups:
            raise self.error(f"group_id={self.group_id} must be less than groups={self.groups}", "group_id")

    @property
    def input_layers(self) -> tuple[int, ...]:
        return self.sources

    def lower(self, scope: Scope, x: Value) -> Value:
        parts = [self._part(scope, source) for source in self.sources]
        if len({part.shape[1:3] for part in parts}) == 1:
            return scope.graph.concatenate(parts)
        readers = (later.kind for later in scope.layers[self.index + 1 :] if later.kind != "dropout")
        if next(readers, "cost") in _READ_FLAT:
            return scope.graph.concatenate([flatten(scope.graph, part) for part in parts])
        sizes = ", ".join(f"layer {source} is {dimensions(scope.output_of(source).shape)}" for source in self.sources)
        raise self.size_error(f"the route at layer {self.index} joins outputs of different sizes: {sizes}", "layers")

    def _part(self, scope: Scope, source: int) -> Value:
        whole = scope.output_of(source)
        length, rest = divmod(whole.shape.channels, self.groups)
        if rest:
            message = f"groups={self.groups} does not divide the {whole.shape.channels} channels of layer {source}"
            raise self.error(message, "groups")
        return scope.graph.slice(whole, CHANNELS, self.group_id * length, length)

    def summary(self) -> str:
        return " ".join(map(str, self.sources)) + (f"  {self.group_id}/{self.groups}" if self.groups > 1 else "")


@layer("shortcut")
class Shortcut(Layer):
    """Residual connection: adds earlier outputs to the input, where their channels and pixels overlap its own."""

    sources: tuple[LayerRef, ...] = option("from")
    activation: Activation = option(default="linear")
    weights_type: Literal["none", "per_feature", "per_layer", "per_channel"] = option(default="none")
    weights_normalization: Literal["none", "relu", "avg_relu", "softmax"] = option(default="none")
    alpha: float = option(default=1.0)
    beta: float = option(default=1.0)

    @property
    def input_layers(self) -> tuple[int, ...]:
        return (self.index - 1, *self.sources)

    def lower(self, scope: Scope, x: Value) -> Value:
        graph, sources = scope.graph, [scope.output_of(source) for source in self.sources]
        terms = [self._times_alpha(graph, x, sources[0].shape)]
        terms += [graph.scale(_aligned(graph, source, x.shape), self.beta) for source in sources]
        if self.weights_type != "none":
            weights = self._weights(scope, len(terms), x.shape.channels if self.weights_type == "per_channel" else 1)
            terms = [graph.multiply(term, graph.slice(weights, BATCH, row, 1)) for row, term in enumerate(terms)]
        return activate(graph, reduce(graph.add, terms), self.activation)

    def _times_alpha(self, graph: Graph, x: Value, source: Shape) -> Value:
        if self.alpha == 1 or source == x.shape:
            return graph.scale(x, self.alpha)
        check_table(x.shape.size // x.shape.batch)
        gains = np.ones((x.shape.channels, x.shape.height, x.shape.width), np.float32)
        gains[_overlap(x.shape, source)] = self.alpha
        return graph.multiply(x, graph.constant(gains.transpose(1, 2, 0)))

    def _weights(self, scope: Scope, terms: int, channels: int) -> Value:
        graph = scope.graph
        weights = scope.parameter("weights", Shape(terms, 1, 1, channels), initial=1.0)
        if self.weights_normalization == "none":
            return weights
        if self.weights_normalization == "softmax":
            rows = [graph.slice(weights, BATCH, row, 1) for row in range(terms)]
            largest = reduce(lambda a, b: graph.add(a, graph.activate(graph.subtract(b, a), RELU)), rows)
            return normalize_sum(graph, graph.activate(graph.subtract(weights, largest), EXP), BATCH)
        floor = 0.0 if graph.training else 0.001  # Darknet clamps the weights to this when it folds them.
        return normalize_sum(graph, graph.scale(graph.activate(graph.scale(weights, 1, -floor), RELU), 1, floor), BATCH)

    def summary(self) -> str:
        return " ".join(map(str, self.sources))

    def extra_operations(self, output: Shape) -> int:
        return len(self.sources) * output.size


def _overlap(shape: Shape, other: Shape) -> tuple[slice, ...]:
    """The channels, rows and columns of a shape that overlap the other's: the larger one is subsampled."""
    spans = [slice(min(shape.channels, other.channels))]
    for mine, theirs in zip(shape[1:3], other[1:3], strict=True):
        step = max(1, mine // theirs)
        spans.append(slice(0, min(mine, theirs) * step, step))
    return tuple(spans)


def _aligned(graph: Graph, source: Value, shape: Shape) -> Value:
    """The source in this shape, with zeros where the two do not overlap."""
    _, rows, columns = _overlap(source.shape, shape)
    sampling = Window(Span(stride=rows.step), Span(stride=columns.step))
    if sampling.slide(source.shape, shape.channels) == shape:
        # The cases of the ResNets, without the slower `gather`.
        common = graph.slice(source, CHANNELS, 0, min(source.shape.channels, shape.channels))
        common = common if sampling == Window() else graph.pool(common, sampling, "sum")
        missing = shape.channels - common.shape.channels
        return graph.concatenate([common, zeros(graph, shape._replace(channels=missing))]) if missing else common
    check_table(shape.size // shape.batch)
    table = np.full((shape.channels, shape.height, shape.width), -1, np.int32)
    table[_overlap(shape, source.shape)] = planar_indices(source)[_overlap(source.shape, shape)]
    return gather_planar(graph, source, table)


@layer("sam")
class SpatialAttention(Layer):
    """Spatial attention module (SAM): multiplies an earlier layer's output by this layer's input."""

    source: LayerRef = option("from")
    activation: Activation = option(default="linear")

    @property
    def input_layers(self) -> tuple[int, ...]:
        return self.index - 1, self.source

    def lower(self, scope: Scope, x: Value) -> Value:
        source = scope.output_of(self.source)
        if x.shape != (needed := self.input_for(source.shape)):
            message = f"to scale layer {self.source}, the input must be {dimensions(needed)}"
            raise self.size_error(f"{message}, but it is {dimensions(x.shape)}", "from")
        return activate(scope.graph, scope.graph.multiply(source, x), self.activation)

    def input_for(self, source: Shape) -> Shape:
        return source

    def summary(self) -> str:
        return str(self.source)


@layer("scale_channels")
class ScaleChannels(SpatialAttention):
    """Squeeze-and-excitation's scaling: one factor for each channel or, with `scale_wh`, for each pixel."""

    scale_wh: bool = option(default=False)

    def input_for(self, source: Shape) -> Shape:
        return source._replace(channels=1) if self.scale_wh else source._replace(height=1, width=1)
