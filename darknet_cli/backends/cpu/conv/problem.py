"""A convolution as the CPU's kernels see it: strided filters, windows over an input, and a fused epilogue."""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.gemm.formats import GemmFormat
from darknet_cli.graph.values import Shape
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lang.lanes import Lanes, load, store
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.ops.epilogue import Epilogue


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

    def fit(self, format: GemmFormat) -> bool:
        """Whether a filter is short enough for this format's accumulator, and its channels fill whole words."""
        short = format.max_k is None or self.taps * self.all_channels <= format.max_k
        return short and self.all_channels % format.items_per_word == 0


class Patches(NamedTuple):
    """The windows over an input, numbered through a grid of (batch, height, width)."""

    x: Tensor
    rows: Span
    columns: Span
    grid: Shape


class ConvProblem(NamedTuple):
    patches: Patches
    filters: Filters
    gain: Pointer | None  # A factor for each filter, which packing folds into the weights.
    epilogue: Epilogue
    fused_pool: bool = False  # A 2×2 max-pool is fused: the output has half the height and width of the grid.
    sparse: bool = False  # The input is nearly all zero.


class GradientProblem(NamedTuple):
    """The gradient of a convolution's weights, which is added to `filters`."""

    patches: Patches
    filters: Filters
    delta: Tensor
    sparse: bool = False


@compiled
def pixel_index(epilogue: Epilogue, image: int, row: int, column: int) -> int:
    return image * epilogue.image_step + row * epilogue.row_step + column * epilogue.column_step


@compiled
def add_optional(lanes: Lanes, addend: Tensor | None, pixel: int, channel: int, count: int) -> Lanes:
    if addend is None:
        return lanes
    return lanes + load(addend.data, pixel * addend.pixel_stride + channel, count)


@compiled
def apply_epilogue(epilogue: Epilogue, pixel: int, channel: int, total: Lanes) -> None:
    output, count = epilogue.output, epilogue.output.channels - channel
    total = add_optional(total + load(epilogue.bias, channel, count), epilogue.pre_residual, pixel, channel, count)
    total = add_optional(epilogue.function(total, epilogue.parameter), epilogue.post_residual, pixel, channel, count)
    store(output.data, pixel * output.pixel_stride + channel, count, total)


@compiled
def epilogue_sink(target: Any, row: int, column: int, total: Lanes) -> None:
    """The micro-kernel's sink, for rows of C that are consecutive pixels."""
    epilogue, pixel, channel = target
    apply_epilogue(epilogue, pixel + row, channel + column, total)
