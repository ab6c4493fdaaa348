"""`Transpose`, by squares of vectors that are transposed in registers."""

from typing import NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import prefetch, transpose
from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.runtime.step import Step, partition
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Lanes, index_of, lane_count, load, store
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor

CYCLES_PER_VECTOR = 6
STRIPS_AHEAD = 2


class Square(NamedTuple):
    """The rest of a matrix, from a square's corner on."""

    data: Pointer
    stride: int
    rows: int
    columns: int


@compiled
def square_at(x: Tensor, matrix: int, row: int, column: int) -> Square:
    return Square(x.data + index_of(x, matrix, 0, row, column), x.pixel_stride, x.width - row, x.channels - column)


@compiled
def load_row(square: Square, row: int) -> Lanes:
    start = square.data + min(row, square.rows - 1) * square.stride
    prefetch(start + STRIPS_AHEAD * lane_count())
    return load(start, 0, square.columns)


@compiled
def store_row(square: Square, row: int, lanes: Lanes) -> None:
    if row < square.rows:
        store(square.data, row * square.stride, square.columns, lanes)


@compiled
def transpose_strips(arguments: tuple[Tensor, Tensor, int, int], task: int, scratch: Pointer) -> None:
    """A strip is as many whole rows of y as a vector has lanes."""
    x, y, strips, tasks = arguments
    start, end = partition(x.batch * strips, task, tasks)
    for strip in range(start, end):
        matrix, column = strip // strips, strip % strips * lane_count()
        for row in range(0, x.width, lane_count()):
            transpose(load_row, square_at(x, matrix, row, column), store_row, square_at(y, matrix, column, row))


def transpose_steps(context: BuildContext, x: Tensor, y: Tensor) -> list[Step]:
    strips = ceil_div(x.channels, context.lanes)
    tasks = context.tasks(x.batch * strips, x.batch * strips * x.width * CYCLES_PER_VECTOR)
    return [Step(transpose_strips, (x, y, strips, tasks), tasks)]
