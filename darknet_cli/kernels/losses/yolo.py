"""The YOLO loss as δ: [yolo] (Redmon and Farhadi, 2018) and [Gaussian_yolo] (Choi and others, 2019).

A prediction's δ depends only on its own values and the ground truth. So each prediction is one task that loops over
its image's ground-truth boxes in order, and no atomics are needed.
"""

from math import pi
from typing import NamedTuple

from darknet_cli.graph.boxes import EXPONENT
from darknet_cli.graph.losses import ANY_OBJECT, CLASS, CLASS_COUNT, MSE, YoloLoss, YoloOptions
from darknet_cli.kernels.detection.iou import HALF, ONE, TWO, ZERO, Box, anchor_iou, centred, iou, iou_grad
from darknet_cli.kernels.detection.predictions import (
    AnchorCell,
    Head,
    anchor_cell_of,
    decode,
    prediction_offset,
    raw_box_at,
    score_at,
)
from darknet_cli.kernels.lang.lanes import Scalar, absolute, exp, f32, index_of, maximum, minimum
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.losses.ground_truth import (
    LossArgs,
    best_gt_iou,
    class_of,
    delta_at,
    focal_weight,
    gt_box_at,
    has_gt,
    is_in_cell,
    launch_size,
    raw_box_error,
    record_match,
    stats_at,
    zero_fill,
)

FLOAT_MAX = f32(3e38)
CONFIDENT_CLASS = f32(0.25)
SIGMA_OFFSET = f32(0.3)  # Added to an uncertainty where it normalises the Gaussian.
SQRT_TWO_PI = f32((2 * pi) ** 0.5)


class YoloArgs(NamedTuple):
    loss: LossArgs
    options: YoloOptions
    all_anchors: Pointer
    anchor_count: int
    mask: Pointer
    labels: Pointer
    class_weights: Pointer
    assignments: Tensor


class Prediction(NamedTuple):
    """One prediction: its raw and decoded box, and where its δ goes."""

    cell: AnchorCell
    start: int
    raw: Box
    box: Box
    delta: Pointer


@compiled
def _anchor(a: YoloArgs, anchor: int) -> Box:
    return centred(a.all_anchors[2 * anchor], a.all_anchors[2 * anchor + 1])


@compiled
def _is_assigned(a: YoloArgs, cell: AnchorCell, gt: Box) -> Scalar:
    """Label assignment: a box goes to the best of all anchors, and to any other that fits above `iou_thresh`."""
    size, own = centred(gt.width, gt.height), a.mask[cell.anchor]
    best, best_iou = 0, ZERO
    for anchor in range(a.anchor_count):
        overlap = iou(_anchor(a, anchor), size)
        if overlap > best_iou:
            best, best_iou = anchor, overlap
    limit = a.options.iou_thresh
    return best == own or (limit < ONE and anchor_iou(_anchor(a, own), size, a.options.iou_thresh_kind) > limit)


@compiled
def _clip(grad: Scalar, limit: Scalar) -> Scalar:
    return minimum(limit, maximum(-limit, grad)) if absolute(grad) < FLOAT_MAX else ZERO


@compiled
def _iou_loss_grad(a: YoloArgs, prediction: Prediction, gt: Box) -> Box:
    encoding, box = a.loss.head.encoding, prediction.box
    box = Box(box.x, box.y, box.width if box.width != ZERO else ONE, box.height if box.height != ZERO else ONE)
    x, y, width, height = iou_grad(box, gt, a.options.iou_loss)
    x, y = x - encoding.corner * width, y - encoding.corner * height
    if encoding.size == EXPONENT:
        width, height = width * exp(prediction.raw.width), height * exp(prediction.raw.height)
    return Box(x, y, width, height)


@compiled
def _box_grad(a: YoloArgs, prediction: Prediction, gt: Box, weight: Scalar) -> None:
    head, options, step = a.loss.head, a.options, a.loss.head.encoding.step
    scale = TWO - gt.width * gt.height
    errors = raw_box_error(head, prediction.cell, prediction.raw, gt)
    iou_grads = errors if options.iou_loss == MSE else _iou_loss_grad(a, prediction, gt)
    for field in range(4):
        grad = scale * errors[field]
        if step == 2:
            sigma = score_at(head, prediction.start + 2 * field + 1)
            z = errors[field] / sigma
            density = exp(-HALF * z * z) / (SQRT_TWO_PI * (sigma + SIGMA_OFFSET))
            nll_scale = HALF * scale * density / (density + f32(1e-9))
            grad = nll_scale * z / sigma
            sigma_grad = nll_scale * (z * z / sigma - ONE / (sigma + SIGMA_OFFSET))
            prediction.delta[2 * field + 1] += _clip(options.uc_normalizer * sigma_grad, options.max_delta)
        grad = weight * options.iou_normalizer * (grad if options.iou_loss == MSE else iou_grads[field])
        prediction.delta[step * field] += (
            grad if step == 1 and options.iou_loss == MSE else _clip(grad, options.max_delta)
        )


