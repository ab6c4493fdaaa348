"""Depthwise convolution, in which each channel has its own filter. It is memory-bound, so it needs no GEMM."""

from typing import NamedTuple

from darknet_cli.backends.cuda.kernels.epilogue import apply_epilogue
from darknet_cli.backends.cuda.kernels.im2col import Axis, Phases
from darknet_cli.backends.cuda.kernels.threads import LANES, FastDivisor, fast_divmod, i32, in_range
from darknet_cli.kernels.lang.lanes import At, Lanes, index_of, load, splat, store
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.ops.epilogue import Epilogue


class Source(NamedTuple):
    x: Tensor
    vertical: Axis
    horizontal: Axis


@compiled
def _read_tap(source: Source, at: At, tap_row: int, tap_column: int) -> Lanes:
    x, vertical, horizontal = source
    row = i32(at.row * vertical.stride - vertical.pad_begin + tap_row * vertical.dilation)
    column = i32(at.column * horizontal.stride - horizontal.pad_begin + tap_column * horizontal.dilation)
    inside = in_range(row, x.height) & in_range(column, x.width)
    return load(x.data, i32(index_of(x, at.image, row, column, at.channel)), at.lanes if inside else 0)


class DepthwiseArgs(NamedTuple):
    source: Source
    weights: Pointer  # A line for each tap.
    phases: Phases
    rows: int  # `Fixed` for the usual sizes, so that all of a pixel's loads are under way at once.
    columns: int
    epilogue: Epilogue


@compiled
def depthwise_pixel(a: DepthwiseArgs, at: At) -> None:
    phases, centre, first = a.phases, at, at.channel + 0
    if phases.strided:
        (row, vertical), (column, horizontal) = (
            fast_divmod(at.row, phases.vertical),
            fast_divmod(at.column, phases.horizontal),
        )
        centre = At(at.image, row, column, at.channel, at.lanes)
        first += (vertical * phases.horizontal.value + horizontal) * phases.padded_filters.value
    acc, line = splat(0), phases.vertical.value * phases.horizontal.value * phases.padded_filters.value
    for tap_row in range(a.rows):
        for tap_column in range(a.columns):
            index = i32(first + (tap_row * a.columns + tap_column) * line & -LANES)
            acc = acc + _read_tap(a.source, centre, tap_row, tap_column) * load(a.weights, index, LANES)
    apply_epilogue(a.epilogue, at, acc, True)


class WeightGradientArgs(NamedTuple):
    """A `Sum` gives two totals for a channel, so each pair of taps is shown to it as `vectors` × 8 further channels."""

    source: Source
    delta: Tensor
    columns: FastDivisor
    vectors: FastDivisor
    partials: Pointer  # A line for each tap, and a spare one.


@compiled
def weight_gradient_terms(a: WeightGradientArgs, place: At) -> tuple[Lanes, Lanes]:
    pair, vector = fast_divmod(place.channel >> 3, a.vectors)
    at = At(place.image, place.row, place.column, vector * LANES, a.delta.channels - vector * LANES)
    delta = load(a.delta.data, index_of(a.delta, at.image, at.row, at.column, at.channel), at.lanes)
    first, second = fast_divmod(2 * pair, a.columns), fast_divmod(2 * pair + 1, a.columns)
    return delta * _read_tap(a.source, at, first[0], first[1]), delta * _read_tap(a.source, at, second[0], second[1])


@compiled
def store_weight_gradient(a: WeightGradientArgs, place: At, first: Lanes, second: Lanes) -> None:
    pair, vector = fast_divmod(place.channel >> 3, a.vectors)
    store(a.partials, (2 * pair * a.vectors.value + vector) * LANES, LANES, first)
    store(a.partials, ((2 * pair + 1) * a.vectors.value + vector) * LANES, LANES, second)
