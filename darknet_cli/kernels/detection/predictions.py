"""Indexing one prediction of a detection head, and decoding its box (tx, ty, tw, th) by its cell and anchor."""

from typing import NamedTuple

from darknet_cli.graph.boxes import EXPONENT, SQUARE, BoxEncoding
from darknet_cli.kernels.detection.iou import HALF, ONE, Box
from darknet_cli.kernels.lang.lanes import Scalar, exp, f32, get, index_of, pixel_at
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor


class Head(NamedTuple):
    values: Tensor
    anchors: Pointer  # A width and a height for each prediction of a pixel.
    per_pixel: int
    encoding: BoxEncoding

    @classmethod
    def of(cls, values: Tensor, anchors: Tensor, encoding: BoxEncoding) -> "Head":
        return cls(values, anchors.data, values.channels // encoding.fields, encoding)


class AnchorCell(NamedTuple):
    image: int
    row: int
    column: int
    anchor: int


def prediction_count(head: Head) -> int:
    return head.values.shape.pixels * head.per_pixel


def as_int32(tensor: Tensor) -> Pointer:
    """Reinterpret a float32 tensor's memory as int32."""
    assert tensor.data.dtype == "float32"
    return Pointer(tensor.data.buffer, tensor.data.offset, "int32")


@compiled
def anchor_cell_of(head: Head, flat_index: int) -> AnchorCell:
    pixel = flat_index // head.per_pixel
    image, row, column = pixel_at(head.values, pixel)
    return AnchorCell(image, row, column, flat_index - pixel * head.per_pixel)


@compiled
def prediction_offset(tensor: Tensor, encoding: BoxEncoding, cell: AnchorCell) -> int:
    """Where a prediction starts in the head's values, or in their δ."""
    return index_of(tensor, cell.image, cell.row, cell.column, cell.anchor * (4 * encoding.step + 1 + encoding.classes))


@compiled
def sigmoid(x: Scalar) -> Scalar:
    return ONE / (ONE + exp(-x))


@compiled
def score_at(head: Head, index: int) -> Scalar:
    """An objectness, a class probability or an uncertainty."""
    value = get(head.values.data, index)
    return sigmoid(value) if head.encoding.logistic_scores else value


@compiled
def _offset(encoding: BoxEncoding, value: Scalar) -> Scalar:
    return encoding.scale_x_y * (sigmoid(value) if encoding.logistic_centre else value) - HALF * (
        encoding.scale_x_y - ONE
    )


@compiled
def _size_factor(encoding: BoxEncoding, value: Scalar) -> Scalar:
    return exp(value) if encoding.size == EXPONENT else value * value if encoding.size == SQUARE else value


@compiled
def raw_box_at(head: Head, start: int) -> Box:
    """A prediction's offsets within its cell, and its sizes still encoded."""
    data, step = head.values.data, head.encoding.step
    x, y = _offset(head.encoding, get(data, start)), _offset(head.encoding, get(data, start + step))
    return Box(x, y, get(data, start + 2 * step), get(data, start + 3 * step))


@compiled
def decode(head: Head, cell: AnchorCell, raw: Box) -> Box:
    width = head.anchors[2 * cell.anchor] * _size_factor(head.encoding, raw.width)
    height = head.anchors[2 * cell.anchor + 1] * _size_factor(head.encoding, raw.height)
    x = (f32(cell.column) + raw.x) / f32(head.values.width) + head.encoding.corner * width
    y = (f32(cell.row) + raw.y) / f32(head.values.height) + head.encoding.corner * height
    return Box(x, y, width, height)
