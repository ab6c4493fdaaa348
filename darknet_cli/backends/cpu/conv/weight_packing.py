"""Weight packing: from the file's order to the panels that the micro-kernel streams, and back for gradients.

On the way, weights are scaled by their gain, and may get Winograd's filter transform and be quantized.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import as_row_pairs, set_vector, transform_2d, vector_at
from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.im2col import store_cell
from darknet_cli.backends.cpu.conv.problem import ConvProblem, Filters
from darknet_cli.backends.cpu.conv.weight_staging import (
    CHANNEL_BLOCK,
    Runs,
    add_staged,
    stage,
    staged_channels,
    staging_floats,
)
from darknet_cli.backends.cpu.conv.winograd.matrices import TransformMatrix, Winograd
from darknet_cli.backends.cpu.gemm.formats import FLOAT32, GemmFormat
from darknet_cli.backends.cpu.gemm.packed import PackedWeights
from darknet_cli.backends.cpu.gemm.quantize import k_steps
from darknet_cli.backends.cpu.gemm.quantizers import Quantizer, quantizer_of
from darknet_cli.backends.cpu.gemm.tile import GemmTile
from darknet_cli.backends.cpu.runtime.memory import LINE_FLOATS
from darknet_cli.backends.cpu.runtime.step import Step, partition
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, load, splat
from darknet_cli.kernels.lang.launch import Body, Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer

CYCLES_PER_VECTOR = 20
_PACKS = Fixed(0)
MAX_TASK_CYCLES = 2_000_000  # Cycles. All threads prepare the weights, even for a stream that has only one.


def packed_layout(filters: Filters, width: int, algorithm: Winograd | None, per_word: int = 1) -> PackedWeights:
    """Its `data` is yet to be replaced. A cache line of padding keeps Winograd's positions from aliasing."""
    position_stride = filters.all_channels // per_word * width + (LINE_FLOATS if algorithm else 0)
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
    format: GemmFormat = FLOAT32  # Of the packed weights, before any quantization.
    unpacks: int = _PACKS
    splits: int = 1  # Packed partial gradients, one after another, to be summed.
    tasks: int = 0


@compiled
def move_channels(a: PackArgs, first: int, channel: int, end: int, place: Pointer, staging: Pointer) -> None:
    """The taps of the channels up to `end`, for a vector of filters from the `first` on. Channel 0 has this place."""
    filters = a.filters
    down, across = (filters.rows - 1) * filters.row_stride, (filters.columns - 1) * filters.column_stride
    lowest = min(down, 0) + min(across, 0)  # A flipped filter runs backwards.
    while channel < end and filters.rows * filters.columns:
        group, within = channel // filters.channels, channel % filters.channels
        count = min(end - channel, filters.channels - within, staged_channels(filters))
        lead = group * filters.filters - first  # The lanes before the filters that read these channels.
        start = group * filters.group_stride + within * filters.channel_stride - lead * filters.filter_stride + lowest
        length = (count - 1) * filters.channel_stride + abs(down) + abs(across) + 1
        ahead = CHANNEL_BLOCK * filters.channel_stride
        runs = Runs(filters.data + start, filters.filter_stride, lead, lead + filters.filters, length, ahead)
        if not a.unpacks:
            stage(runs, staging)
        for n in range(count):
            taps = staging + (n * filters.channel_stride - lowest) * lane_count(), filters
            packed = place + (channel + n) // a.format.per_word * a.packed.channel_stride
            a.move(a, a.matrix, taps, packed, first, channel + n)
        if a.unpacks:
            add_staged(runs, staging)
        channel += count


@compiled
def for_each_vector(a: PackArgs, task: int, scratch: Pointer) -> None:
    packed, channels = a.packed, a.filters.groups * a.filters.channels
    blocks = ceil_div(channels, CHANNEL_BLOCK)
    start, end = partition(packed.panels * blocks, task, a.tasks)
    for item in range(start, end):
        panel, channel = item // blocks, item % blocks * CHANNEL_BLOCK
        for column in range(0, packed.width, lane_count()):
            place, stop = packed.data + (panel * packed.panel_stride + column), min(channel + CHANNEL_BLOCK, channels)
            move_channels(a, panel * packed.width + column, channel, stop, place, scratch)


@compiled
def pack_vector(a: PackArgs, vector: int, scratch: Pointer) -> None:
    """Pack one vector of filters as a panel of its own, into `vector_floats` of scratch memory."""
    channels = a.filters.groups * a.filters.channels
    move_channels(a, vector * lane_count(), 0, channels, scratch, scratch + a.packed.panel_stride)


