"""Stating a convolution, plain or transposed, as one product of patches and packed weights."""

from typing import NamedTuple

from darknet_cli.backends.cuda.kernels.patches import Axis, Patches, Phases, Taps
from darknet_cli.backends.cuda.kernels.threads import LANES, Divisor, Pixels, ceiling, round_up
from darknet_cli.backends.cuda.kernels.weights import Filters, TapOrder
from darknet_cli.graph.window import Span, Window
from darknet_cli.kernels.lang.launch import Fixed
from darknet_cli.kernels.lang.memory import Tensor


class Reading(NamedTuple):
    """One axis of the product."""

    axis: Axis
    taps: int
    positions: int
    phases: int
    order: TapOrder


def _plain(span: Span, outputs: int, stride: int) -> Reading:
    order = TapOrder(0, 1, Divisor.of(1), span.kernel, stride)
    return Reading(Axis(span.stride, span.pad_begin, span.dilation), span.kernel, outputs, 1, order)


def _transposed(span: Span, inputs: int, outputs: int, stride: int) -> Reading:
    """Output s·j + p gets input j + o times the weight whose distance into the window is p + before − s·o."""
    if inputs == 1:  # As in a connected layer. Any stride then gives the same result, and this one wastes no product.
        span = span._replace(stride=outputs + span.pad_begin)
    if span.stride == 1:
        order = TapOrder(span.kernel - 1, -1, Divisor.of(1), span.kernel, stride)
        return Reading(Axis(1, span.reach - 1 - span.pad_begin, span.dilation), span.kernel, outputs, 1, order)
    phases, positions = min(span.stride, outputs), ceiling(outputs, span.stride)
    first = max(ceiling(span.pad_begin - span.reach + 1, span.stride), 1 - positions)
    last = max(first, min((phases - 1 + span.pad_begin) // span.stride, inputs - 1))
    order = TapOrder(span.pad_begin - span.stride * first, -span.stride, Divisor.of(span.dilation), span.kernel, stride)
    return Reading(Axis(1, -first, 1), last - first + 1, positions, phases, order)


class Geometry(NamedTuple):
    down: Reading
    across: Reading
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

    def taps(self, piece: int) -> Taps:
        room = round_up(self.channels, piece)
        columns = Divisor.of(self.across.taps)
        return Taps(self.down.taps, columns, Divisor.of(room), self.channels, Fixed(room != self.channels))

    def patches(self, x: Tensor, piece: int) -> Patches:
        pixels = Pixels.of(x.batch, self.down.positions, self.across.positions)
        return Patches(x, pixels, self.taps(piece), self.down.axis, self.across.axis)

    @property
    def phases(self) -> Phases:
        down, across = self.down.phases, self.across.phases
        room = Divisor.of(round_up(self.filters, LANES))
        return Phases(Divisor.of(down), Divisor.of(across), room, Fixed(down * across > 1))

    def view(self, weights: Tensor) -> Filters:
        taps = self.window.taps
        strides = (taps, self.filters * taps) if self.transposed else (self.channels * taps, taps)
        group_stride = self.filters * self.channels * taps
        return Filters(
            weights.data, self.groups, self.filters, group_stride, *strides, self.down.order, self.across.order
        )
