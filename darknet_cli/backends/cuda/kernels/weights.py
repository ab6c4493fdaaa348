"""Between the weights file's order and the matrices that the convolution kernels read and write."""

from typing import NamedTuple

from darknet_cli.backends.cuda.kernels.patches import Phases, Taps, split_column, split_depth
from darknet_cli.backends.cuda.kernels.threads import Divisor, divide, narrow
from darknet_cli.kernels.lang.lanes import Scalar, f32, get, put
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer


class TapOrder(NamedTuple):
    """Along one axis, tap t in phase p has weight number (origin + p + t·step) / dilation, if there is one."""

    origin: int
    step: int
    dilation: Divisor
    size: int
    stride: int


class Filters(NamedTuple):
    """A view of the weights, by strides. For a transposed convolution, filters and channels change places."""

    data: Pointer
    groups: int
    per_group: int
    group_stride: int
    filter_stride: int
    channel_stride: int
    down: TapOrder
    across: TapOrder


class Packing(NamedTuple):
    filters: Filters
    gain: Pointer | None
    taps: Taps
    phases: Phases
    columns: Divisor  # Of one group's product.
    target: Pointer
    line: Divisor
    by_depth: int  # The target has a line for each step of the depth, and not for each column.


@compiled
def _amplified(weight: Scalar, gain: Pointer | None, index: int) -> Scalar:
    if gain is None:
        return weight
    return weight * get(gain, index)


@compiled
def _find_tap(order: TapOrder, tap: int, phase: int) -> tuple[int, bool]:
    position = narrow(order.origin + phase + tap * order.step)
    number, rest = divide(position, order.dilation)
    return narrow(number * order.stride), (position >= 0) & (rest == 0) & (number < order.size)


@compiled
def pack_weight(a: Packing, index: int) -> None:
    line, place = divide(index, a.line)
    number, depth = (place, line) if a.by_depth else (line, place)
    row, column, channel = split_depth(a.taps, depth)
    group, number = divide(number, a.columns)
    phase_down, phase_across, member = split_column(a.phases, number)
    weight, filters = f32(0), a.filters
    down, has_row = _find_tap(filters.down, row, phase_down)
    across, has_column = _find_tap(filters.across, column, phase_across)
    exists = (group < filters.groups) & (member < filters.per_group) & (row < a.taps.rows) & (channel < a.taps.channels)
    if exists & has_row & has_column:
        start = group * filters.group_stride + member * filters.filter_stride + channel * filters.channel_stride
        weight = _amplified(
            get(filters.data, narrow(start + down + across)), a.gain, group * filters.per_group + member
        )
    put(a.target, index, weight)


class Parts(NamedTuple):
    """δ of the weights, as partial sums over stretches of the pixels."""

    data: Pointer
    splits: int
    split_stride: int
    filter_stride: int
    depth_stride: int


class Collecting(NamedTuple):
    parts: Parts
    target: Pointer
    taps: Divisor
    channels: Divisor
    room: int


@compiled
def collect_gradient(a: Collecting, index: int) -> None:
    rest, tap = divide(index, a.taps)
    number, channel = divide(rest, a.channels)
    parts = a.parts
    source = narrow(number * parts.filter_stride + (tap * a.room + channel) * parts.depth_stride)
    total = f32(0)
    for split in range(parts.splits):
        total += get(parts.data, narrow(source + split * parts.split_stride))
    put(a.target, index, get(a.target, index) + total)
