"""The crop layer, with which the oldest networks augment and centre their input."""

import numpy as np

from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape, Value
from darknet_cli.layers.activations import RECIPROCAL, above
from darknet_cli.layers.arrange import channel_maximum, gather_planar, planar_numbers
from darknet_cli.layers.base import Layer, dimensions, layer, option
from darknet_cli.layers.scope import Scope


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
            x = self._recoloured(graph, self._random_crop(graph, x))
        else:
            top, left = (x.shape.height - self.crop_height) // 2, (x.shape.width - self.crop_width) // 2
            x = _cut(graph, x, top, left, self.crop_height, self.crop_width)
        x = x if self.noadjust else graph.scale(x, 2, -1)
        if scope.training and self.shift:
            x = graph.add(x, graph.scale(graph.noise(Shape(1, 1, 1, x.shape.channels)), self.shift, -self.shift / 2))
        return x

    def _random_crop(self, graph: Graph, x: Value) -> Value:
        x = _random_cut(graph, _random_cut(graph, x, 1, self.crop_height), 2, self.crop_width)
        if not self.flip:
            return x
        return _either(graph, _coin(graph, x), gather_planar(graph, x, planar_numbers(x)[:, :, ::-1]), x)

    def _recoloured(self, graph: Graph, x: Value) -> Value:
        """Scaling HSV's saturation scales each channel's distance from the brightest; scaling its value scales all."""
        if self.saturation != 1:
            brightest = channel_maximum(graph, x)
            gain = _random_gain(graph, x, self.saturation)
            x = graph.add(brightest, graph.multiply(graph.subtract(x, brightest), gain))
        return x if self.exposure == 1 else graph.multiply(x, _random_gain(graph, x, self.exposure))


def _cut(graph: Graph, x: Value, top: int, left: int, height: int, width: int) -> Value:
    if (height, width) == x.shape[1:3]:
        return x
    return gather_planar(graph, x, planar_numbers(x)[:, top : top + height, left : left + width])


def _random_cut(graph: Graph, x: Value, axis: int, length: int) -> Value:
    """So many rows or columns, from a uniform offset. Graphs are static, so each binary digit of it is one choice."""
    slack = x.shape[axis] - length
    if not slack:
        return x
    offset = graph.scale(_draw(graph, x), slack + 1)
    for digit in reversed(range(slack.bit_length())):
        chosen = above(graph, offset, 1 << digit)
        offset = graph.add(offset, graph.scale(chosen, -(1 << digit)))
        moved = np.roll(planar_numbers(x), -(1 << digit), axis)
        x = _either(graph, chosen, gather_planar(graph, x, moved), x)
    return _cut(graph, x, 0, 0, *x.shape.resized(axis, length)[1:3])


def _random_gain(graph: Graph, x: Value, most: float) -> Value:
    gain = graph.scale(_draw(graph, x), most - 1, 1)
    return _either(graph, _coin(graph, x), graph.activate(gain, RECIPROCAL), gain)


def _draw(graph: Graph, x: Value) -> Value:
    """A uniform number for each image."""
    return graph.noise(Shape(x.shape.batch, 1, 1, 1))


def _coin(graph: Graph, x: Value) -> Value:
    return above(graph, _draw(graph, x), 0.5)


def _either(graph: Graph, chosen: Value, yes: Value, no: Value) -> Value:
    return graph.add(graph.multiply(yes, chosen), graph.multiply(no, graph.scale(chosen, -1, 1)))
