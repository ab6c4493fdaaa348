"""The CPU's drivers for portable kernel bodies: `Map`, `Each` and `Sum` launches as steps."""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.runtime.step import Step, partition
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import At, lane_count, load, pixel_at, splat, store
from darknet_cli.kernels.lang.launch import Body, Each, Launch, Map, Sum, compiled
from darknet_cli.kernels.lang.memory import Pointer

CYCLES_PER_VECTOR = 4
PIXELS_PER_SUM = 4096  # Longer runs of float32 additions would lose digits.
RUN_ITEMS = 1024  # A run of pixels is as long as the distance at which `read` prefetches.
MAX_RUN_CHANNELS = 128  # Wider pixels are taken one by one: their short runs would defeat the hardware's prefetcher.


class MapArgs(NamedTuple):
    body: Body
    arguments: Any
    shape: Shape
    pixels: int
    tasks: int


@compiled
def walk(shape: Shape, pixel: int, end: int, visit: Body, state: Any) -> None:
    """Visit a range of pixels in runs along a row, one vector of channels at a time.

    This loop interchange keeps a vector's mask, sums and per-channel operands in registers for a whole run.
    """
    image, row, first = pixel_at(shape, pixel)
    longest = RUN_ITEMS // shape.channels if shape.channels <= MAX_RUN_CHANNELS else 1
    while pixel < end:
        stop = min(shape.width, first + min(end - pixel, longest))
        for channel in range(0, shape.channels, lane_count()):
            visit(state, At(image, row, first, channel, shape.channels - channel), stop)
        pixel, first = pixel + stop - first, stop
        if first == shape.width:
            row, first = row + 1, 0
        if row == shape.height:
            image, row = image + 1, 0


@compiled
def map_run(a: MapArgs, at: At, stop: int) -> None:
    for column in range(at.column, stop):
        a.body(a.arguments, At(at.image, at.row, column, at.channel, at.lanes))


@compiled
def run_map(a: MapArgs, task: int, scratch: Pointer) -> None:
    start, end = partition(a.pixels, task, a.tasks)
    walk(a.shape, start, end, map_run, a)


class EachArgs(NamedTuple):
    body: Body
    arguments: Any
    items: int
    tasks: int


@compiled
def run_each(a: EachArgs, task: int, scratch: Pointer) -> None:
    start, end = partition(a.items, task, a.tasks)
    for index in range(start, end):
        a.body(a.arguments, index)


class SumArgs(NamedTuple):
    body: Body
    arguments: Any
    shape: Shape
    partials: Pointer  # For each group and each of its chunks, two rows of `width` sums.
    width: int
    pixels: int  # Of one group: an image, or the whole batch.
    chunks: int


@compiled
def sum_run(state: Any, at: At, stop: int) -> None:
    a, sums = state
    lanes = lane_count()
    first, second = load(sums, at.channel, lanes), load(sums, a.width + at.channel, lanes)
    for column in range(at.column, stop):
        terms = a.body(a.arguments, At(at.image, at.row, column, at.channel, at.lanes))
        first, second = first + terms[0], second + terms[1]
    store(sums, at.channel, lanes, first)
    store(sums, a.width + at.channel, lanes, second)


@compiled
def run_partial_sums(a: SumArgs, task: int, scratch: Pointer) -> None:
    lanes = lane_count()
    group = task // a.chunks
    start, end = partition(a.pixels, task - group * a.chunks, a.chunks)
    for index in range(0, 2 * a.width, lanes):
        store(scratch, index, lanes, splat(0))
    walk(a.shape, group * a.pixels + start, group * a.pixels + end, sum_run, (a, scratch))
    for index in range(0, 2 * a.width, lanes):
        store(a.partials, task * 2 * a.width + index, lanes, load(scratch, index, lanes))


@compiled
def run_totals(a: SumArgs, group: int, scratch: Pointer) -> None:
    lanes = lane_count()
    for channel in range(0, a.shape.channels, lanes):
        first, second = splat(0), splat(0)
        for task in range(group * a.chunks, (group + 1) * a.chunks):
            first += load(a.partials, task * 2 * a.width + channel, lanes)
            second += load(a.partials, (task * 2 + 1) * a.width + channel, lanes)
        a.body(a.arguments, At(group, 0, 0, channel, a.shape.channels - channel), first, second)


def steps_of(launch: Launch, context: BuildContext) -> list[Step]:
    if isinstance(launch, Each):
        tasks = context.tasks(launch.count, launch.count * launch.cost * CYCLES_PER_VECTOR)
        return [Step(run_each, EachArgs(launch.body, launch.arguments, launch.count, tasks), tasks)]
    shape = launch.shape
    vectors = ceil_div(shape.channels, context.lanes)
    tasks = context.tasks(shape.pixels, shape.pixels * vectors * CYCLES_PER_VECTOR)
    if isinstance(launch, Map):
        return [Step(run_map, MapArgs(launch.body, launch.arguments, shape, pixels=shape.pixels, tasks=tasks), tasks)]
    return _sum_steps(launch, context, vectors * context.lanes, tasks)


def _sum_steps(launch: Sum, context: BuildContext, width: int, tasks: int) -> list[Step]:
    groups = launch.shape.batch if launch.per_image else 1
    pixels = launch.shape.pixels // groups
    chunks = max(ceil_div(tasks, groups), ceil_div(pixels, PIXELS_PER_SUM))
    partials = context.workspace.scratch(groups * chunks * 2 * width)
    a = SumArgs(
        body=launch.body,
        arguments=launch.arguments,
        shape=launch.shape,
        partials=partials,
        width=width,
        pixels=pixels,
        chunks=chunks,
    )
    return [
        Step(run_partial_sums, a, groups * chunks, 2 * width),
        Step(run_totals, a._replace(body=launch.finish), groups),
    ]
