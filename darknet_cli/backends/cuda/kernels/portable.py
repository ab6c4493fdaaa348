"""How a GPU runs the portable launches: `Map`, `Sum` and `Each`.

A thread keeps to one vector of channels and walks over pixels, so that what is per channel is loaded only once.
"""

from typing import Any, NamedTuple

from darknet_cli.backends.cuda.kernels.threads import (
    LANES,
    FastDivisor,
    Pixels,
    block_index,
    block_size,
    fast_divmod,
    i32,
    shared_floats,
    sync_threads,
    take_ticket,
    thread_index,
    unravel_pixel,
)
from darknet_cli.kernels.lang.lanes import At, Lanes, load, splat, store
from darknet_cli.kernels.lang.launch import Body, Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer

RGB_CHANNELS = 3
PIXEL_STEP = 32  # Between the pixels of one thread of a `Map`.


class Channels(NamedTuple):
    total: int
    lanes: Fixed  # In use in every vector, so that the compiler can drop the code for tails; or 0 if that varies.

    @classmethod
    def of(cls, total: int) -> "Channels":
        return cls(total, Fixed(LANES if total % LANES == 0 else total if total == RGB_CHANNELS else 0))


@compiled
def lanes_from(channels: Channels, channel: int) -> int:
    return i32(channels.lanes) if channels.lanes else i32(channels.total - channel)


class MapArgs(NamedTuple):
    body: Body
    arguments: Any
    pixels: Pixels
    channels: Channels
    vectors: FastDivisor
    pixels_per_thread: int


@compiled
def map_kernel(a: MapArgs) -> None:
    """Blocks sweep through memory once and in order, so the cache ends up with the last pixels."""
    place, vector = fast_divmod(block_index()[0] * block_size() + thread_index(), a.vectors)
    pixel = i32((place & -PIXEL_STEP) * a.pixels_per_thread + (place & PIXEL_STEP - 1))
    end = min(i32(pixel + PIXEL_STEP * a.pixels_per_thread), i32(a.pixels.total))
    if pixel < end:
        channel = vector * LANES
        while True:
            image, row, column = unravel_pixel(a.pixels, pixel)
            a.body(a.arguments, At(image, row, column, channel, lanes_from(a.channels, channel)))
            pixel = i32(pixel + PIXEL_STEP)
            if pixel >= end:
                break


class EachArgs(NamedTuple):
    body: Body
    arguments: Any
    total: int
    step: int


@compiled
def each_kernel(a: EachArgs) -> None:
    """A grid-stride loop."""
    index = i32(block_index()[0] * block_size() + thread_index())
    while index < a.total:
        a.body(a.arguments, index + 0)  # Bodies are written for 64-bit indices.
        index = i32(index + a.step)


class SumArgs(NamedTuple):
    """The grid is (splits of the pixels × groups of channels, sets of pixels); a set is an image, or the batch."""

    body: Body
    finish: Body
    arguments: Any
    pixels: Pixels  # Of one set.
    channels: Channels
    vectors: FastDivisor  # In a group. It and `threads` are powers of two.
    threads: int
    groups: FastDivisor
    splits: int
    partials: Pointer
    counters: Pointer


PARTIAL_FLOATS = 2 * LANES


@compiled
def _terms(a: SumArgs, origin: At, pixel: int) -> tuple[Lanes, Lanes]:
    image, row, column = unravel_pixel(a.pixels, pixel)
    return a.body(a.arguments, At(i32(origin.image + image), row, column, origin.channel, origin.lanes))  # type: ignore[no-any-return]


@compiled
def _thread_reduce(a: SumArgs, origin: At, pixel: int, step: int) -> tuple[Lanes, Lanes]:
    """Last pixel first: the previous kernel left those in the cache, and the next will start with the first."""
    first, second = splat(0), splat(0)
    while pixel >= i32(3 * step):  # Four at a time, so that enough loads are under way.
        p, q = _terms(a, origin, pixel), _terms(a, origin, i32(pixel - step))
        r, s = _terms(a, origin, i32(pixel - 2 * step)), _terms(a, origin, i32(pixel - 3 * step))
        first, second = first + (p[0] + q[0] + r[0] + s[0]), second + (p[1] + q[1] + r[1] + s[1])
        pixel = i32(pixel - 4 * step)
    while pixel >= 0:
        p = _terms(a, origin, pixel)
        first, second = first + p[0], second + p[1]
        pixel = i32(pixel - step)
    return first, second


@compiled
def _block_reduce(a: SumArgs, first: Lanes, second: Lanes) -> tuple[Lanes, Lanes]:
    """A tree reduction in shared memory, which leaves the totals with the first thread of each vector."""
    shared, thread, active = shared_floats(), thread_index(), a.threads
    while active > a.vectors.value:
        if thread < active:
            store(shared, thread * LANES, LANES, first)
            store(shared, (a.threads + thread) * LANES, LANES, second)
        active = active >> 1
        sync_threads()
        if thread < active:
            first = first + load(shared, (thread + active) * LANES, LANES)
            second = second + load(shared, (a.threads + thread + active) * LANES, LANES)
    return first, second


@compiled
def _is_last_block(a: SumArgs, counter: int) -> bool:
    shared = shared_floats()
    sync_threads()
    if thread_index() == 0:
        shared[0] = take_ticket(a.counters, counter, a.splits)
    sync_threads()
    last = i32(shared[0]) == a.splits - 1
    sync_threads()
    return last


@compiled
def sum_kernel(a: SumArgs) -> None:
    """A deterministic reduction: each block sums its split, and the last to finish adds those up in a fixed order."""
    block, first_image, _ = block_index()
    split, group = fast_divmod(block, a.groups)
    row_in_block, vector = fast_divmod(thread_index(), a.vectors)
    rows = fast_divmod(a.threads, a.vectors)[0]
    channel = i32(group * a.vectors.value + vector) * LANES
    lanes, used = lanes_from(a.channels, channel), channel < a.channels.total
    last = i32(a.pixels.total - 1 - split * rows - row_in_block) if used else i32(-1)
    origin = At(first_image, i32(0), i32(0), channel, lanes)
    first, second = _thread_reduce(a, origin, last, i32(a.splits * rows))
    first, second = _block_reduce(a, first, second)

    if a.splits > 1:
        counter = first_image * a.groups.value + group
        if row_in_block == 0:
            index = ((counter * a.splits + split) * a.vectors.value + vector) * PARTIAL_FLOATS
            store(a.partials, index, LANES, first)
            store(a.partials, index + LANES, LANES, second)
        if not _is_last_block(a, counter):
            return
        first, second = splat(0), splat(0)
        for other in range(row_in_block, a.splits, rows):
            index = ((counter * a.splits + other) * a.vectors.value + vector) * PARTIAL_FLOATS
            first, second = first + load(a.partials, index, LANES), second + load(a.partials, index + LANES, LANES)
        first, second = _block_reduce(a, first, second)
    if used and row_in_block == 0:
        a.finish(a.arguments, origin, first, second)
