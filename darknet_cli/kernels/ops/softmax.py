"""Softmax and the other activations of heads, over segments of channels."""

from typing import NamedTuple

from darknet_cli.graph.losses import LOGISTIC, SOFTMAX, SegmentActivation
from darknet_cli.kernels.lang.lanes import exp, f32, index_of, lane_count, load, maximum, pixel_at, store
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.ops.activations import logistic


class SegmentArgs(NamedTuple):
    x: Tensor
    segments: Pointer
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
def activate_segment(a: SegmentArgs, index: int) -> None:
    pixel = index // a.per_pixel
    image, row, column = pixel_at(a.x, pixel)
    segment = a.segments + 3 * (index - pixel * a.per_pixel)
    length, kind = int(segment[1]), segment[2]
    x = a.x.data + index_of(a.x, image, row, column, segment[0])
    output = a.output.data + index_of(a.output, image, row, column, segment[0])
    if kind == SOFTMAX:
        _softmax(x, length, a.temperature, output)
        return
    for k in range(0, length, lane_count()):
        values = load(x, k, length - k)
        store(output, k, length - k, logistic(values, f32(0)) if kind == LOGISTIC else values)


@launches.register
def _segment_activation(op: SegmentActivation, x: Tensor, segments: Tensor, output: Tensor) -> list[Launch]:
    a = SegmentArgs(x, segments.data, segments.width, op.temperature, output)
    return [Each(activate_segment, a, x.shape.pixels * segments.width, 4 * x.channels // segments.width)]
