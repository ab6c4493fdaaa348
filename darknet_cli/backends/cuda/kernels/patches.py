"""A convolution's input, seen as a matrix that is never built.

It has a row for each output pixel. Along a row (the depth) lie the window's taps, each with a group's channels.
"""

from typing import NamedTuple

from darknet_cli.backends.cuda.kernels.threads import Divisor, Pixels, divide, locate, narrow, within
from darknet_cli.kernels.lang.launch import Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor

FAR_OUTSIDE = -(2**30)


class Taps(NamedTuple):
    """How the depth is numbered."""

    rows: int
    columns: Divisor
    room: Divisor  # For each tap's channels, so that no load straddles two taps.
    channels: int
    ragged: Fixed  # The channels do not fill their room.

    @property
    def depth(self) -> int:
        return self.rows * self.columns.value * self.room.value


class Axis(NamedTuple):
    stride: int
    pad_begin: int
    dilation: int


class Patches(NamedTuple):
    x: Tensor
    pixels: Pixels
    taps: Taps
    down: Axis
    across: Axis


class Phases(NamedTuple):
    """A transposed convolution with a stride is a plain one in which each row yields a block of output pixels.

    The product then has columns for every pixel of that block. Otherwise the block is one pixel.
    """

    down: Divisor
    across: Divisor
    room: Divisor  # For one pixel's filters.
    several: Fixed

    @property
    def columns(self) -> int:
        return self.down.value * self.across.value * self.room.value


class Matrix(NamedTuple):
    """The other operand: packed weights, or δ with a row for each pixel."""

    data: Pointer
    rows: int
    columns: int
    stride: int


@compiled
def split_depth(taps: Taps, depth: int) -> tuple[int, int, int]:
    """The tap's row and column, and the channel."""
    tap, channel = divide(depth, taps.room)
    row, column = divide(tap, taps.columns)
    return row, column, channel


@compiled
def split_column(phases: Phases, column: int) -> tuple[int, int, int]:
    """The pixel's row and column in its block, and the filter."""
    if not phases.several:
        return narrow(0), narrow(0), narrow(column)
    phase, number = divide(column, phases.room)
    down, across = divide(phase, phases.across)
    return down, across, number


@compiled
def find_piece(patches: Patches, group: int, pixel: int, depth: int, room: int) -> tuple[int, int]:
    """The index in x of the matrix's next items, and how many of them, up to `room`, are not zeros.

    The pixel's and the depth's terms are kept apart, so that a loop over either computes the other's only once.
    """
    x, taps = patches.x, patches.taps
    image, row, column = locate(patches.pixels, pixel)
    top = narrow(row * patches.down.stride - patches.down.pad_begin)
    left = narrow(column * patches.across.stride - patches.across.pad_begin)
    corner = narrow(image * x.image_stride + top * x.row_stride + left * x.pixel_stride + group * taps.channels)
    top = top if pixel < patches.pixels.total else narrow(FAR_OUTSIDE)

    tap_row, tap_column, channel = split_depth(taps, depth)
    down, across = narrow(tap_row * patches.down.dilation), narrow(tap_column * patches.across.dilation)
    offset = narrow(down * x.row_stride + across * x.pixel_stride + channel)
    count = min(narrow(taps.channels - channel), narrow(room)) if taps.ragged else narrow(room)

    inside = within(top + down, x.height) & within(left + across, x.width) & (tap_row < taps.rows)
    return narrow(corner + offset), count if inside else narrow(0)


@compiled
def find_row_piece(matrix: Matrix, row: int, column: int, room: int) -> tuple[int, int]:
    count = narrow(min(narrow(matrix.columns - column), narrow(room)))
    inside = within(row, matrix.rows) & (count > 0)
    return narrow(row * matrix.stride + column), count if inside else narrow(0)
