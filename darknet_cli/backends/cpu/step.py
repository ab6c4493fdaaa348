"""The unit of work on the CPU."""

from typing import Any, NamedTuple

import numpy as np

from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Buffer

ALIGNMENT, HUGE_PAGE = 64, 2**21


class Step(NamedTuple):
    """`kernel(arguments, task, scratch)` for every task, on any threads. A step starts when the last has ended."""

    kernel: Body
    arguments: Any
    tasks: int
    scratch: int = 0  # Floats that a task needs for itself.


def allocate(size: int) -> Buffer:
    """NumPy asks for huge pages from 4 MiB on. Small ones would fall unevenly on L2's sets, and waste part of it."""
    alignment = HUGE_PAGE if size > HUGE_PAGE // 8 else ALIGNMENT
    room = np.zeros(size + 2 * alignment, np.uint8)
    aligned = room[-room.ctypes.data % alignment :]
    return Buffer(aligned.ctypes.data, aligned)


@compiled
def parts(length: int, part: int) -> int:
    """How many parts of this size cover the length."""
    return (length + part - 1) // part


@compiled
def share(length: int, index: int, count: int) -> tuple[int, int]:
    """The start and end of one of `count` even shares."""
    return length * index // count, length * (index + 1) // count
