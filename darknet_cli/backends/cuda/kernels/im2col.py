"""im2col without the copy: a convolution's input, indexed as the A matrix of an implicit GEMM.

It has a row for each output pixel. Along a row (the k axis) lie the window's taps, each with a group's channels.
"""

from typing import NamedTuple

from darknet_cli.backends.cuda.kernels.threads import FastDivisor, Pixels, fast_divmod, i32, in_range, unravel_pixel
from darknet_cli.kernels.lang.launch import Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor

FAR_OUTSIDE = -(2**30)  # A row that fails every bounds check.


class Taps(NamedTuple):
    """How the k axis is numbered."""

    rows: int
    columns: FastDivisor
    padded_channels: FastDivisor  # Of each tap, so that no load straddles two taps.
    channels: int
    has_padding: Fixed  # There are fewer channels than `padded_channels`.

    @property
    def k(self) -> int:
        return self.rows * self.columns.value * self.padded_channels.value


class Axis(NamedTuple):
    stride: int
    pad_begin: int
    dilation: int


class Im2col(NamedTuple):
    x: Tensor
    pixels: Pixels
    taps: Taps
    vertical: Axis
    horizontal: Axis


class Phases(NamedTuple):
    """Polyphase decomposition: a strided transposed convolution is a plain one that yields a block of pixels at once.

    The GEMM then has columns for every pixel (phase) of that block. In any other convolution the block is one pixel.
    """

    vertical: FastDivisor
    horizontal: FastDivisor
    padded_filters: FastDivisor  # Of one phase.
    strided: Fixed  # There is more than one phase.

    @property
    def columns(self) -> int:
        return self.vertical.value * self.horizontal.value * self.padded_filters.value


class Matrix(NamedTuple):
    """The GEMM's B matrix: packed weights, or the output's δ with a row for each pixel."""

    data: Pointer
    rows: int
    columns: int
    stride: int


@compiled
def unravel_k(taps: Taps, k: int) -> tuple[int, int, int]:
    """The tap's row and column, and the channel."""
    tap, channel = fast_divmod(k, taps.padded_channels)
    row, column = fast_divmod(tap, taps.columns)
    return row, column, channel


@compiled
def unravel_n(phases: Phases, column: int) -> tuple[int, int, int]:
    """The pixel's row and column in its block, and the filter."""
    if not phases.strided:
        return i32(0), i32(0), i32(column)
    phase, filter_index = fast_divmod(column, phases.padded_filters)
    vertical, horizontal = fast_divmod(phase, phases.horizontal)
    return vertical, horizontal, filter_index


@compiled
def im2col_index(im2col: Im2col, group: int, pixel: int, k: int, width: int) -> tuple[int, int]:
    """The index in x of the matrix's items from (pixel, k) on, and how many of the next `width` are not padding.

    The pixel's terms and k's are kept apart, so that a loop over either computes the other's only once.
    """
    x, taps = im2col.x, im2col.taps
    image, row, column = unravel_pixel(im2col.pixels, pixel)
    top = i32(row * im2col.vertical.stride - im2col.vertical.pad_begin)
    left = i32(column * im2col.horizontal.stride - im2col.horizontal.pad_begin)
    corner = i32(image * x.image_stride + top * x.row_stride + left * x.pixel_stride + group * taps.channels)
    top = top if pixel < im2col.pixels.total else i32(FAR_OUTSIDE)

    tap_row, tap_column, channel = unravel_k(taps, k)
    dy, dx = i32(tap_row * im2col.vertical.dilation), i32(tap_column * im2col.horizontal.dilation)
    offset = i32(dy * x.row_stride + dx * x.pixel_stride + channel)
    count = min(i32(taps.channels - channel), i32(width)) if taps.has_padding else i32(width)

    inside = in_range(top + dy, x.height) & in_range(left + dx, x.width) & (tap_row < taps.rows)
    return i32(corner + offset), count if inside else i32(0)


@compiled
def matrix_index(matrix: Matrix, row: int, column: int, width: int) -> tuple[int, int]:
    """The index of the items from (row, column) on, and how many of the next `width` are inside the matrix."""
    count = i32(min(i32(matrix.columns - column), i32(width)))
    inside = in_range(row, matrix.rows) & (count > 0)
    return i32(row * matrix.stride + column), count if inside else i32(0)