def vector_floats(a: PackArgs, context: BuildContext) -> int:
    return a.packed.panel_stride + staging_floats(a.filters, context.lanes)


class QuantizeArgs(NamedTuple):
    packing: PackArgs  # Of one vector of filters, into a task's scratch memory.
    quantizer: Quantizer
    quantized: PackedWeights
    positions: int
    runs: int
    run: int


@compiled
def pack_quantized(a: QuantizeArgs, vector: int, scratch: Pointer) -> None:
    lanes, quantized, tile = lane_count(), a.quantized, a.quantizer.tile
    pack_vector(a.packing, vector, scratch)
    target = quantized.data + (vector // tile.vectors * quantized.panel_stride + vector % tile.vectors * lanes)
    for position in range(a.positions):
        floats = scratch + position * a.packing.packed.position_stride
        a.quantizer.weights(tile, floats, a.runs, a.run, target + position * quantized.position_stride)


@compiled
def load_tap(source: Any, i: int, j: int) -> Lanes:
    (staged, filters), gain = source
    return gain * vector_at(staged, i * filters.row_stride + j * filters.column_stride)


@compiled
def store_tap(target: Any, i: int, j: int, lanes: Lanes) -> None:
    staged, filters = target
    set_vector(staged, i * filters.row_stride + j * filters.column_stride, lanes)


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
def pack(a: PackArgs, matrix: Any, taps: Any, place: Pointer, first: int, channel: int) -> None:
    source = taps, gain_from(a.gain, first, a.filters.groups * a.filters.filters - first)
    target, stride = as_row_pairs(a.format, place), a.packed.position_stride
    if matrix is None:
        for i in range(a.filters.rows):
            for j in range(a.filters.columns):
                store_cell((target, 0, channel, a.filters.columns * stride, stride), i, j, load_tap(source, i, j))
    else:
        transform_2d(matrix, load_tap, source, store_cell, (target, 0, channel, matrix.rows * stride, stride))


@compiled
def unpack(a: PackArgs, matrix: Any, taps: Any, source: Pointer, first: int, channel: int) -> None:
    stride, split_stride = a.packed.position_stride, a.packed.panels * a.packed.panel_stride
    if matrix is None:
        for i in range(a.filters.rows):
            for j in range(a.filters.columns):
                store_tap(
                    taps, i, j, sum_splits((source, a.filters.columns * stride, stride, a.splits, split_stride), i, j)
                )
    else:
        transform_2d(
            matrix, sum_splits, (source, matrix.columns * stride, stride, a.splits, split_stride), store_tap, taps
        )


def packing_step(a: PackArgs, context: BuildContext) -> Step:
    items = a.packed.panels * ceil_div(a.filters.all_channels, CHANNEL_BLOCK)
    cycles = a.packed.floats // context.lanes * CYCLES_PER_VECTOR
    tasks = max(context.tasks(items, cycles), min(items, cycles // MAX_TASK_CYCLES))
    return Step(for_each_vector, a._replace(tasks=tasks), tasks, staging_floats(a.filters, context.lanes))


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
    packed = packed_layout(filters, tile.nr, algorithm, tile.format.items_per_word)
    if not (quantizer := quantizer_of(tile)):
        packed = packed._replace(data=memory(packed.floats))
        return packed, packing_step(PackArgs(filters, packed, pack, matrix, problem.gain, tile.format), context)
    positions = algorithm.positions if algorithm else 1
    run = filters.all_channels * (1 if algorithm else filters.taps) // runs
    stride = (tile.format.header_rows + runs * k_steps(tile, run)) * tile.nr
    packed = packed._replace(position_stride=stride, panel_stride=positions * stride)
    packed, floats = packed._replace(data=memory(packed.floats)), packed_layout(filters, tile.lanes, algorithm)
    a = QuantizeArgs(
        packing=PackArgs(filters, floats, pack, matrix, problem.gain),
        quantizer=quantizer,
        quantized=packed,
        positions=positions,
        runs=runs,
        run=run,
    )
    return packed, Step(pack_quantized, a, packed.panels * tile.vectors, vector_floats(a.packing, context))


def unpacking_step(
    filters: Filters, packed: PackedWeights, splits: int, algorithm: Winograd | None, context: BuildContext
) -> Step:
    """The step that adds packed gradients to those in the file's order."""
    assert filters.channel_stride == filters.taps, "whole runs are added, so a filter may have no gaps"
    matrix = algorithm.gradient_transform if algorithm else None
    return packing_step(PackArgs(filters, packed, unpack, matrix, None, unpacks=Fixed(1), splits=splits), context)
