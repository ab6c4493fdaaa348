"""1×1 convolution of inputs that are nearly all zero, as a text's one-hot symbols are, and its weight gradient."""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.packing import one_panel, packed_layout, packed_weights, unpacking
from darknet_cli.backends.cpu.primitives import as_integers
from darknet_cli.backends.cpu.product import Epilogue, Filters, Packed, Product, finish
from darknet_cli.backends.cpu.step import Step, share
from darknet_cli.kernels.lang.lanes import lane_count, load, splat, store
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor


class Sparse(NamedTuple):
    x: Tensor
    pixels: int
    packed: Packed  # A line of filters for each channel.
    other: Epilogue | Tensor  # Where outputs go, or where their δ comes from.
    tasks: int


@compiled
def look_up(a: Any, task: int, scratch: Pointer) -> None:
    used, (start, end) = as_integers(scratch), share(a.pixels, task, a.tasks)
    for pixel in range(start, end):
        x, count = a.x.data + pixel * a.x.pixel_stride, 0
        for channel in range(a.x.channels):
            if x[channel] != 0:
                used[count] = channel
                count += 1
        for column in range(0, a.packed.width, lane_count()):
            total = splat(0)
            for n in range(count):
                total += x[used[n]] * load(a.packed.data, used[n] * a.packed.width + column, lane_count())
            finish(a.other, pixel, column, total)


@compiled
def gather_deltas(a: Any, task: int, scratch: Pointer) -> None:
    lanes, width, (first, end) = lane_count(), a.packed.width, share(a.x.channels, task, a.tasks)
    for index in range(first * width, end * width, lanes):
        store(a.packed.data, index, lanes, splat(0))
    for pixel in range(a.pixels):
        x, delta = a.x.data + pixel * a.x.pixel_stride, a.other.data + pixel * a.other.pixel_stride
        for channel in range(first, end):
            if x[channel] != 0:
                sums = a.packed.data + channel * width
                for column in range(0, width, lanes):
                    term = x[channel] * load(delta, column, a.other.channels - column)
                    store(sums, column, lanes, load(sums, column, lanes) + term)


def sparse_steps(product: Product, context: Context) -> list[Step]:
    x, pixels = product.patches.x, product.patches.grid.pixels
    packed, steps = packed_weights(product, one_panel(product.filters, context), None, context)
    tasks = context.tasks(pixels, pixels * (x.channels + packed.width))
    return [*steps, Step(look_up, Sparse(x, pixels, packed, product.epilogue, tasks), tasks, 2 * x.channels)]


def sparse_gradient_steps(x: Tensor, delta: Tensor, target: Filters, context: Context) -> list[Step]:
    packed, pixels = packed_layout(target, one_panel(target, context).width, None), x.shape.pixels
    packed = packed._replace(data=context.workspace(packed.floats))
    tasks = context.tasks(x.channels, pixels * (x.channels + packed.width))
    return [
        Step(gather_deltas, Sparse(x, pixels, packed, delta, tasks), tasks),
        unpacking(target, packed, 1, None, context),
    ]
