"""One convolution as the CPU's kernels see it: strided filters, an input, and an epilogue that writes the output."""

from typing import Any, NamedTuple

from darknet_cli.graph.values import Shape
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lang.lanes import Lanes, load, store
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor


class Filters(NamedTuple):
    """A view of weights in the file's order. Flipping, transposing and taking a phase only change the strides.

    Several groups make one block-diagonal matrix.
    """

    data: Pointer
    groups: int
    filters: int  # For each group, as are the channels.
    channels: int
    rows: int
    columns: int
    group_stride: int
    filter_stride: int
    channel_stride: int
    row_stride: int
    column_stride: int

    @property
    def all_filters(self) -> int:
        return self.groups * self.filters

    @property
    def all_channels(self) -> int:
        return self.groups * self.channels

    @property
    def taps(self) -> int:
        return self.rows * self.columns


class Packed(NamedTuple):
    """Weights as the products stream them. A position is a tap of the filter, or one of Winograd's products."""

    data: Pointer
    width: int  # Filters in a panel.
    panels: int
    channel_stride: int
    position_stride: int
    panel_stride: int

    @property
    def floats(self) -> int:
        return self.panels * self.panel_stride


class Patches(NamedTuple):
    """The windows over an input, numbered through a grid of (batch, height, width)."""

    x: Tensor
    rows: Span
    columns: Span
    grid: Shape


class Epilogue(NamedTuple):
    """Writes function(sum + bias + before) + after. The steps turn a place in the grid into a pixel's number."""

    output: Tensor
    bias: Pointer
    before: Tensor | None
    after: Tensor | None
    function: Body
    parameter: float
    image_step: int
    row_step: int
    column_step: int


class Product(NamedTuple):
    patches: Patches
    filters: Filters
    gain: Pointer | None
    epilogue: Epilogue
    pooled: bool = False  # The output has half the height and width of the grid.


@compiled
def pixel_number(epilogue: Epilogue, image: int, row: int, column: int) -> int:
    return image * epilogue.image_step + row * epilogue.row_step + column * epilogue.column_step


@compiled
def plus(lanes: Lanes, addend: Tensor | None, pixel: int, channel: int, count: int) -> Lanes:
    if addend is None:
        return lanes
    return lanes + load(addend.data, pixel * addend.pixel_stride + channel, count)


@compiled
def finish(epilogue: Epilogue, pixel: int, channel: int, total: Lanes) -> None:
    output, count = epilogue.output, epilogue.output.channels - channel
    total = plus(total + load(epilogue.bias, channel, count), epilogue.before, pixel, channel, count)
    total = plus(epilogue.function(total, epilogue.parameter), epilogue.after, pixel, channel, count)
    store(output.data, pixel * output.pixel_stride + channel, count, total)


@compiled
def finish_in_order(target: Any, row: int, column: int, total: Lanes) -> None:
    """A tile's sink, for rows that are neighbouring pixels."""
    epilogue, pixel, channel = target
    finish(epilogue, pixel + row, channel + column, total)