@compiled
def _class_grad(a: YoloArgs, prediction: Prediction, true_class: int) -> Scalar:
    """Write δ of the classes, and return the true one's probability. An earlier true class stays positive."""
    head, options, first = a.loss.head, a.options, 4 * a.loss.head.encoding.step + 1
    deltas, probability = prediction.delta + first, score_at(head, prediction.start + first + true_class)
    negative_target, weight = HALF * options.label_smooth_eps, a.class_weights[true_class]
    if deltas[true_class] == ZERO:
        focal = ONE
        weight *= options.cls_normalizer
        if options.focal_loss:
            negative_target, focal = ZERO, focal_weight(probability)
            weight = focal
        for k in range(head.encoding.classes):
            deltas[k] = focal * (negative_target - score_at(head, prediction.start + first + k))
    deltas[true_class] = weight * (ONE - negative_target - probability)
    return probability


@compiled
def _has_confident_class(head: Head, start: int) -> bool:
    first = start + 4 * head.encoding.step + 1
    for index in range(first, first + head.encoding.classes):  # noqa: SIM110
        if score_at(head, index) > CONFIDENT_CLASS:
            return True
    return False


@compiled
def _average_box_grad(head: Head, delta: Pointer) -> None:
    box_fields, positives = 4 * head.encoding.step, ZERO
    for k in range(head.encoding.classes):
        positives += ONE if delta[box_fields + 1 + k] > ZERO else ZERO
    for field in range(box_fields):
        delta[field] /= maximum(ONE, positives)


@compiled
def _best_iou_grad(a: YoloArgs, prediction: Prediction, objectness: Scalar) -> tuple[Scalar, bool]:
    """Apply `ignore_thresh` and `truth_thresh` to the best IoU. Returns δ of objectness, and whether it is positive."""
    loss, options, image = a.loss, a.options, prediction.cell.image
    gaussian, smooth = loss.head.encoding.step == 2, options.objectness_smooth != 0
    overlap, row = best_gt_iou(loss, a.labels, image, prediction.box)
    target, positive = ZERO, row >= 0 and overlap > options.truth_thresh
    if row >= 0 and overlap > options.ignore_thresh and _has_confident_class(loss.head, prediction.start):
        target = objectness if not smooth else overlap * overlap if gaussian else overlap
        if gaussian and smooth:
            _class_grad(a, prediction, class_of(loss, a.labels, image, row))
    if positive:
        true_class = class_of(loss, a.labels, image, row)
        target, weight = overlap * overlap if smooth else ONE, a.class_weights[true_class]
        probability = _class_grad(a, prediction, true_class)
        if smooth:
            prediction.delta[4 * loss.head.encoding.step + 1 + true_class] = weight * (target - probability)
        _box_grad(a, prediction, gt_box_at(loss.boxes, image, row), weight)
    return options.obj_normalizer * (target - objectness), positive


@compiled
def yolo_loss_grad(a: YoloArgs, index: int) -> None:
    """δ of one prediction's box, objectness and classes."""
    loss, head, options = a.loss, a.loss.head, a.options
    cell = anchor_cell_of(head, index)
    start, stats = prediction_offset(head.values, head.encoding, cell), stats_at(loss, cell)
    gaussian = head.encoding.step == 2
    raw, objectness = raw_box_at(head, start), score_at(head, start + 4 * head.encoding.step)
    prediction = Prediction(cell, start, raw, decode(head, cell, raw), delta_at(loss, cell))
    grad, positive = _best_iou_grad(a, prediction, objectness)
    assigned, row = -1, 0
    while has_gt(loss.boxes, cell.image, row):
        gt = gt_box_at(loss.boxes, cell.image, row)
        true_class = class_of(loss, a.labels, cell.image, row) if is_in_cell(head, cell, gt) else -1
        if true_class >= 0 and _is_assigned(a, cell, gt):
            assigned, positive, weight = row, True, a.class_weights[true_class]
            if gaussian or not options.objectness_smooth or grad == ZERO:
                grad = weight * options.obj_normalizer * (ONE - objectness)
            _box_grad(a, prediction, gt, weight)
            stats[CLASS] += _class_grad(a, prediction, true_class)
            stats[CLASS_COUNT] += ONE
            record_match(stats, prediction.box, gt, objectness)
        row += 1
    if positive and (gaussian or (options.iou_thresh < ONE and grad != ZERO)):
        _average_box_grad(head, prediction.delta)
    prediction.delta[4 * head.encoding.step], stats[ANY_OBJECT] = grad, objectness
    a.assignments.data[index_of(a.assignments, cell.image, cell.row, cell.column, cell.anchor)] = f32(assigned)


@launches.register
def _yolo_loss(op: YoloLoss, *tensors: Tensor) -> list[Launch]:
    x, boxes, anchors, all_anchors, mask, labels, weights, delta, stats, assignments = tensors
    loss = LossArgs(Head.of(x, anchors, op.encoding), boxes, delta, stats)
    a = YoloArgs(
        loss, op.options, all_anchors.data, all_anchors.width, mask.data, labels.data, weights.data, assignments
    )
    return [*zero_fill(delta, stats), Each(yolo_loss_grad, a, *launch_size(loss))]
