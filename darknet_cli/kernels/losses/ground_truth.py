"""What the detection losses share: reading the ground-truth (gt) boxes, and the statistics for the log."""

from typing import NamedTuple

from darknet_cli.graph.boxes import EXPONENT, SQUARE
from darknet_cli.graph.losses import COUNT, NO_BOX, OBJECT, OVER_50, OVER_75, SUM_GIOU, SUM_IOU
from darknet_cli.kernels.detection.iou import HALF, ONE, TWO, ZERO, Box, giou, iou
from darknet_cli.kernels.detection.predictions import AnchorCell, Head, prediction_count, prediction_offset
from darknet_cli.kernels.lang.lanes import At, Scalar, f32, index_of, log, maximum, minimum, splat, sqrt, write
from darknet_cli.kernels.lang.launch import Launch, Map, compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor

TRACK = 5
"""The column of the track id in a label: class, x, y, width, height, track."""


class LossArgs(NamedTuple):
    """The arguments that all detection losses take. δ and the statistics start at zero."""

    head: Head
    boxes: Tensor
    delta: Tensor
    stats: Tensor


class ZeroFillArgs(NamedTuple):
    tensor: Tensor


@compiled
def write_zeros(a: ZeroFillArgs, at: At) -> None:
    write(a.tensor, at, splat(0))


def zero_fill(*tensors: Tensor) -> list[Launch]:
    return [Map(write_zeros, ZeroFillArgs(tensor), tensor.shape) for tensor in tensors]


def launch_size(loss: LossArgs) -> tuple[int, int]:
    """The count and cost of a launch with one task for each prediction."""
    return prediction_count(loss.head), 64


@compiled
def label_at(boxes: Tensor, image: int, row: int) -> Pointer:
    return boxes.data + index_of(boxes, image, 0, row, 0)


@compiled
def gt_box_at(boxes: Tensor, image: int, row: int) -> Box:
    label = label_at(boxes, image, row)
    return Box(label[1], label[2], label[3], label[4])


@compiled
def has_gt(boxes: Tensor, image: int, row: int) -> bool:
    return row < boxes.width and label_at(boxes, image, row)[3] > ZERO


@compiled
def class_of(loss: LossArgs, labels: Pointer, image: int, row: int) -> int:
    """The head's class for a ground-truth box, or −1 if it has none."""
    label = label_at(loss.boxes, image, row)
    usable = label[0] >= ZERO and label[0] < f32(loss.head.encoding.classes) and label[1] < f32(NO_BOX)
    return labels[int(label[0])] if usable else -1


@compiled
def best_gt_iou(loss: LossArgs, labels: Pointer, image: int, box: Box) -> tuple[Scalar, int]:
    """A box's greatest IoU with any ground-truth box, and that one's row or −1."""
    best, best_row, row = ZERO, -1, 0
    while has_gt(loss.boxes, image, row):
        overlap = iou(box, gt_box_at(loss.boxes, image, row))
        if overlap > best and class_of(loss, labels, image, row) >= 0:
            best, best_row = overlap, row
        row += 1
    return best, best_row


@compiled
def cell_of(position: Scalar, cells: int) -> int:
    """The row or column of a grid in which a position lies, or the nearest one."""
    return int(minimum(maximum(position * f32(cells), ZERO), f32(cells - 1)))


@compiled
def is_in_cell(head: Head, cell: AnchorCell, gt: Box) -> bool:
    """Whether the prediction's cell holds the ground truth's centre, or the corner that the head predicts."""
    x, y = gt.x - head.encoding.corner * gt.width, gt.y - head.encoding.corner * gt.height
    return cell_of(x, head.values.width) == cell.column and cell_of(y, head.values.height) == cell.row


@compiled
def _encode_size(kind: int, factor: Scalar) -> Scalar:
    return log(factor) if kind == EXPONENT else sqrt(factor) if kind == SQUARE else factor


@compiled
def raw_box_error(head: Head, cell: AnchorCell, raw: Box, gt: Box) -> Box:
    """The regression error: the ground truth encoded as (tx, ty, tw, th), less the predicted values."""
    encoding = head.encoding
    return Box(
        (gt.x - encoding.corner * gt.width) * f32(head.values.width) - f32(cell.column) - raw.x,
        (gt.y - encoding.corner * gt.height) * f32(head.values.height) - f32(cell.row) - raw.y,
        _encode_size(encoding.size, gt.width / head.anchors[2 * cell.anchor]) - raw.width,
        _encode_size(encoding.size, gt.height / head.anchors[2 * cell.anchor + 1]) - raw.height,
    )


@compiled
def focal_weight(probability: Scalar) -> Scalar:
    """The factor by which the focal loss (Lin and others, 2017; α = 0.5, γ = 2) scales the cross-entropy's δ."""
    p = probability + f32(1e-15)
    return -HALF * (ONE - p) * (TWO * p * log(p) + p - ONE)


@compiled
def delta_at(loss: LossArgs, cell: AnchorCell) -> Pointer:
    return loss.delta.data + prediction_offset(loss.delta, loss.head.encoding, cell)


@compiled
def stats_at(loss: LossArgs, cell: AnchorCell) -> Pointer:
    column = cell.column * loss.head.per_pixel + cell.anchor
    return loss.stats.data + index_of(loss.stats, cell.image, cell.row, column, 0)


@compiled
def record_match(stats: Pointer, box: Box, gt: Box, objectness: Scalar) -> None:
    overlap = iou(box, gt)
    stats[COUNT] += ONE
    stats[SUM_IOU] += overlap
    stats[SUM_GIOU] += giou(box, gt)
    stats[OVER_50] += ONE if overlap > HALF else ZERO
    stats[OVER_75] += ONE if overlap > f32(0.75) else ZERO
    stats[OBJECT] += objectness
