"""Sum reductions over whole axes."""

from typing import NamedTuple

from darknet_cli.graph.elementwise import SumTo
from darknet_cli.kernels.lang.lanes import At, Lanes, f32, get, index_of, pixel_at, put, read, splat, write
from darknet_cli.kernels.lang.launch import Each, Launch, Map, Sum, compiled, launches
from darknet_cli.kernels.lang.memory import Tensor


class ReduceArgs(NamedTuple):
    x: Tensor
    output: Tensor
    images: int  # How many of each go into one output.
    rows: int
    columns: int


@compiled
def term(a: ReduceArgs, at: At) -> tuple[Lanes, Lanes]:
    return read(a.x, at), splat(0)


@compiled
def store_total(a: ReduceArgs, at: At, total: Lanes, unused: Lanes) -> None:
    write(a.output, at, total)


@compiled
def sum_pixels(a: ReduceArgs, at: At) -> None:
    total = splat(0)
    for image in range(at.image, at.image + a.images):
        for row in range(at.row, at.row + a.rows):
            for column in range(at.column, at.column + a.columns):
                total = total + read(a.x, At(image, row, column, at.channel, at.lanes))
    write(a.output, at, total)


@compiled
def sum_channels(a: ReduceArgs, pixel: int) -> None:
    first_image, first_row, first_column = pixel_at(a.output, pixel)
    total = f32(0)
    for image in range(first_image, first_image + a.images):
        for row in range(first_row, first_row + a.rows):
            for column in range(first_column, first_column + a.columns):
                start, partial = index_of(a.x, image, row, column, 0), f32(0)
                for channel in range(a.x.channels):
                    partial += get(a.x.data, start + channel)
                total += partial
    put(a.output.data, index_of(a.output, first_image, first_row, first_column, 0), total)


@launches.register
def _sum_to(op: SumTo, x: Tensor, output: Tensor) -> list[Launch]:
    a = ReduceArgs(x, output, x.batch // output.batch, x.height // output.height, x.width // output.width)
    if output.channels < x.channels:
        return [Each(sum_channels, a, output.shape.pixels, x.shape.size // output.shape.size)]
    if output.height == output.width == 1:
        return [Sum(term, store_total, a, x.shape, per_image=output.batch > 1)]
    return [Map(sum_pixels, a, output.shape)]
