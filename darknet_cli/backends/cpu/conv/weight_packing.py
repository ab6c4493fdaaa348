"""Weight packing: from the file's order to the panels that the micro-kernel streams, and back for gradients.

On the way, weights are scaled by their gain, and may get Winograd's filter transform and be quantized.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import load_strided, store_strided, transform_2d
from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.im2col import store_cell
from darknet_cli.backends.cpu.conv.problem import ConvProblem, Filters
from darknet_cli.backends.cpu.conv.winograd.matrices import TransformMatrix, Winograd
from darknet_cli.backends.cpu.gemm.packed import PackedWeights
from darknet_cli.backends.cpu.gemm.quantize import k_steps, quantize_weights
from darknet_cli.backends.cpu.gemm.tile import GemmTile
from darknet_cli.backends.cpu.runtime.memory import LINE_FLOATS
from darknet_cli.backends.cpu.runtime.step import Step, partition
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, load, splat, store
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Pointer

CYCLES_PER_VECTOR = 20
MAX_TASK_CYCLES = 2_000_000  # Cycles. All threads prepare the weights, even for a stream that has only one.


def packed_layout(filters: Filters, width: int, algorithm: Winograd | None) -> PackedWeights:
    """Its `data` is yet to be replaced. A cache line of padding keeps Winograd's positions from aliasing."""
    position_stride = filters.all_channels * width + (LINE_FLOATS if algorithm else 0)
    positions = algorithm.positions if algorithm else filters.taps
    return PackedWeights(
        data=filters.data,
        width=width,
        panels=ceil_div(filters.all_filters, width),
        channel_stride=width,
        position_stride=position_stride,
        panel_stride=positions * position_stride,
    )


def single_panel_tile(filters: Filters, context: BuildContext) -> GemmTile:
    """A tile as wide as all the filters, for kernels that want each tap's weights in one row."""
    return GemmTile(1, ceil_div(filters.all_filters, context.lanes), context.lanes)


class PackArgs(NamedTuple):
    filters: Filters
    packed: PackedWeights
    move: Body  # Packs or unpacks the taps of one channel.
    matrix: TransformMatrix | None
    gain: Pointer | None
    splits: int = 1  # Packed partial gradients, one after another, to be summed.
    tasks: int = 0


@compiled
def move_vector(a: PackArgs, first: int, channel: int, place: Pointer) -> None:
    """One channel's taps, for a vector of filters from the `first` on."""
    filters = a.filters
    group = channel // filters.channels
    weights = filters.data + group * filters.group_stride + channel % filters.channels * filters.channel_stride
    lead = group * filters.filters - first  # The lanes before the filters that read this channel.
    a.move(a, a.matrix, (weights + -lead * filters.filter_stride, filters, lead, lead + filters.filters), place, first)


@compiled
def for_each_vector(a: PackArgs, task: int, scratch: Pointer) -> None:
    packed, channels = a.packed, a.filters.groups * a.filters.channels
    start, end = partition(packed.panels * channels, task, a.tasks)
    for item in range(start, end):
        panel, channel = item // channels, item % channels
        for column in range(0, packed.width, lane_count()):
            place = panel * packed.panel_stride + channel * packed.channel_stride + column
            move_vector(a, panel * packed.width + column, channel, packed.data + place)


class QuantizeArgs(NamedTuple):
    packing: PackArgs  # Of one vector of filters, into a task's scratch memory.
    tile: GemmTile
    quantized: PackedWeights
    positions: int
    runs: int
    run: int


