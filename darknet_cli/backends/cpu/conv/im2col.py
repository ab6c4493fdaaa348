"""im2col: copying a block of windows into the rows of a matrix, which stays in the cache."""

from typing import NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import store_in_row
from darknet_cli.backends.cpu.conv.problem import Patches
from darknet_cli.backends.cpu.gemm.prefetch import LARGE_FLOATS, PrefetchRegion
from darknet_cli.graph.values import Shape
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Lanes, index_of, lane_count, load, pixel_at
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor


class MatrixBlock(NamedTuple):
    """Where a block of windows goes, and which of their channels. Those past the input's last are zeros."""

    data: Pointer
    row_stride: int
    position_stride: int
    channel: int
    channels: int


def is_pointwise(patches: Patches) -> bool:
    """Whether the windows are simply the input's pixels."""
    return patches.rows[:3] == patches.columns[:3] == Span()[:3] and patches.grid[:3] == patches.x.shape[:3]


def as_one_row(patches: Patches) -> Patches:
    """Pointwise windows are copied a row at a time, so one long row is quickest."""
    if not is_pointwise(patches):
        return patches
    x = Tensor.at(patches.x.data, Shape(1, 1, patches.grid.pixels, patches.x.channels), patches.x.pixel_stride)
    return patches._replace(x=x, grid=x.shape)


@compiled
def next_pixel(grid: Shape, image: int, row: int, column: int) -> tuple[int, int, int]:
    """The next place in the grid."""
    if column + 1 < grid.width:
        return image, row, column + 1
    if row + 1 < grid.height:
        return image, row + 1, 0
    return image + 1, 0, 0


@compiled
def copy_to_row(source: Pointer, valid: int, block: MatrixBlock, n: int, start: int, length: int) -> None:
    """Whole vectors are written, so it may overrun; whatever follows is written later."""
    for index in range(0, length, lane_count()):
        store_in_row(block.data, block.row_stride, n, start + index, load(source, index, valid - index))


@compiled
def copy_run(source: Pointer, valid: int, target: Pointer, length: int) -> None:
    copy_to_row(source, valid, MatrixBlock(target, 0, 0, 0, 0), 0, 0, length)


@compiled
def copy_windows(patches: Patches, image: int, top: int, left: int, windows: int, block: MatrixBlock, n: int) -> None:
    """One window, or several of a row that pass neither side of the image, to the block's rows from n on.

    The innermost loops are the long ones.
    """
    x, rows, columns, _ = patches
    valid = min(block.channels, x.channels - block.channel)
    side_by_side = x.pixel_stride == valid == block.channels and columns.dilation == 1
    pieces, taps = (
        (1, columns.kernel) if side_by_side and 0 <= left <= x.width - columns.kernel else (columns.kernel, 1)
    )
    step, length, start = columns.stride * x.pixel_stride, taps * block.channels, 0
    for down in range(rows.kernel):
        row = top + down * rows.dilation
        for piece in range(pieces):
            column = left + piece * columns.dilation
            used = taps * valid if (row >= 0) & (row < x.height) & (column >= 0) & (column < x.width) else 0
            # Even a load of no lanes is very slow where it points at a page that is not mapped.
            source = x.data + (index_of(x, image, row, column, block.channel) if used else 0)
            if length <= lane_count():
                for window in range(windows):
                    store_in_row(block.data, block.row_stride, n + window, start, load(source, window * step, used))
            else:
                for window in range(windows):
                    copy_to_row(source + window * step, used, block, n + window, start, length)
            start += length


@compiled
def im2col(patches: Patches, matrix: None, first: int, count: int, block: MatrixBlock, staging: Pointer) -> None:
    """Row n is window `first + n`: each tap's channels in turn. Rows need a vector of room to spare."""
    x, rows, columns, grid = patches
    image, row, column = pixel_at(grid, first)
    reach = (columns.kernel - 1) * columns.dilation
    inside_end = min(ceil_div(x.width - reach + columns.pad_begin, columns.stride), grid.width)
    n = 0
    while n < count:
        top, left = row * rows.stride - rows.pad_begin, column * columns.stride - columns.pad_begin
        windows = max(min(count - n, inside_end - column), 1) if left >= 0 else 1
        copy_windows(patches, image, top, left, windows, block, n)
        n += windows
        image, row, column = next_pixel(grid, image, row, column + windows - 1)


@compiled
def load_cell(window: tuple[Pointer, int, int, int], i: int, j: int) -> Lanes:
    data, row_stride, column_stride, count = window
    return load(data, i * row_stride + j * column_stride, count)


@compiled
def store_cell(cells: tuple[Pointer, int, int, int, int], i: int, j: int, lanes: Lanes) -> None:
    """Into row n of the matrix at position (i, j)."""
    data, row_stride, n, down, across = cells
    store_in_row(data, row_stride, n, i * down + j * across, lanes)


@compiled
def prefetch_region(patches: Patches, first: int, count: int, slices: int) -> PrefetchRegion:
    """What to prefetch for the windows from `first` on: the first of so many slices of the pixels that are new to them.

    They are taken in the order of memory, a row of windows early, as a window needs the start of several image rows.
    """
    x, rows, columns, grid = patches
    image, row, column = pixel_at(grid, first)
    area = rows.stride * columns.stride
    line = image * x.height + row * rows.stride - rows.pad_begin + (rows.kernel if rows.kernel > 1 else 0)
    large = x.batch * x.height * x.width * x.channels > LARGE_FLOATS and rows.kernel >= rows.stride
    start = x.data + (line * x.width + column * area) * x.pixel_stride
    return PrefetchRegion(start, x.pixel_stride, x.channels, ceil_div(count * area, slices) if large else 0)
