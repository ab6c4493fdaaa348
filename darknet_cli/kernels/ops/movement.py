"""Data movement kernels: concatenate, gather, and the bilinear resize with letterbox."""

from typing import NamedTuple

from darknet_cli.graph.movement import Concatenate, Gather, ResizeBilinear
from darknet_cli.kernels.lang.lanes import At, Lanes, Scalar, f32, get, load, put, splat, write
from darknet_cli.kernels.lang.launch import Each, Launch, Map, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.ops.elementwise import copy

LETTERBOX_GREY = 0.5
WEIGHT_UNIT = 2.0**-24


@launches.register
def _concatenate(op: Concatenate, *tensors: Tensor) -> list[Launch]:
    *parts, whole = tensors
    copies, start = [], 0
    for part in parts:
        slot = whole.slice(op.axis, start, part.shape[op.axis])
        if (slot.data.buffer, slot.data.offset) != (part.data.buffer, part.data.offset):
            copies += copy(part, slot)
        start += part.shape[op.axis]
    return copies


class GatherArgs(NamedTuple):
    x: Tensor
    table: Tensor
    y: Tensor


@compiled
def gather(a: GatherArgs, index: int) -> None:
    image = index // a.table.image_stride
    element = index - image * a.table.image_stride
    total = f32(0)
    for term in range(a.table.batch):
        source = int(a.table.data[term * a.table.image_stride + element])
        if source >= 0:
            total += get(a.x.data, _offset_of(a.x, image, source))
    put(a.y.data, _offset_of(a.y, image, element), total)


@compiled
def _offset_of(tensor: Tensor, image: int, element: int) -> int:
    gap = tensor.pixel_stride - tensor.channels
    return image * tensor.image_stride + element + (element // tensor.channels * gap if gap else 0)


@launches.register
def _gather(op: Gather, x: Tensor, table: Tensor, y: Tensor) -> list[Launch]:
    return [Each(gather, GatherArgs(x, table, y), y.shape.size, 4 * table.batch)]


class ResizeArgs(NamedTuple):
    images: Tensor
    rows: Tensor
    columns: Tensor
    y: Tensor


@compiled
def neighbours(table: Tensor, image: int, position: int) -> tuple[int, int, Scalar]:
    entry = image * table.image_stride + 3 * position
    return int(table.data[entry]), int(table.data[entry + 1]), f32(table.data[entry + 2]) * f32(WEIGHT_UNIT)


@compiled
def lerp(pixels: Pointer, first: int, second: int, weight: float, lanes: int) -> Lanes:
    near = load(pixels, first, lanes)
    return near + weight * (load(pixels, second, lanes) - near)


@compiled
def resize_bilinear(a: ResizeArgs, at: At) -> None:
    top, bottom, down = neighbours(a.rows, at.image, at.row)
    left, right, across = neighbours(a.columns, at.image, at.column)
    if top < 0 or left < 0:
        write(a.y, at, splat(LETTERBOX_GREY))
        return
    start = at.image * a.images.image_stride + at.channel
    upper = lerp(a.images.data, start + top + left, start + top + right, across, at.lanes)
    lower = lerp(a.images.data, start + bottom + left, start + bottom + right, across, at.lanes)
    write(a.y, at, (upper + down * (lower - upper)) * (1 / 255))


@launches.register
def _resize_bilinear(op: ResizeBilinear, images: Tensor, rows: Tensor, columns: Tensor, y: Tensor) -> list[Launch]:
    return [Map(resize_bilinear, ResizeArgs(images, rows, columns, y), y.shape)]
