"""CUDA's thread primitives. As in kernels/lang/lanes.py, the code here is their reference, which the simulator runs."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Buffer, Pointer

WARP = 32
MAX_REGISTERS = 128
LANES = 8  # The channels of a thread's vector, so that a load of 16-bit values is 16 bytes.


class Kernel(NamedTuple):
    """One launch: every thread of every block calls `body(arguments)`."""

    body: Body
    arguments: Any
    blocks: tuple[int, int, int]
    threads: int
    shared_bytes: int = 0
    blocks_per_sm: int = 1  # The occupancy wanted, as in __launch_bounds__.


class SimulatedThread(threading.local):
    """What the simulator tells the primitives about the calling thread."""

    index: int
    threads: int
    block: tuple[int, int, int]
    shared: Pointer
    sync_threads: Callable[[], object]
    exchange: Callable[[Any], list[Any]]  # Waits for the whole warp, and gives each lane's value.
    copies: list[list[Callable[[], None]]]  # Pending cp.async groups; the last is not yet committed.


current = SimulatedThread()
_ATOMIC = threading.Lock()


def thread_index() -> int:
    return current.index


def block_size() -> int:
    return current.threads


def block_index() -> tuple[int, int, int]:
    return current.block


def sync_threads() -> None:
    """__syncthreads: a barrier for the block."""
    current.sync_threads()


def shared_floats() -> Pointer:
    return current.shared


def store_pair(data: Pointer, index: int, first: float, second: float) -> None:
    """Two floats in one aligned store."""
    assert (data + index).address % 8 == 0
    data[index], data[index + 1] = first, second


def registers() -> Pointer:
    """A zeroed array, which stays in registers if every index is known once loops are unrolled."""
    return Pointer(Buffer(0, np.zeros(4 * MAX_REGISTERS, np.uint8)))


def atomic_increment(counter: Pointer) -> int:
    """atomicAdd of 1, which gives the old value."""
    with _ATOMIC:
        before = int(counter[0])
        counter[0] = before + 1
    return before


def take_ticket(counters: Pointer, index: int, tickets: int) -> int:
    """atomicInc between fences: count an arrival, from 0, and wrap at the last, which sees the others' writes."""
    ticket = int(counters[index])
    counters[index] = (ticket + 1) % tickets
    return ticket


def i32(value: int) -> int:
    """Promise that a value fits int32. Numba's integers have 64 bits, which cost a GPU twice as much or more."""
    assert -(2**31) <= value < 2**31
    return int(value)


def in_range(value: int, limit: int) -> bool:
    """0 <= value < limit, in one unsigned comparison."""
    return 0 <= value < limit


def multiply_shift(value: int, multiplier: int, shift: int) -> int:
    """The high part of the product with an unsigned 32-bit multiplier."""
    return value * (multiplier % 2**32) >> 31 + shift


class FastDivisor(NamedTuple):
    """Division by multiplication with a reciprocal, exact below 2³¹, since a GPU has no integer divider.

    Granlund and Montgomery, "Division by Invariant Integers using Multiplication", 1994.
    """

    value: int
    multiplier: int
    shift: int

    @classmethod
    def of(cls, value: int) -> "FastDivisor":
        shift = (value - 1).bit_length()
        return cls(value, ceil_div(2 ** (31 + shift), value) - 2**32, shift)


@compiled
def fast_divmod(value: int, divisor: FastDivisor) -> tuple[int, int]:
    quotient = multiply_shift(value, divisor.multiplier, divisor.shift)
    return quotient, i32(value - quotient * divisor.value)


class Pixels(NamedTuple):
    """The pixels of a batch, numbered in memory order."""

    total: int
    height: FastDivisor
    width: FastDivisor

    @classmethod
    def of(cls, batch: int, height: int, width: int) -> "Pixels":
        return cls(batch * height * width, FastDivisor.of(height), FastDivisor.of(width))


@compiled
def unravel_pixel(pixels: Pixels, pixel: int) -> tuple[int, int, int]:
    line, column = fast_divmod(pixel, pixels.width)
    image, row = fast_divmod(line, pixels.height)
    return image, row, column


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
