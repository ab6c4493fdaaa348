"""Convolutions in which each channel has its own filter. Memory limits them, so they need no tiles."""

from typing import NamedTuple

from darknet_cli.backends.cuda.kernels.epilogue import Epilogue, emit
from darknet_cli.backends.cuda.kernels.patches import Axis, Phases
from darknet_cli.backends.cuda.kernels.threads import LANES, Divisor, divide, narrow, within
from darknet_cli.kernels.lang.lanes import At, Lanes, index_of, load, splat, store
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor


class Source(NamedTuple):
    x: Tensor
    down: Axis
    across: Axis


@compiled
def _read_tap(source: Source, at: At, tap_row: int, tap_column: int) -> Lanes:
    x, down, across = source
    row = narrow(at.row * down.stride - down.pad_begin + tap_row * down.dilation)
    column = narrow(at.column * across.stride - across.pad_begin + tap_column * across.dilation)
    inside = within(row, x.height) & within(column, x.width)
    return load(x.data, narrow(index_of(x, at.image, row, column, at.channel)), at.lanes if inside else 0)


class Filtering(NamedTuple):
    source: Source
    weights: Pointer  # A line for each tap.
    phases: Phases
    rows: int  # `Fixed` for the usual sizes, so that all of a pixel's loads are under way at once.
    columns: int
    epilogue: Epilogue


@compiled
def filter_pixel(a: Filtering, at: At) -> None:
    phases, centre, first = a.phases, at, at.channel + 0
    if phases.several:
        (row, down), (column, across) = divide(at.row, phases.down), divide(at.column, phases.across)
        centre = At(at.image, row, column, at.channel, at.lanes)
        first += (down * phases.across.value + across) * phases.room.value
    sums, line = splat(0), phases.down.value * phases.across.value * phases.room.value
    for tap_row in range(a.rows):
        for tap_column in range(a.columns):
            index = narrow(first + (tap_row * a.columns + tap_column) * line & -LANES)
            sums = sums + _read_tap(a.source, centre, tap_row, tap_column) * load(a.weights, index, LANES)
    emit(a.epilogue, at, sums, True)


class Correlating(NamedTuple):
    """To the `Sum`, each pair of taps is a further stretch of `runs` × 8 channels."""

    source: Source
    delta: Tensor
    columns: Divisor
    runs: Divisor
    parts: Pointer  # A line for each tap, and a spare one.


@compiled
def correlate_pixel(a: Correlating, place: At) -> tuple[Lanes, Lanes]:
    pair, run = divide(place.channel >> 3, a.runs)
    at = At(place.image, place.row, place.column, run * LANES, a.delta.channels - run * LANES)
    delta = load(a.delta.data, index_of(a.delta, at.image, at.row, at.column, at.channel), at.lanes)
    first, second = divide(2 * pair, a.columns), divide(2 * pair + 1, a.columns)
    return delta * _read_tap(a.source, at, first[0], first[1]), delta * _read_tap(a.source, at, second[0], second[1])


@compiled
def keep_correlations(a: Correlating, place: At, first: Lanes, second: Lanes) -> None:
    pair, run = divide(place.channel >> 3, a.runs)
    store(a.parts, (2 * pair * a.runs.value + run) * LANES, LANES, first)
    store(a.parts, ((2 * pair + 1) * a.runs.value + run) * LANES, LANES, second)
