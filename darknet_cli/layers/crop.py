"""The crop layer, with which the oldest networks augment and centre their input."""

import numpy as np

from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape, Value
from darknet_cli.layers.activations import RECIPROCAL, above
from darknet_cli.layers.base import Layer, dimensions, layer, option
from darknet_cli.layers.scope import Scope
from darknet_cli.layers.tensor_ops import channel_maximum, gather_planar, planar_indices


@layer("crop")
class Crop(Layer):
    crop_width: int = option(default=1, minimum=1)
    crop_height: int = option(default=1, minimum=1)
    flip: bool = option(default=False)
    saturation: float = option(default=1.0, minimum=0.001)
    exposure: float = option(default=1.0, minimum=0.001)
    shift: float = option(default=0.0)
    noadjust: bool = option(default=False)

    refused_in_training = ("angle",)

    def lower(self, scope: Scope, x: Value) -> Value:
        graph = scope.graph
        if self.crop_width > x.shape.width or self.crop_height > x.shape.height:
            raise self.size_error(f"the crop is larger than its input, {dimensions(x.shape)}", "crop_width")
        if scope.training:
            x = self._colour_jitter(graph, self._random_crop(graph, x))
        else:
            top, left = (x.shape.height - self.crop_height) // 2, (x.shape.width - self.crop_width) // 2
            x = _crop(graph, x, top, left, self.crop_height, self.crop_width)
        x = x if self.noadjust else graph.scale(x, 2, -1)
        if scope.training and self.shift:
            x = graph.add(x, graph.scale(graph.noise(Shape(1, 1, 1, x.shape.channels)), self.shift, -self.shift / 2))
        return x

    def _random_crop(self, graph: Graph, x: Value) -> Value:
        x = _random_crop_axis(graph, _random_crop_axis(graph, x, 1, self.crop_height), 2, self.crop_width)
        if not self.flip:
            return x
        return _select(graph, _bernoulli(graph, x), gather_planar(graph, x, planar_indices(x)[:, :, ::-1]), x)

    def _colour_jitter(self, graph: Graph, x: Value) -> Value:
        """Scaling HSV's saturation scales each channel's distance from the brightest; scaling its value scales all."""
        if self.saturation != 1:
            brightest = channel_maximum(graph, x)
            gain = _random_gain(graph, x, self.saturation)
            x = graph.add(brightest, graph.multiply(graph.subtract(x, brightest), gain))
        return x if self.exposure == 1 else graph.multiply(x, _random_gain(graph, x, self.exposure))


def _crop(graph: Graph, x: Value, top: int, left: int, height: int, width: int) -> Value:
    if (height, width) == x.shape[1:3]:
        return x
    return gather_planar(graph, x, planar_indices(x)[:, top : top + height, left : left + width])


def _random_crop_axis(graph: Graph, x: Value, axis: int, length: int) -> Value:
    """Crop one axis at a uniform offset. Graphs are static, so it is a barrel shifter: a select for each bit."""
    slack = x.shape[axis] - length
    if not slack:
        return x
    offset = graph.scale(_uniform(graph, x), slack + 1)
    for bit in reversed(range(slack.bit_length())):
        chosen = above(graph, offset, 1 << bit)
        offset = graph.add(offset, graph.scale(chosen, -(1 << bit)))
        moved = np.roll(planar_indices(x), -(1 << bit), axis)
        x = _select(graph, chosen, gather_planar(graph, x, moved), x)
    return _crop(graph, x, 0, 0, *x.shape.resized(axis, length)[1:3])


def _random_gain(graph: Graph, x: Value, most: float) -> Value:
    gain = graph.scale(_uniform(graph, x), most - 1, 1)
    return _select(graph, _bernoulli(graph, x), graph.activate(gain, RECIPROCAL), gain)


def _uniform(graph: Graph, x: Value) -> Value:
    """A uniform number for each image."""
    return graph.noise(Shape(x.shape.batch, 1, 1, 1))


def _bernoulli(graph: Graph, x: Value) -> Value:
    return above(graph, _uniform(graph, x), 0.5)


def _select(graph: Graph, chosen: Value, yes: Value, no: Value) -> Value:
    return graph.add(graph.multiply(yes, chosen), graph.multiply(no, graph.scale(chosen, -1, 1)))
