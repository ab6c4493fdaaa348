"""How a card runs the portable launches: `Map`, `Sum` and `Each`.

A thread keeps to one run of channels and walks over pixels, so that what is per channel is loaded only once.
"""

from typing import Any, NamedTuple

from darknet_cli.backends.cuda.kernels.threads import (
    LANES,
    Divisor,
    Pixels,
    block_index,
    block_size,
    divide,
    locate,
    narrow,
    shared_floats,
    synchronize,
    take_ticket,
    thread_index,
)
from darknet_cli.kernels.lang.lanes import At, Lanes, load, splat, store
from darknet_cli.kernels.lang.launch import Body, Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer

COLOURS = 3
STRIDE = 32  # Between the pixels of one thread of a `Map`.


class Channels(NamedTuple):
    total: int
    lanes: Fixed  # In use in every run, so that the compiler can drop the code for tails; or 0 if that varies.

    @classmethod
    def of(cls, total: int) -> "Channels":
        return cls(total, Fixed(LANES if total % LANES == 0 else total if total == COLOURS else 0))


@compiled
def lanes_from(channels: Channels, channel: int) -> int:
    return narrow(channels.lanes) if channels.lanes else narrow(channels.total - channel)


class Mapping(NamedTuple):
    body: Body
    arguments: Any
    pixels: Pixels
    channels: Channels
    runs: Divisor
    turns: int  # The pixels for each thread.


@compiled
def map_pixels(a: Mapping) -> None:
    """Blocks sweep through memory once and in order, so the cache ends up with the last pixels."""
    place, run = divide(block_index()[0] * block_size() + thread_index(), a.runs)
    pixel = narrow((place & -STRIDE) * a.turns + (place & STRIDE - 1))
    end = min(narrow(pixel + STRIDE * a.turns), narrow(a.pixels.total))
    if pixel < end:
        channel = run * LANES
        while True:
            image, row, column = locate(a.pixels, pixel)
            a.body(a.arguments, At(image, row, column, channel, lanes_from(a.channels, channel)))
            pixel = narrow(pixel + STRIDE)
            if pixel >= end:
                break


class Indexing(NamedTuple):
    body: Body
    arguments: Any
    total: int
    step: int


@compiled
def visit_indices(a: Indexing) -> None:
    index = narrow(block_index()[0] * block_size() + thread_index())
    while index < a.total:
        a.body(a.arguments, index + 0)  # Bodies are written for 64-bit indices.
        index = narrow(index + a.step)


class Summing(NamedTuple):
    """The grid is (shares of the pixels × groups of channels, sets of pixels); a set is an image, or the batch."""

    body: Body
    finish: Body
    arguments: Any
    pixels: Pixels  # Of one set.
    channels: Channels
    runs: Divisor  # In a group. It and `threads` are powers of two.
    threads: int
    groups: Divisor
    shares: int
    partials: Pointer
    counters: Pointer


PAIR = 2 * LANES


@compiled
def _terms(a: Summing, origin: At, pixel: int) -> tuple[Lanes, Lanes]:
    image, row, column = locate(a.pixels, pixel)
    return a.body(a.arguments, At(narrow(origin.image + image), row, column, origin.channel, origin.lanes))  # type: ignore[no-any-return]


@compiled
def _add_own_pixels(a: Summing, origin: At, pixel: int, step: int) -> tuple[Lanes, Lanes]:
    """Backward: the kernel before has left the last pixels in the cache, and the next will start with the first."""
    first, second = splat(0), splat(0)
    while pixel >= narrow(3 * step):  # Four at a time, so that enough loads are under way.
        p, q = _terms(a, origin, pixel), _terms(a, origin, narrow(pixel - step))
        r, s = _terms(a, origin, narrow(pixel - 2 * step)), _terms(a, origin, narrow(pixel - 3 * step))
        first, second = first + (p[0] + q[0] + r[0] + s[0]), second + (p[1] + q[1] + r[1] + s[1])
        pixel = narrow(pixel - 4 * step)
    while pixel >= 0:
        p = _terms(a, origin, pixel)
        first, second = first + p[0], second + p[1]
        pixel = narrow(pixel - step)
    return first, second


@compiled
def _add_over_block(a: Summing, first: Lanes, second: Lanes) -> tuple[Lanes, Lanes]:
    """A tree of additions, which leaves the totals with the first thread of each run."""
    shared, thread, active = shared_floats(), thread_index(), a.threads
    while active > a.runs.value:
        if thread < active:
            store(shared, thread * LANES, LANES, first)
            store(shared, (a.threads + thread) * LANES, LANES, second)
        active = active >> 1
        synchronize()
        if thread < active:
            first = first + load(shared, (thread + active) * LANES, LANES)
            second = second + load(shared, (a.threads + thread + active) * LANES, LANES)
    return first, second


@compiled
def _is_last_share(a: Summing, counter: int) -> bool:
    shared = shared_floats()
    synchronize()
    if thread_index() == 0:
        shared[0] = take_ticket(a.counters, counter, a.shares)
    synchronize()
    last = narrow(shared[0]) == a.shares - 1
    synchronize()
    return last


@compiled
def sum_pixels(a: Summing) -> None:
    """Each block adds up its share. Whichever finishes last adds up the shares, in an order that is always the same."""
    block, first_image, _ = block_index()
    share, group = divide(block, a.groups)
    row_in_block, run = divide(thread_index(), a.runs)
    rows = divide(a.threads, a.runs)[0]
    channel = narrow(group * a.runs.value + run) * LANES
    lanes, used = lanes_from(a.channels, channel), channel < a.channels.total
    last = narrow(a.pixels.total - 1 - share * rows - row_in_block) if used else narrow(-1)
    origin = At(first_image, narrow(0), narrow(0), channel, lanes)
    first, second = _add_own_pixels(a, origin, last, narrow(a.shares * rows))
    first, second = _add_over_block(a, first, second)

    if a.shares > 1:
        counter = first_image * a.groups.value + group
        if row_in_block == 0:
            index = ((counter * a.shares + share) * a.runs.value + run) * PAIR
            store(a.partials, index, LANES, first)
            store(a.partials, index + LANES, LANES, second)
        if not _is_last_share(a, counter):
            return
        first, second = splat(0), splat(0)
        for other in range(row_in_block, a.shares, rows):
            index = ((counter * a.shares + other) * a.runs.value + run) * PAIR
            first, second = first + load(a.partials, index, LANES), second + load(a.partials, index + LANES, LANES)
        first, second = _add_over_block(a, first, second)
    if used and row_in_block == 0:
        a.finish(a.arguments, origin, first, second)
