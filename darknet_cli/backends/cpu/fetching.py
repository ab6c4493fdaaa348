"""Drawing the next block's pixels into the cache while this block is multiplied.

Large maps lie in main memory. Unaided, a thread would wait for it while copying and leave it idle while multiplying.
"""

from typing import NamedTuple

from darknet_cli.backends.cpu.primitives import fetch
from darknet_cli.backends.cpu.product import Patches
from darknet_cli.backends.cpu.step import parts
from darknet_cli.kernels.lang.lanes import pixel_at
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer

LINE_FLOATS = 16
LARGE_FLOATS = 250_000  # A smaller map is in some core's L2 already.


class Pixels(NamedTuple):
    data: Pointer
    stride: int
    channels: int
    number: int


@compiled
def pixels_ahead(patches: Patches, first: int, count: int, portions: int) -> Pixels:
    """The first of so many portions of the pixels that the windows from `first` on will newly touch.

    They are taken in the order of memory, a row of windows early, as a window needs the start of several lines.
    """
    x, rows, columns, grid = patches
    image, row, column = pixel_at(grid, first)
    area = rows.stride * columns.stride
    line = image * x.height + row * rows.stride - rows.pad_begin + (rows.kernel if rows.kernel > 1 else 0)
    large = x.batch * x.height * x.width * x.channels > LARGE_FLOATS and rows.kernel >= rows.stride
    start = x.data + (line * x.width + column * area) * x.pixel_stride
    return Pixels(start, x.pixel_stride, x.channels, parts(count * area, portions) if large else 0)


@compiled
def portion(pixels: Pixels, index: int) -> Pixels:
    return Pixels(pixels.data + index * pixels.number * pixels.stride, pixels.stride, pixels.channels, pixels.number)


@compiled
def divided(pixels: Pixels, portions: int) -> Pixels:
    return Pixels(pixels.data, pixels.stride, pixels.channels, parts(pixels.number, portions))


@compiled
def fetch_portion(pixels: Pixels, index: int) -> None:
    data, stride, channels, count = portion(pixels, index)
    runs, run = (1, count * stride) if stride < channels + LINE_FLOATS else (count, channels)
    for start in range(runs):
        for offset in range(0, run, LINE_FLOATS):
            fetch(data + (start * stride + offset))
