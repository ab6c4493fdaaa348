"""The primitives of a CUDA thread. As in `kernels.lanes`, the code here is their meaning, which the simulator runs."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Buffer, Pointer

WARP = 32
MOST_REGISTERS = 128
LANES = 8  # Channels for each thread, so that a load of 16-bit values is 16 bytes.


class Kernel(NamedTuple):
    """One launch: every thread of every block calls `body(arguments)`."""

    body: Body
    arguments: Any
    blocks: tuple[int, int, int]
    threads: int
    shared_bytes: int = 0
    resident: int = 1  # The blocks that should fit on a multiprocessor at once.


class SimulatedThread(threading.local):
    """What the simulator tells the primitives about the calling thread."""

    index: int
    threads: int
    block: tuple[int, int, int]
    shared: Pointer
    synchronize: Callable[[], object]
    exchange: Callable[[Any], list[Any]]  # Waits for the whole warp, and gives each lane's value.
    copies: list[list[Callable[[], None]]]  # Groups of asynchronous copies that have not landed; the last is open.


current = SimulatedThread()
_ATOMIC = threading.Lock()


def thread_index() -> int:
    return current.index


def block_size() -> int:
    return current.threads


def block_index() -> tuple[int, int, int]:
    return current.block


def synchronize() -> None:
    current.synchronize()


def shared_floats() -> Pointer:
    return current.shared


def store_pair(data: Pointer, index: int, first: float, second: float) -> None:
    """Two floats in one aligned store."""
    assert (data + index).address % 8 == 0
    data[index], data[index + 1] = first, second


def registers() -> Pointer:
    """Zeros, which stay in registers if every index is known once loops are unrolled. Unused ones cost nothing."""
    return Pointer(Buffer(0, np.zeros(4 * MOST_REGISTERS, np.uint8)))


def count_up(counter: Pointer) -> int:
    """Add 1 atomically, and give the number from before."""
    with _ATOMIC:
        before = int(counter[0])
        counter[0] = before + 1
    return before


def take_ticket(counters: Pointer, index: int, tickets: int) -> int:
    """Count an arrival, from 0; the last one resets the counter. Whoever comes later sees this block's writes."""
    ticket = int(counters[index])
    counters[index] = (ticket + 1) % tickets
    return ticket


def narrow(value: int) -> int:
    """Promise that a value fits 32 bits. Numba's integers have 64, which a card emulates at twice the cost or more."""
    assert -(2**31) <= value < 2**31
    return int(value)


def within(value: int, limit: int) -> bool:
    """One unsigned comparison."""
    return 0 <= value < limit


def scaled_product(value: int, multiplier: int, shift: int) -> int:
    return value * (multiplier % 2**32) >> 31 + shift


class Divisor(NamedTuple):
    """A card has no integer divider, so kernels multiply by a reciprocal that is exact below 2³¹."""

    value: int
    multiplier: int
    shift: int

    @classmethod
    def of(cls, value: int) -> "Divisor":
        shift = (value - 1).bit_length()
        return cls(value, ceiling(2 ** (31 + shift), value) - 2**32, shift)


@compiled
def divide(value: int, divisor: Divisor) -> tuple[int, int]:
    quotient = scaled_product(value, divisor.multiplier, divisor.shift)
    return quotient, narrow(value - quotient * divisor.value)


class Pixels(NamedTuple):
    """The pixels of a batch, numbered in memory order."""

    total: int
    height: Divisor
    width: Divisor

    @classmethod
    def of(cls, batch: int, height: int, width: int) -> "Pixels":
        return cls(batch * height * width, Divisor.of(height), Divisor.of(width))


@compiled
def locate(pixels: Pixels, pixel: int) -> tuple[int, int, int]:
    line, column = divide(pixel, pixels.width)
    image, row = divide(line, pixels.height)
    return image, row, column


def ceiling(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceiling(value, multiple) * multiple
