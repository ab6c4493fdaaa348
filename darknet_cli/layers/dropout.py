"""Dropout (Srivastava and others, 2014) and DropBlock (Ghiasi and others, 2018)."""

import numpy as np

from darknet_cli.graph.activation import Activation
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape, Value
from darknet_cli.layers.activations import EXP, RECIPROCAL, above
from darknet_cli.layers.base import Layer, layer, option
from darknet_cli.layers.scope import Scope

_SCALAR = Shape(1, 1, 1, 1)
_RAMP = 0.85  # DropBlock reaches its full strength after this fraction of max_batches.


@layer("dropout")
class Dropout(Layer):
    probability: float = option(default=0.2, minimum=0, maximum=0.999)
    dropblock: bool = option(default=False)
    dropblock_size_rel: float = option(default=0.0, minimum=0)
    dropblock_size_abs: int = option(default=0, minimum=0)

    def lower(self, scope: Scope, x: Value) -> Value:
        graph = scope.graph
        if not scope.training or not self.probability:
            return x
        if self.dropblock:
            return graph.multiply(x, self._dropblock_mask(scope, x.shape))
        kept = above(graph, graph.noise(x.shape), self.probability)
        return graph.multiply(x, graph.scale(kept, 1 / (1 - self.probability)))

    def _dropblock_mask(self, scope: Scope, shape: Shape) -> Value:
        """DropBlock's mask: 0 in at most one square of each channel; elsewhere a gain that keeps each image's mean."""
        graph, per_channel = scope.graph, shape._replace(height=1, width=1)
        ramp = max(1.0, _RAMP * scope.net.max_batches * scope.net.samples_per_iteration)
        strength = graph.activate(graph.scale(graph.input("seen", _SCALAR), 1 / ramp), Activation("clamp", 1.0))
        side = self._block_size(graph, strength, min(shape.height, shape.width))

        # Each pixel starts a square with the chance that would drop `probability` of them all.
        chance = graph.multiply(
            graph.scale(strength, self.probability), graph.activate(side, Activation("power", -2.0))
        )
        log_no_block = graph.activate(graph.scale(chance, -1, 1), Activation("log"))
        no_block = graph.activate(graph.scale(log_no_block, shape.height * shape.width), EXP)
        hit = above(graph, graph.subtract(graph.noise(per_channel), no_block))

        rows, columns = (_random_interval(graph, per_channel, axis, shape[axis], side) for axis in (1, 2))
        kept = graph.scale(graph.multiply(graph.multiply(rows, hit), columns), -1, 1)
        kept_fraction = graph.scale(
            graph.sum_to(kept, _SCALAR._replace(batch=shape.batch)), shape.batch / shape.size, 1e-12
        )
        return graph.multiply(kept, graph.activate(kept_fraction, RECIPROCAL))

    def _block_size(self, graph: Graph, strength: Value, max_side: int) -> Value:
        """The full side times the strength, rounded down, and from 1 to `max_side`."""
        full = min(self.dropblock_size_abs, max_side) or self.dropblock_size_rel * max_side or 7
        marks = np.arange(1, max_side + 1) - 1e-4
        marks[0] = -1
        return graph.sum_to(above(graph, graph.add(graph.scale(strength, full), graph.constant(-marks))), _SCALAR)

    def summary(self) -> str:
        return f"p = {self.probability:g}"


def _random_interval(graph: Graph, shape: Shape, axis: int, length: int, side: Value) -> Value:
    """1 at `side` consecutive places out of `length` along the axis, and 0 at the others."""
    start = graph.multiply(graph.noise(shape), graph.scale(side, -1, length + 1))
    ends = graph.constant(np.arange(1, length + 1).reshape(_SCALAR.resized(axis, length)))
    past_start = graph.subtract(ends, start)
    return graph.subtract(above(graph, past_start), above(graph, graph.subtract(past_start, side)))
