"""The geometry of a sliding window, shared by convolution and pooling."""

from typing import NamedTuple

from darknet_cli.graph.values import Shape


class Span(NamedTuple):
    """A window's kernel size, stride, padding and dilation on one axis.

    Output i reads the inputs at i·stride − pad_begin + tap·dilation.
    """

    kernel: int = 1
    stride: int = 1
    pad_begin: int = 0
    pad_end: int = 0
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def outputs(self, length: int) -> int:
        return (length + self.pad_begin + self.pad_end - self.reach) // self.stride + 1


class Window(NamedTuple):
    rows: Span = Span()
    columns: Span = Span()

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    def slide(self, shape: Shape, channels: int) -> Shape:
        return Shape(shape.batch, self.rows.outputs(shape.height), self.columns.outputs(shape.width), channels)
