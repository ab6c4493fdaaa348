"""The loss that goes with task-aligned assignment: DIoU for boxes, and cross-entropy for classes and objectness.

Objectness is IoU-aware: it learns the assignment's target, which also weights a positive's other terms. The sum is
divided by the batch's sum of targets. Unlike Darknet's δ, this is the loss's true negative gradient.
"""

from typing import NamedTuple

from darknet_cli.graph.boxes import EXPONENT
from darknet_cli.graph.task_aligned import (
    BOX_LOSS,
    CLASS_LOSS,
    GT_ROW,
    POSITIVE_IOU,
    POSITIVES,
    TARGET,
    LossWeights,
    TaskAlignedLoss,
)
from darknet_cli.kernels.detection.iou import HALF, ONE, TINY, TWO, ZERO, Box
from darknet_cli.kernels.detection.predictions import (
    AnchorCell,
    Head,
    anchor_cell_of,
    decode,
    prediction_offset,
    raw_box_at,
    score_at,
    sigmoid,
)
from darknet_cli.kernels.lang.lanes import Scalar, f32, get, log, maximum, minimum
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.losses.ground_truth import (
    LossArgs,
    class_of,
    delta_at,
    gt_box_at,
    launch_size,
    stats_at,
    zero_fill,
)

MIN_PROBABILITY = f32(1e-7)
MAX_SIDE = f32(1e3)  # In input sides. A larger box has no gradient to speak of, and its area could overflow.


class TaskAlignedArgs(NamedTuple):
    loss: LossArgs
    labels: Pointer
    assignments: Tensor
    total: Pointer
    first: int
    weights: LossWeights


@compiled
def _intersection(centre: Scalar, size: Scalar, gt_centre: Scalar, gt_size: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """Along one axis: the shared length, negative for a gap, and its derivatives by the centre and the size."""
    low, high = centre - HALF * size, centre + HALF * size
    gt_low, gt_high = gt_centre - HALF * gt_size, gt_centre + HALF * gt_size
    moves_low, moves_high = ONE if low > gt_low else ZERO, ONE if high < gt_high else ZERO
    return minimum(high, gt_high) - maximum(low, gt_low), moves_high - moves_low, HALF * (moves_high + moves_low)


@compiled
def diou_grad(box: Box, gt: Box) -> tuple[Scalar, Scalar, Box]:
    """IoU, DIoU (Zheng and others, 2020), and DIoU's gradient, for which the enclosing box counts as constant."""
    shared_x, by_x, by_width = _intersection(box.x, box.width, gt.x, gt.width)
    shared_y, by_y, by_height = _intersection(box.y, box.height, gt.y, gt.height)
    hull_x, hull_y = box.width + gt.width - shared_x, box.height + gt.height - shared_y
    diagonal, dx, dy = hull_x * hull_x + hull_y * hull_y, gt.x - box.x, gt.y - box.y
    intersection = maximum(ZERO, shared_x) * maximum(ZERO, shared_y)
    union = maximum(TINY, box.width * box.height + gt.width * gt.height - intersection)
    overlap = intersection / union
    by_intersection, by_area = (ONE + overlap) / union if intersection > ZERO else ZERO, -overlap / union
    gradient = Box(
        by_intersection * shared_y * by_x + TWO * dx / diagonal,
        by_intersection * shared_x * by_y + TWO * dy / diagonal,
        by_intersection * shared_y * by_width + by_area * box.height,
        by_intersection * shared_x * by_height + by_area * box.width,
    )
    return overlap, overlap - (dx * dx + dy * dy) / diagonal, gradient


@compiled
def _centre_slope(head: Head, index: int, cells: int) -> Scalar:
    p = sigmoid(get(head.values.data, index))
    return head.encoding.scale_x_y / f32(cells) * (p * (ONE - p) if head.encoding.logistic_centre else ONE)


@compiled
def _size_slope(head: Head, size: Scalar, raw: Scalar) -> Scalar:
    return size if head.encoding.size == EXPONENT else TWO * size / maximum(MIN_PROBABILITY, raw)


@compiled
def _box_loss(a: TaskAlignedArgs, cell: AnchorCell, start: int, gt: Box, weight: Scalar) -> None:
    head, delta, stats = a.loss.head, delta_at(a.loss, cell), stats_at(a.loss, cell)
    raw = raw_box_at(head, start)
    x, y, width, height = decode(head, cell, raw)
    box = Box(x, y, minimum(MAX_SIDE, width), minimum(MAX_SIDE, height))
    overlap, diou, gradient = diou_grad(box, gt)
    delta[0] = weight * gradient.x * _centre_slope(head, start, head.values.width)
    delta[1] = weight * gradient.y * _centre_slope(head, start + 1, head.values.height)
    delta[2] = weight * gradient.width * _size_slope(head, box.width, raw.width)
    delta[3] = weight * gradient.height * _size_slope(head, box.height, raw.height)
    stats[POSITIVES], stats[POSITIVE_IOU], stats[BOX_LOSS] = ONE, overlap, weight * (ONE - diou)


@compiled
def _cross_entropy(head: Head, index: int, target: Scalar, weight: Scalar, delta: Pointer) -> Scalar:
    """Writes δ, and gives the loss. With `new_coords` the layer before has applied the logistic function."""
    p = score_at(head, index)
    slope = ONE if head.encoding.logistic_scores else maximum(MIN_PROBABILITY, p * (ONE - p))
    delta[0] = weight * (target - p) / slope
    loss = (target - ONE) * log(maximum(MIN_PROBABILITY, ONE - p))
    if target > ZERO:
        loss -= target * log(maximum(MIN_PROBABILITY, p))
    return weight * loss


@compiled
def task_aligned_loss_grad(a: TaskAlignedArgs, index: int) -> None:
    head, values = a.loss.head, a.loss.head.values
    cell = anchor_cell_of(head, index)
    start, delta = prediction_offset(values, head.encoding, cell), delta_at(a.loss, cell)
    number = a.first + index - cell.image * values.height * values.width * head.per_pixel
    assigned = a.assignments.data + (cell.image * a.assignments.image_stride + number * a.assignments.pixel_stride)
    # Darknet's δ is a sum over the images, which the update divides by their number.
    scale, target, gt_row = f32(values.batch) / maximum(ONE, a.total[0]), assigned[TARGET], int(assigned[GT_ROW])
    loss = _cross_entropy(head, start + 4, target, scale * a.weights.objectness, delta + 4)
    if gt_row >= 0:
        _box_loss(a, cell, start, gt_box_at(a.loss.boxes, cell.image, gt_row), scale * target * a.weights.box)
        gt_class, weight = class_of(a.loss, a.labels, cell.image, gt_row), scale * target * a.weights.classes
        for k in range(head.encoding.classes):
            loss += _cross_entropy(head, start + 5 + k, ONE if k == gt_class else ZERO, weight, delta + (5 + k))
    stats_at(a.loss, cell)[CLASS_LOSS] = loss


@launches.register
def _task_aligned_loss(op: TaskAlignedLoss, *tensors: Tensor) -> list[Launch]:
    x, boxes, anchors, labels, assignments, total, delta, stats = tensors
    loss = LossArgs(Head.of(x, anchors, op.encoding), boxes, delta, stats)
    a = TaskAlignedArgs(loss, labels.data, assignments, total.data, op.first, op.weights)
    return [*zero_fill(delta, stats), Each(task_aligned_loss_grad, a, *launch_size(loss))]