@compiled
def pack_quantized(a: QuantizeArgs, vector: int, scratch: Pointer) -> None:
    lanes, filters, quantized = lane_count(), a.packing.filters, a.quantized
    for channel in range(filters.groups * filters.channels):
        move_vector(a.packing, vector * lanes, channel, scratch + channel * lanes)
    target = quantized.data + (vector // a.tile.vectors * quantized.panel_stride + vector % a.tile.vectors * lanes)
    for position in range(a.positions):
        floats = scratch + position * a.packing.packed.position_stride
        quantize_weights(a.tile, floats, a.runs, a.run, target + position * quantized.position_stride)


@compiled
def load_tap(source: Any, i: int, j: int) -> Lanes:
    (data, filters, first, stop), gain = source
    return gain * load_strided(
        data + (i * filters.row_stride + j * filters.column_stride), filters.filter_stride, first, stop
    )


@compiled
def add_to_tap(target: Any, i: int, j: int, lanes: Lanes) -> None:
    data, filters, first, stop = target
    tap = data + (i * filters.row_stride + j * filters.column_stride)
    store_strided(
        tap, filters.filter_stride, first, stop, load_strided(tap, filters.filter_stride, first, stop) + lanes
    )


@compiled
def sum_splits(source: Any, i: int, j: int) -> Lanes:
    data, row_stride, column_stride, splits, split_stride = source
    total = load(data, i * row_stride + j * column_stride, lane_count())
    for split in range(1, splits):
        total += load(data, split * split_stride + i * row_stride + j * column_stride, lane_count())
    return total


@compiled
def gain_from(gain: Pointer | None, first: int, count: int) -> Lanes:
    if gain is None:
        return splat(1)
    return load(gain, first, count)


@compiled
def pack(a: PackArgs, matrix: Any, taps: Any, target: Pointer, first: int) -> None:
    source = taps, gain_from(a.gain, first, a.filters.groups * a.filters.filters - first)
    stride = a.packed.position_stride
    if matrix is None:
        if a.filters.filter_stride == a.filters.groups == a.filters.rows * a.filters.columns == 1:
            # A transposed 1×1 filter needs no gathering.
            store(target, 0, lane_count(), source[1] * load(taps[0], 0, taps[3]))
            return
        for i in range(a.filters.rows):
            for j in range(a.filters.columns):
                store_cell((target, a.filters.columns * stride, stride), i, j, load_tap(source, i, j))
    else:
        transform_2d(matrix, load_tap, source, store_cell, (target, matrix.rows * stride, stride))


@compiled
def unpack(a: PackArgs, matrix: Any, taps: Any, source: Pointer, first: int) -> None:
    stride, split_stride = a.packed.position_stride, a.packed.panels * a.packed.panel_stride
    if matrix is None:
        for i in range(a.filters.rows):
            for j in range(a.filters.columns):
                add_to_tap(
                    taps, i, j, sum_splits((source, a.filters.columns * stride, stride, a.splits, split_stride), i, j)
                )
    else:
        transform_2d(
            matrix, sum_splits, (source, matrix.columns * stride, stride, a.splits, split_stride), add_to_tap, taps
        )


def packing_step(a: PackArgs, context: BuildContext) -> Step:
    items, cycles = a.packed.panels * a.filters.all_channels, a.packed.floats // context.lanes * CYCLES_PER_VECTOR
    tasks = max(context.tasks(items, cycles), min(items, cycles // MAX_TASK_CYCLES))
    return Step(for_each_vector, a._replace(tasks=tasks), tasks)


def packed_once(
    problem: ConvProblem, form: Hashable, make: Callable[[], tuple[PackedWeights, Step]], context: BuildContext
) -> PackedWeights:
    """The weights in this form, made once for all their uses and packed again whenever they change."""
    key = problem.filters.data.address, problem.filters[1:], problem.gain and problem.gain.address, form
    if key not in context.packed:
        context.packed[key], step = make()
        context.preparation.append(step)
    return context.packed[key]


def packed_weights(
    problem: ConvProblem, tile: GemmTile, algorithm: Winograd | None, context: BuildContext, runs: int = 1
) -> tuple[PackedWeights, list[Step]]:
    """The packed weights, and the steps (if any) to run just before they are used. `runs` is that of the `MatrixA`."""
    if context.training and algorithm:
        # In training they change with every update, and keeping both directions would take eight times their memory.
        packed, step = _packing(problem, tile, algorithm, runs, context.workspace.scratch, context)
        return packed, [step]
    make = partial(_packing, problem, tile, algorithm, runs, context.workspace.persistent, context)
    return packed_once(problem, (tile.nr, tile.format, algorithm, runs), make, context), []


def _packing(
    problem: ConvProblem,
    tile: GemmTile,
    algorithm: Winograd | None,
    runs: int,
    memory: Callable[[int], Pointer],
    context: BuildContext,
) -> tuple[PackedWeights, Step]:
    filters, matrix = problem.filters, algorithm.filter_transform if algorithm else None
    packed = packed_layout(filters, tile.nr, algorithm)
    if not tile.format.quantized:
        packed = packed._replace(data=memory(packed.floats))
        return packed, packing_step(PackArgs(filters, packed, pack, matrix, problem.gain), context)
    positions = algorithm.positions if algorithm else 1
    run = filters.all_channels * (1 if algorithm else filters.taps) // runs
    stride = (tile.format.header_rows + runs * k_steps(tile, run)) * tile.nr
    packed = packed._replace(position_stride=stride, panel_stride=positions * stride)
    packed, floats = packed._replace(data=memory(packed.floats)), packed_layout(filters, tile.lanes, algorithm)
    a = QuantizeArgs(
        packing=PackArgs(filters, floats, pack, matrix, problem.gain),
        tile=tile,
        quantized=packed,
        positions=positions,
        runs=runs,
        run=run,
    )
    return packed, Step(pack_quantized, a, packed.panels * tile.vectors, floats.panel_stride)


def unpacking_step(
    filters: Filters, packed: PackedWeights, splits: int, algorithm: Winograd | None, context: BuildContext
) -> Step:
    """The step that adds packed gradients to those in the file's order."""
    matrix = algorithm.gradient_transform if algorithm else None
    return packing_step(PackArgs(filters, packed, unpack, matrix, None, splits), context)
