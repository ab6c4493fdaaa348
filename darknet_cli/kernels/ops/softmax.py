"""Softmax and the other activations of heads, over runs of channels."""

from typing import NamedTuple

from darknet_cli.graph.losses import LOGISTIC, SOFTMAX, ActivateRuns
from darknet_cli.kernels.lang.lanes import exp, f32, index_of, lane_count, load, maximum, pixel_at, store
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.ops.activations import logistic


class Runs(NamedTuple):
    x: Tensor
    runs: Pointer
    per_pixel: int
    temperature: float
    output: Tensor


@compiled
def _softmax(x: Pointer, length: int, temperature: float, output: Pointer) -> None:
    largest, total = x[0], f32(0)
    for k in range(1, length):
        largest = maximum(largest, x[k])
    for k in range(0, length, lane_count()):
        store(output, k, length - k, exp((load(x, k, length - k) - largest) / temperature))
    for k in range(length):
        total += output[k]
    for k in range(0, length, lane_count()):
        store(output, k, length - k, load(output, k, length - k) / total)


@compiled
def activate_run(a: Runs, index: int) -> None:
    pixel = index // a.per_pixel
    image, row, column = pixel_at(a.x, pixel)
    run = a.runs + 3 * (index - pixel * a.per_pixel)
    length, kind = int(run[1]), run[2]
    x = a.x.data + index_of(a.x, image, row, column, run[0])
    output = a.output.data + index_of(a.output, image, row, column, run[0])
    if kind == SOFTMAX:
        _softmax(x, length, a.temperature, output)
        return
    for k in range(0, length, lane_count()):
        values = load(x, k, length - k)
        store(output, k, length - k, logistic(values, f32(0)) if kind == LOGISTIC else values)


@launches.register
def _activate_runs(op: ActivateRuns, x: Tensor, runs: Tensor, output: Tensor) -> list[Launch]:
    a = Runs(x, runs.data, runs.width, op.temperature, output)
    return [Each(activate_run, a, x.shape.pixels * runs.width, 4 * x.channels // runs.width)]
