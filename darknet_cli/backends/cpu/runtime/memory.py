"""Aligned allocation, and padding against cache aliasing."""

import numpy as np

from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Buffer

ALIGNMENT, HUGE_PAGE = 64, 2**21
LINE_FLOATS = 16  # In a cache line.
ALIASING_FLOATS = 256  # Rows that lie a multiple of 1 KiB apart compete for the same few cache sets.


def allocate(size: int) -> Buffer:
    """Zeroed, aligned bytes. A large buffer is padded to the 4 MiB from which NumPy asks for huge pages.

    Small pages would fall unevenly on L2's sets, and waste part of it.
    """
    alignment = HUGE_PAGE if size > HUGE_PAGE // 8 else ALIGNMENT
    padded = np.zeros(size + 2 * alignment, np.uint8)
    aligned = padded[-padded.ctypes.data % alignment :]
    return Buffer(aligned.ctypes.data, aligned)


def padded_row(floats: int, lanes: int) -> int:
    """A row stride of whole vectors, with one more cache line if the rows would alias."""
    stride = round_up(floats, lanes)
    return stride + (LINE_FLOATS if stride % ALIASING_FLOATS == 0 else 0)


@compiled
def odd_lines(floats: int) -> int:
    """Pad a stride to an odd number of cache lines, which spreads its multiples over all cache sets."""
    return floats | LINE_FLOATS


def round_up(length: int, multiple: int) -> int:
    return ceil_div(length, multiple) * multiple
