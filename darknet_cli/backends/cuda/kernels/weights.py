"""Weight packing for the GEMMs, and the split-K reduction of the weight gradient back into the weights file's order."""

from typing import NamedTuple

from darknet_cli.backends.cuda.kernels.im2col import Phases, Taps, unravel_k, unravel_n
from darknet_cli.backends.cuda.kernels.threads import FastDivisor, fast_divmod, i32
from darknet_cli.kernels.lang.lanes import Scalar, f32, get, put
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer


class TapOrder(NamedTuple):
    """Along one axis, tap t in phase p has weight number (origin + p + t·step) / dilation, if there is one."""

    origin: int
    step: int
    dilation: FastDivisor
    size: int
    stride: int


class WeightView(NamedTuple):
    """A view of the weights, by strides. For a transposed convolution, filters and channels change places."""

    data: Pointer
    groups: int
    per_group: int
    group_stride: int
    filter_stride: int
    channel_stride: int
    vertical: TapOrder
    horizontal: TapOrder


class PackArgs(NamedTuple):
    filters: WeightView
    gain: Pointer | None
    taps: Taps
    phases: Phases
    columns: FastDivisor  # Of one group's GEMM.
    target: Pointer
    line: FastDivisor
    line_per_k: int  # The target has a line for each k, and not for each column.


@compiled
def _with_gain(weight: Scalar, gain: Pointer | None, index: int) -> Scalar:
    if gain is None:
        return weight
    return weight * get(gain, index)


@compiled
def _find_tap(order: TapOrder, tap: int, phase: int) -> tuple[int, bool]:
    position = i32(order.origin + phase + tap * order.step)
    number, rest = fast_divmod(position, order.dilation)
    return i32(number * order.stride), (position >= 0) & (rest == 0) & (number < order.size)


@compiled
def pack_weight(a: PackArgs, index: int) -> None:
    line, place = fast_divmod(index, a.line)
    number, k = (place, line) if a.line_per_k else (line, place)
    row, column, channel = unravel_k(a.taps, k)
    group, number = fast_divmod(number, a.columns)
    phase_row, phase_column, filter_index = unravel_n(a.phases, number)
    weight, filters = f32(0), a.filters
    vertical, has_row = _find_tap(filters.vertical, row, phase_row)
    horizontal, has_column = _find_tap(filters.horizontal, column, phase_column)
    exists = (
        (group < filters.groups)
        & (filter_index < filters.per_group)
        & (row < a.taps.rows)
        & (channel < a.taps.channels)
    )
    if exists & has_row & has_column:
        start = group * filters.group_stride + filter_index * filters.filter_stride + channel * filters.channel_stride
        weight = _with_gain(
            get(filters.data, i32(start + vertical + horizontal)), a.gain, group * filters.per_group + filter_index
        )
    put(a.target, index, weight)


class Partials(NamedTuple):
    """Split-K's partial sums of the weight gradient, each over a range of the pixels."""

    data: Pointer
    splits: int
    split_stride: int
    filter_stride: int
    k_stride: int


class ReduceGradientArgs(NamedTuple):
    partials: Partials
    target: Pointer
    taps: FastDivisor
    channels: FastDivisor
    padded_channels: int


@compiled
def reduce_weight_gradient(a: ReduceGradientArgs, index: int) -> None:
    rest, tap = fast_divmod(index, a.taps)
    number, channel = fast_divmod(rest, a.channels)
    partials = a.partials
    source = i32(number * partials.filter_stride + (tap * a.padded_channels + channel) * partials.k_stride)
    total = f32(0)
    for split in range(partials.splits):
        total += get(partials.data, i32(source + split * partials.split_stride))
    put(a.target, index, get(a.target, index) + total)
