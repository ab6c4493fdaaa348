"""Pooling and upsampling layers."""

from darknet_cli.graph.values import Shape, Value
from darknet_cli.graph.window import Span, Window
from darknet_cli.layers.base import Layer, dimensions, layer, option
from darknet_cli.layers.net import MAX_SIDE
from darknet_cli.layers.scope import Scope
from darknet_cli.layers.sliding_window import AntialiasedLayer, StridedLayer
from darknet_cli.layers.tensor_ops import channel_maximum


class Pooling(StridedLayer):
    padding: int = option(default=0, minimum=0, maximum=MAX_SIDE)  # The total over both sides.

    def check(self) -> None:
        if not self.given("size"):
            self.size = self.stride
        if not self.given("padding"):
            self.padding = self.size - 1
        if self.padding > 2 * (self.size - 1):
            raise self.error(f"padding={self.padding} puts whole windows of size {self.size} outside", "padding")

    def window(self, x: Value, strides: tuple[int, int]) -> Window:
        before = self.padding // 2
        return self.checked_window(
            Window(*(Span(self.size, stride, before, self.padding - before) for stride in strides)), x
        )

    def extra_operations(self, output: Shape) -> int:
        return self.size**2 * output.size


@layer("maxpool", "max")
class MaxPool(Pooling, AntialiasedLayer):
    maxpool_depth: bool = option(default=False)
    out_channels: int = option(default=1, minimum=1)

    refused = ("maxpool_zero_nonmax",)

    def lower(self, scope: Scope, x: Value) -> Value:
        graph = scope.graph
        if not self.maxpool_depth:
            return self.blur(graph, graph.pool(x, self.window(x, self.own_strides), "max"))
        if self.out_channels > x.shape.channels:
            raise self.error(f"out_channels= is more than the input's {x.shape.channels}", "out_channels")
        return self.blur(graph, channel_maximum(graph, x, self.out_channels))


@layer("local_avgpool", "local_avg")
class LocalAveragePool(Pooling):
    def lower(self, scope: Scope, x: Value) -> Value:
        return scope.graph.pool(x, self.window(x, self.strides), "mean")


@layer("avgpool", "avg")
class AveragePool(Layer):
    def lower(self, scope: Scope, x: Value) -> Value:
        total = scope.graph.sum_to(x, x.shape._replace(height=1, width=1))
        return scope.graph.scale(total, 1 / (x.shape.height * x.shape.width))


@layer("upsample")
class UpsampleLayer(Layer):
    """Repeats each pixel or, with a negative stride, sums each block."""

    stride: int = option(default=2, minimum=-MAX_SIDE, maximum=MAX_SIDE)
    scale: float = option(default=1.0)

    def check(self) -> None:
        if not self.stride:
            raise self.error("stride= cannot be 0", "stride")

    def lower(self, scope: Scope, x: Value) -> Value:
        graph = scope.graph
        if self.stride > 0:
            return graph.upsample(graph.scale(x, self.scale), self.stride)
        if -self.stride > min(x.shape.height, x.shape.width):
            raise self.size_error(f"stride={self.stride} leaves nothing of {dimensions(x.shape)}", "stride")
        block = Span(-self.stride, -self.stride)
        return graph.scale(graph.pool(x, Window(block, block), "sum"), self.scale)

    def summary(self) -> str:
        return f"{self.stride}x"
