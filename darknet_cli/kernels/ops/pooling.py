"""Max, average and sum pooling with their backward pass, and nearest-neighbour upsampling."""

from typing import NamedTuple

import numpy as np

from darknet_cli.graph.pooling import Pool, PoolGradient, Upsample
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import At, Lanes, f32, maximum, read, select, splat, write
from darknet_cli.kernels.lang.launch import Fixed, Launch, Map, compiled, launches
from darknet_cli.kernels.lang.memory import Tensor

LOWEST = float(np.finfo(f32).min)


class PoolArgs(NamedTuple):
    x: Tensor  # In the backward pass, its δ.
    y: Tensor
    argmax: Tensor | None
    rows: Span
    columns: Span
    mean: int


@compiled
def window_range(span: Span, output: int, length: int) -> tuple[int, int, int]:
    """Where an output's window starts, and the range of it that lies inside the image."""
    origin = output * span.stride - span.pad_begin
    return origin, max(origin, 0), min(origin + span.kernel, length)


@compiled
def window_over(span: Span, cell: int, number: int, outputs: int) -> tuple[int, int, bool]:
    """One of the windows over an input cell, counted back from the last: its output, the tap, and its validity."""
    output = (cell + span.pad_begin) // span.stride - number
    tap = cell + span.pad_begin - output * span.stride
    return output, tap, (tap < span.kernel) & (output >= 0) & (output < outputs)


@compiled
def store_argmax(argmax: Tensor | None, at: At, taps: Lanes) -> None:
    if argmax is not None:
        write(argmax, at, taps)


@compiled
def max_pool(a: PoolArgs, at: At) -> None:
    top, first_row, end_row = window_range(a.rows, at.row, a.x.height)
    left, first_column, end_column = window_range(a.columns, at.column, a.x.width)
    best, argmax = splat(LOWEST), splat(-1)
    for down in range(a.rows.kernel):
        for across in range(a.columns.kernel):
            # A tap outside the image reads the nearest cell again. That cannot change the maximum, and needs no branch.
            row = min(max(top + down, first_row), end_row - 1)
            column = min(max(left + across, first_column), end_column - 1)
            cell = read(a.x, At(at.image, row, column, at.channel, at.lanes))
            argmax = select(cell > best, (row - top) * a.columns.kernel + column - left, argmax)
            best = maximum(best, cell)
    write(a.y, at, best)
    store_argmax(a.argmax, at, argmax)


@compiled
def sum_pool(a: PoolArgs, at: At) -> None:
    _, first_row, end_row = window_range(a.rows, at.row, a.x.height)
    _, first_column, end_column = window_range(a.columns, at.column, a.x.width)
    total = splat(0)
    for row in range(first_row, end_row):
        for column in range(first_column, end_column):
            total = total + read(a.x, At(at.image, row, column, at.channel, at.lanes))
    write(a.y, at, total / ((end_row - first_row) * (end_column - first_column)) if a.mean else total)


@compiled
def mask_by_argmax(argmax: Tensor | None, at: At, tap: int, delta: Lanes) -> Lanes:
    if argmax is None:
        return delta
    return select(read(argmax, at) == tap, delta, 0)


@compiled
def pool_gradient(a: PoolArgs, at: At) -> None:
    total = splat(0)
    for down in range(ceil_div(a.rows.kernel, a.rows.stride)):
        row, row_tap, valid_row = window_over(a.rows, at.row, down, a.y.height)
        _, low_row, high_row = window_range(a.rows, row, a.x.height)
        for across in range(ceil_div(a.columns.kernel, a.columns.stride)):
            column, column_tap, valid_column = window_over(a.columns, at.column, across, a.y.width)
            _, low_column, high_column = window_range(a.columns, column, a.x.width)
            if valid_row & valid_column:
                source = At(at.image, row, column, at.channel, at.lanes)
                delta = mask_by_argmax(a.argmax, source, row_tap * a.columns.kernel + column_tap, read(a.y, source))
                total = total + (delta / ((high_row - low_row) * (high_column - low_column)) if a.mean else delta)
    write(a.x, at, total)


def _pool_args(op: Pool | PoolGradient, x: Tensor, y: Tensor, argmax: Tensor | None) -> PoolArgs:
    # Small windows unroll, and a fixed stride turns divisions into shifts.
    rows, columns = (
        span._replace(kernel=Fixed(span.kernel) if span.kernel <= 3 else span.kernel, stride=Fixed(span.stride))
        for span in op.window
    )
    return PoolArgs(x, y, argmax, rows, columns, Fixed(op.kind == "mean"))


@launches.register
def _pool(op: Pool, x: Tensor, y: Tensor, argmax: Tensor | None = None) -> list[Launch]:
    return [Map(max_pool if op.kind == "max" else sum_pool, _pool_args(op, x, y, argmax), y.shape)]


@launches.register
def _pool_gradient(op: PoolGradient, delta: Tensor, argmax: Tensor | None, output: Tensor) -> list[Launch]:
    return [Map(pool_gradient, _pool_args(op, output, delta, argmax), output.shape)]


class UpsampleArgs(NamedTuple):
    x: Tensor
    y: Tensor
    stride: int


@compiled
def upsample(a: UpsampleArgs, at: At) -> None:
    write(a.y, at, read(a.x, At(at.image, at.row // a.stride, at.column // a.stride, at.channel, at.lanes)))


@launches.register
def _upsample(op: Upsample, x: Tensor, y: Tensor) -> list[Launch]:
    return [Map(upsample, UpsampleArgs(x, y, Fixed(op.stride)), y.shape)]
