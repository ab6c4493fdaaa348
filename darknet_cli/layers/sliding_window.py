"""What convolutions and pools share: strides along two axes, and antialiasing."""

import numpy as np

from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Value
from darknet_cli.graph.window import Span, Window
from darknet_cli.layers.base import Layer, dimensions, option
from darknet_cli.layers.net import MAX_SIDE


class WindowLayer(Layer):
    size: int = option(default=1, minimum=1, maximum=MAX_SIDE)
    stride: int = option(default=1, minimum=1, maximum=MAX_SIDE)

    @property
    def strides(self) -> tuple[int, int]:
        """Down and across."""
        return self.stride, self.stride

    def checked_window(self, window: Window, x: Value) -> Window:
        if min(window.slide(x.shape, 1)) < 1:
            message = (
                f"layer {self.index} has size={self.size}, which its input of {dimensions(x.shape)} is too small for"
            )
            raise self.size_error(message, "size")
        return window

    def summary(self) -> str:
        down, across = self.strides
        return f"{self.size} x {self.size} / {across}" + (f" x {down}" if down != across else "")


class StridedLayer(WindowLayer):
    stride_x: int = option(default=0, maximum=MAX_SIDE)
    stride_y: int = option(default=0, maximum=MAX_SIDE)

    @property
    def strides(self) -> tuple[int, int]:
        return max(self.stride_y, 0) or self.stride, max(self.stride_x, 0) or self.stride


class AntialiasedLayer(StridedLayer):
    """BlurPool (Zhang, 2019): with `antialiasing` the layer runs at stride 1, and a fixed blur applies the stride."""

    antialiasing: int = option(default=0, minimum=0, maximum=2)

    @property
    def own_strides(self) -> tuple[int, int]:
        return (1, 1) if self.antialiasing else self.strides

    def blur(self, graph: Graph, x: Value) -> Value:
        if not self.antialiasing:
            return x
        taps, padding = ([0.25, 0.5, 0.25], 1) if self.antialiasing == 1 else ([0.5, 0.5], 0)
        window = Window(*(Span(len(taps), stride, padding, padding) for stride in self.strides))
        weights = graph.constant(np.tile(np.outer(taps, taps), (x.shape.channels, 1, 1, 1)))
        return graph.convolve(x, weights, self.checked_window(window, x), groups=x.shape.channels)
