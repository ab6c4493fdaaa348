"""What the detection losses share: reading the true boxes, and noting how a prediction fared."""

from typing import NamedTuple

from darknet_cli.graph.boxes import EXPONENT, SQUARE
from darknet_cli.graph.losses import COUNT, OBJECT, OVER_50, OVER_75, SUM_GIOU, SUM_IOU
from darknet_cli.kernels.detection.iou import HALF, ONE, TWO, ZERO, Box, giou, iou
from darknet_cli.kernels.detection.predictions import Head, Place, prediction_count, start_in
from darknet_cli.kernels.lang.lanes import At, Scalar, f32, index_of, log, maximum, minimum, splat, sqrt, write
from darknet_cli.kernels.lang.launch import Launch, Map, compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor

NO_BOX = f32(100000)
"""A label whose centre lies beyond this names a class and no box."""

TRACK = 5


class Lesson(NamedTuple):
    """The tensors of any detection loss. δ and the tallies start at zero."""

    head: Head
    boxes: Tensor
    delta: Tensor
    tallies: Tensor


class Clearing(NamedTuple):
    tensor: Tensor


@compiled
def clear(a: Clearing, at: At) -> None:
    write(a.tensor, at, splat(0))


def clearing(*tensors: Tensor) -> list[Launch]:
    return [Map(clear, Clearing(tensor), tensor.shape) for tensor in tensors]


def work_of(lesson: Lesson) -> tuple[int, int]:
    """The count and cost of a launch with one task for each prediction."""
    return prediction_count(lesson.head), 64


@compiled
def label_at(boxes: Tensor, image: int, row: int) -> Pointer:
    return boxes.data + index_of(boxes, image, 0, row, 0)


@compiled
def truth_at(boxes: Tensor, image: int, row: int) -> Box:
    label = label_at(boxes, image, row)
    return Box(label[1], label[2], label[3], label[4])


@compiled
def has_truth(boxes: Tensor, image: int, row: int) -> bool:
    return row < boxes.width and label_at(boxes, image, row)[3] > ZERO


@compiled
def class_of(lesson: Lesson, labels: Pointer, image: int, row: int) -> int:
    """The head's class for a true box, or −1 if it has none."""
    label = label_at(lesson.boxes, image, row)
    usable = label[0] >= ZERO and label[0] < f32(lesson.head.coding.classes) and label[1] < NO_BOX
    return labels[int(label[0])] if usable else -1


@compiled
def best_overlap(lesson: Lesson, labels: Pointer, image: int, box: Box) -> tuple[Scalar, int]:
    """A box's greatest IoU with a truth, and that truth's row or −1."""
    best, best_row, row = ZERO, -1, 0
    while has_truth(lesson.boxes, image, row):
        overlap = iou(box, truth_at(lesson.boxes, image, row))
        if overlap > best and class_of(lesson, labels, image, row) >= 0:
            best, best_row = overlap, row
        row += 1
    return best, best_row


@compiled
def line_of(position: Scalar, lines: int) -> int:
    """The row or column of a grid in which a position lies, or the nearest one."""
    return int(minimum(maximum(position * f32(lines), ZERO), f32(lines - 1)))


@compiled
def lies_in(head: Head, place: Place, truth: Box) -> bool:
    """Whether the prediction's cell holds the truth's centre, or the corner that the head predicts."""
    x, y = truth.x - head.coding.corner * truth.width, truth.y - head.coding.corner * truth.height
    return line_of(x, head.values.width) == place.column and line_of(y, head.values.height) == place.row


@compiled
def _size_code(kind: int, growth: Scalar) -> Scalar:
    return log(growth) if kind == EXPONENT else sqrt(growth) if kind == SQUARE else growth


@compiled
def code_error(head: Head, place: Place, code: Box, truth: Box) -> Box:
    """The code that would decode to the truth, less the predicted one."""
    coding = head.coding
    return Box(
        (truth.x - coding.corner * truth.width) * f32(head.values.width) - f32(place.column) - code.x,
        (truth.y - coding.corner * truth.height) * f32(head.values.height) - f32(place.row) - code.y,
        _size_code(coding.size, truth.width / head.anchors[2 * place.anchor]) - code.width,
        _size_code(coding.size, truth.height / head.anchors[2 * place.anchor + 1]) - code.height,
    )


@compiled
def focal_weight(probability: Scalar) -> Scalar:
    p = probability + f32(1e-15)
    return -HALF * (ONE - p) * (TWO * p * log(p) + p - ONE)


@compiled
def delta_at(lesson: Lesson, place: Place) -> Pointer:
    return lesson.delta.data + start_in(lesson.delta, lesson.head.coding, place)


@compiled
def tally_at(lesson: Lesson, place: Place) -> Pointer:
    column = place.column * lesson.head.per_pixel + place.anchor
    return lesson.tallies.data + index_of(lesson.tallies, place.image, place.row, column, 0)


@compiled
def tally_match(tally: Pointer, box: Box, truth: Box, objectness: Scalar) -> None:
    overlap = iou(box, truth)
    tally[COUNT] += ONE
    tally[SUM_IOU] += overlap
    tally[SUM_GIOU] += giou(box, truth)
    tally[OVER_50] += ONE if overlap > HALF else ZERO
    tally[OVER_75] += ONE if overlap > f32(0.75) else ZERO
    tally[OBJECT] += objectness
