"""Stating a convolution, plain or transposed, as one GEMM of its im2col matrix and its packed weights."""

from typing import NamedTuple

from darknet_cli.backends.cuda.kernels.im2col import Axis, Im2col, Phases, Taps
from darknet_cli.backends.cuda.kernels.threads import LANES, FastDivisor, Pixels, round_up
from darknet_cli.backends.cuda.kernels.weights import TapOrder, WeightView
from darknet_cli.graph.window import Span, Window
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.launch import Fixed
from darknet_cli.kernels.lang.memory import Tensor


class AxisGeometry(NamedTuple):
    """How one spatial axis maps to the GEMM."""

    axis: Axis
    taps: int
    positions: int
    phases: int
    order: TapOrder


def _plain(span: Span, outputs: int, stride: int) -> AxisGeometry:
    order = TapOrder(0, 1, FastDivisor.of(1), span.kernel, stride)
    return AxisGeometry(Axis(span.stride, span.pad_begin, span.dilation), span.kernel, outputs, 1, order)


def _transposed(span: Span, inputs: int, outputs: int, stride: int) -> AxisGeometry:
    """Output s·j + p gets input j + o times the weight whose distance into the window is p + pad_begin − s·o."""
    if inputs == 1:  # As in a connected layer. Any stride then gives the same result, and this one wastes no work.
        span = span._replace(stride=outputs + span.pad_begin)
    if span.stride == 1:
        order = TapOrder(span.kernel - 1, -1, FastDivisor.of(1), span.kernel, stride)
        return AxisGeometry(Axis(1, span.reach - 1 - span.pad_begin, span.dilation), span.kernel, outputs, 1, order)
    phases, positions = min(span.stride, outputs), ceil_div(outputs, span.stride)
    first = max(ceil_div(span.pad_begin - span.reach + 1, span.stride), 1 - positions)
    last = max(first, min((phases - 1 + span.pad_begin) // span.stride, inputs - 1))
    order = TapOrder(
        span.pad_begin - span.stride * first, -span.stride, FastDivisor.of(span.dilation), span.kernel, stride
    )
    return AxisGeometry(Axis(1, -first, 1), last - first + 1, positions, phases, order)


class Geometry(NamedTuple):
    vertical: AxisGeometry
    horizontal: AxisGeometry
    groups: int
    channels: int  # Of x, and the filters, in a group.
    filters: int
    window: Window
    transposed: bool

    @classmethod
    def of(cls, window: Window, groups: int, x: Tensor, y: Tensor, transposed: bool = False) -> "Geometry":
        rows, columns = window
        if transposed:
            axes = _transposed(rows, x.height, y.height, columns.kernel), _transposed(columns, x.width, y.width, 1)
        else:
            axes = _plain(rows, y.height, columns.kernel), _plain(columns, y.width, 1)
        return cls(*axes, groups, x.channels // groups, y.channels // groups, window, transposed)

    @property
    def depthwise(self) -> bool:
        return self.groups > 1 and self.channels == self.filters == 1

    def taps(self, copy_width: int) -> Taps:
        padded = round_up(self.channels, copy_width)
        columns = FastDivisor.of(self.horizontal.taps)
        return Taps(self.vertical.taps, columns, FastDivisor.of(padded), self.channels, Fixed(padded != self.channels))

    def im2col(self, x: Tensor, copy_width: int) -> Im2col:
        pixels = Pixels.of(x.batch, self.vertical.positions, self.horizontal.positions)
        return Im2col(x, pixels, self.taps(copy_width), self.vertical.axis, self.horizontal.axis)

    @property
    def phases(self) -> Phases:
        vertical, horizontal = self.vertical.phases, self.horizontal.phases
        padded = FastDivisor.of(round_up(self.filters, LANES))
        return Phases(FastDivisor.of(vertical), FastDivisor.of(horizontal), padded, Fixed(vertical * horizontal > 1))

    def weight_view(self, weights: Tensor) -> WeightView:
        taps = self.window.taps
        strides = (taps, self.filters * taps) if self.transposed else (self.channels * taps, taps)
        group_stride = self.filters * self.channels * taps
        return WeightView(
            weights.data, self.groups, self.filters, group_stride, *strides, self.vertical.order, self.horizontal.order
        )
