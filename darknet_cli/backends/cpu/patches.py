"""Turning a block of windows into the rows of a matrix that stays in the cache: as they are, or transformed."""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.algorithms import Algorithm
from darknet_cli.backends.cpu.primitives import transform, typed_as
from darknet_cli.backends.cpu.product import Patches
from darknet_cli.backends.cpu.step import parts
from darknet_cli.graph.values import Shape
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lang.lanes import Lanes, index_of, lane_count, load, pixel_at, store
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor


class Block(NamedTuple):
    """Where a stretch of windows goes, and which of their channels. Those past the input's last are zeros."""

    data: Pointer
    row_stride: int
    position_stride: int
    channel: int
    channels: int


def tiles_of(patches: Patches, algorithm: Algorithm) -> Patches:
    """The overlapping windows that each yield a whole tile of outputs."""
    rows, columns = (
        span._replace(kernel=algorithm.side, stride=algorithm.outputs * span.stride)
        for span in (patches.rows, patches.columns)
    )
    batch, height, width, channels = patches.grid
    grid = Shape(batch, parts(height, algorithm.outputs), parts(width, algorithm.outputs), channels)
    return Patches(patches.x, rows, columns, grid)


def is_pointwise(patches: Patches) -> bool:
    """Whether the windows are simply the input's pixels."""
    return patches.rows[:3] == patches.columns[:3] == Span()[:3] and patches.grid[:3] == patches.x.shape[:3]


def as_one_row(patches: Patches) -> Patches:
    """Pointwise windows are copied a row at a time, so one long row is quickest."""
    if not is_pointwise(patches):
        return patches
    x = Tensor.at(patches.x.data, Shape(1, 1, patches.grid.pixels, patches.x.channels), patches.x.pixel_stride)
    return patches._replace(x=x, grid=x.shape)


def row_room(floats: int, lanes: int) -> int:
    """Whole vectors, and no multiple of 1 KiB, at which a tile's rows would crowd into the same cache sets."""
    room = parts(floats, lanes) * lanes
    return room + (16 if room % 256 == 0 else 0)


@compiled
def following(grid: Shape, image: int, row: int, column: int) -> tuple[int, int, int]:
    if column + 1 < grid.width:
        return image, row, column + 1
    if row + 1 < grid.height:
        return image, row + 1, 0
    return image + 1, 0, 0


@compiled
def copy_run(source: Pointer, valid: int, target: Pointer, length: int) -> None:
    """Whole vectors are written, so the run may spill; whatever follows it is written later."""
    lanes = lane_count()
    for index in range(0, length, lanes):
        store(target, index, lanes, load(source, index, valid - index))


@compiled
def copy_windows(patches: Patches, image: int, top: int, left: int, windows: int, block: Block) -> None:
    """One window, or several of a row that pass neither side of the image. The innermost loops are the long ones."""
    x, rows, columns, _ = patches
    valid = min(block.channels, x.channels - block.channel)
    side_by_side = x.pixel_stride == valid == block.channels and columns.dilation == 1
    pieces, taps = (
        (1, columns.kernel) if side_by_side and 0 <= left <= x.width - columns.kernel else (columns.kernel, 1)
    )
    step, length, target = columns.stride * x.pixel_stride, taps * block.channels, block.data
    for down in range(rows.kernel):
        row = top + down * rows.dilation
        for piece in range(pieces):
            column = left + piece * columns.dilation
            used = taps * valid if (row >= 0) & (row < x.height) & (column >= 0) & (column < x.width) else 0
            # Even a load of no lanes is very slow where it points at a page that is not mapped.
            source = x.data + (index_of(x, image, row, column, block.channel) if used else 0)
            if length <= lane_count():
                for window in range(windows):
                    store(target, window * block.row_stride, lane_count(), load(source, window * step, used))
            else:
                for window in range(windows):
                    copy_run(source + window * step, used, target + window * block.row_stride, length)
            target = target + length


@compiled
def copy_patches(patches: Patches, matrix: None, first: int, count: int, block: Block, staging: Pointer) -> None:
    """Row n is window `first + n`: each tap's channels in turn. Rows need a vector of room to spare."""
    x, rows, columns, grid = patches
    image, row, column = pixel_at(grid, first)
    reach = (columns.kernel - 1) * columns.dilation
    inside_end = min(parts(x.width - reach + columns.pad_begin, columns.stride), grid.width)
    n = 0
    while n < count:
        top, left = row * rows.stride - rows.pad_begin, column * columns.stride - columns.pad_begin
        windows = max(min(count - n, inside_end - column), 1) if left >= 0 else 1
        part = Block(block.data + n * block.row_stride, block.row_stride, 0, block.channel, block.channels)
        copy_windows(patches, image, top, left, windows, part)
        n += windows
        image, row, column = following(grid, image, row, column + windows - 1)


@compiled
def load_cell(window: tuple[Pointer, int, int, int], i: int, j: int) -> Lanes:
    data, row_stride, column_stride, count = window
    return load(data, i * row_stride + j * column_stride, count)


@compiled
def store_cell(window: tuple[Pointer, int, int], i: int, j: int, lanes: Lanes) -> None:
    data, row_stride, column_stride = window
    store(data, i * row_stride + j * column_stride, lane_count(), lanes)


@compiled
def transform_window(matrix: Any, window: tuple[Pointer, int, int, int], block: Block, n: int) -> None:
    """Into row n of each position's matrix. The window is its start, its two strides and its channels."""
    source, row_stride, column_stride, channels = window
    for channel in range(0, block.channels, lane_count()):
        origin = source + channel, row_stride, column_stride, channels - channel
        cells = (
            block.data + (n * block.row_stride + channel),
            matrix.rows * block.position_stride,
            block.position_stride,
        )
        transform(matrix, load_cell, origin, store_cell, cells)


@compiled
def transform_patches(patches: Patches, matrix: Any, first: int, count: int, block: Block, staging: Pointer) -> None:
    """Row n of each position's matrix comes from window `first + n`. `staging` has room for one window."""
    x, size, window = patches.x, patches.rows.kernel, typed_as(staging, patches.x.data)
    image, row, column = pixel_at(patches.grid, first)
    for n in range(count):
        top = row * patches.rows.stride - patches.rows.pad_begin
        left = column * patches.columns.stride - patches.columns.pad_begin
        source, row_stride, column_stride = (
            x.data + index_of(x, image, top, left, block.channel),
            x.row_stride,
            x.pixel_stride,
        )
        if not (0 <= top <= x.height - size and 0 <= left <= x.width - size):
            copy_windows(patches, image, top, left, 1, Block(window, 0, 0, block.channel, block.channels))
            source, row_stride, column_stride = window, size * block.channels, block.channels
        transform_window(matrix, (source, row_stride, column_stride, x.channels - block.channel), block, n)
        image, row, column = following(patches.grid, image, row, column)
