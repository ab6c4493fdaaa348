"""Task-aligned assignment (TOOD: Feng and others, 2021): a box trains the predictions that already fit it best."""

from typing import NamedTuple

from darknet_cli.graph.task_aligned import (
    ALIGNMENT,
    ASSIGNMENT_FIELDS,
    CANDIDATE_FIELDS,
    GT_ROW,
    OVERLAP,
    PREDICTION,
    TARGET,
    AlignmentMetric,
    TaskAlignedAssign,
    window_of,
)
from darknet_cli.kernels.detection.iou import HALF, ONE, ZERO, iou
from darknet_cli.kernels.detection.predictions import AnchorCell, Head, decode, prediction_offset, raw_box_at, score_at
from darknet_cli.kernels.lang.lanes import Scalar, f32, floor, index_of, maximum, minimum, sqrt
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.losses.ground_truth import LossArgs, class_of, gt_box_at, has_gt

MIN_OVERLAP, MIN_SCORE = f32(1e-3), f32(1e-12)  # Floors, so that a box that nothing overlaps still has candidates.
MIN_TARGET = f32(0.1)  # A box's best target weights its loss, which must not vanish while the fit is poor.


class MetricArgs(NamedTuple):
    loss: LossArgs
    labels: Pointer
    candidates: Tensor
    window: int
    first: int


@compiled
def _reaching_cells(position: Scalar, cells: int, scale_x_y: Scalar) -> tuple[int, int]:
    """The first and the last row or column whose predictions can place their centre at this position."""
    centre, reach = minimum(position * f32(cells), f32(cells) - f32(1e-3)), HALF * maximum(scale_x_y, ONE)
    return max(0, int(floor(centre - reach + HALF))), min(cells - 1, int(floor(centre + reach - HALF)))


@compiled
def alignment_metric(a: MetricArgs, index: int) -> None:
    """IoU⁶·√score, for each prediction that can reach one ground-truth box."""
    head, boxes = a.loss.head, a.loss.boxes
    image = index // boxes.width
    gt_row = index - image * boxes.width
    if not has_gt(boxes, image, gt_row):
        return
    candidate = a.candidates.data + index_of(a.candidates, image, 0, gt_row, 0)
    for slot in range(0, a.candidates.channels, CANDIDATE_FIELDS):
        candidate[slot + ALIGNMENT] = ZERO
    gt, gt_class = gt_box_at(boxes, image, gt_row), class_of(a.loss, a.labels, image, gt_row)
    if gt_class < 0:
        return
    top, bottom = _reaching_cells(gt.y, head.values.height, head.encoding.scale_x_y)
    left, right = _reaching_cells(gt.x, head.values.width, head.encoding.scale_x_y)
    slot = 0
    for row in range(top, min(bottom + 1, top + a.window)):
        for column in range(left, min(right + 1, left + a.window)):
            for anchor in range(head.per_pixel):
                cell = AnchorCell(image, row, column, anchor)
                start = prediction_offset(head.values, head.encoding, cell)
                overlap = maximum(MIN_OVERLAP, iou(decode(head, cell, raw_box_at(head, start)), gt))
                score = maximum(MIN_SCORE, score_at(head, start + 4) * score_at(head, start + 5 + gt_class))
                cube = overlap * overlap * overlap
                number = a.first + (row * head.values.width + column) * head.per_pixel + anchor
                candidate[slot + PREDICTION] = f32(number)
                candidate[slot + OVERLAP], candidate[slot + ALIGNMENT] = overlap, cube * cube * sqrt(score)
                slot += CANDIDATE_FIELDS


@launches.register
def _metric(op: AlignmentMetric, x: Tensor, boxes: Tensor, anchors: Tensor, labels: Tensor, y: Tensor) -> list[Launch]:
    loss = LossArgs(Head.of(x, anchors, op.encoding), boxes, y, y)
    a = MetricArgs(loss, labels.data, y, window_of(op.encoding), op.first)
    return [Each(alignment_metric, a, boxes.shape.pixels, y.channels)]


class AssignArgs(NamedTuple):
    candidates: Tensor
    boxes: Tensor
    assignments: Tensor
    totals: Tensor
    top_k: int


@compiled
def _kth_alignment(candidate: Pointer, slots: int, k: int) -> Scalar:
    """The k-th largest metric, or the least if there are fewer candidates."""
    bound = f32(2)
    for _ in range(k):
        largest = ZERO
        for slot in range(ALIGNMENT, slots, CANDIDATE_FIELDS):
            largest = maximum(largest, candidate[slot] if candidate[slot] < bound else ZERO)
        bound = largest if largest > ZERO else bound
    return bound


@compiled
def _claim_top_k(a: AssignArgs, image: int, gt_row: int, assigned: Pointer) -> None:
    """A prediction that several boxes claim goes to the one that it overlaps most. TARGET holds that IoU for now."""
    candidate = a.candidates.data + index_of(a.candidates, image, 0, gt_row, 0)
    least = _kth_alignment(candidate, a.candidates.channels, a.top_k)
    for slot in range(0, a.candidates.channels, CANDIDATE_FIELDS):
        if candidate[slot + ALIGNMENT] >= least:
            place = int(candidate[slot + PREDICTION]) * a.assignments.pixel_stride
            if candidate[slot + OVERLAP] > assigned[place + TARGET]:
                assigned[place + GT_ROW], assigned[place + TARGET] = f32(gt_row), candidate[slot + OVERLAP]


@compiled
def _write_targets(a: AssignArgs, image: int, gt_row: int, assigned: Pointer) -> Scalar:
    """Scale a box's metrics so that the largest equals its best IoU. Gives their sum."""
    candidate = a.candidates.data + index_of(a.candidates, image, 0, gt_row, 0)
    best_alignment, best_overlap, total = ZERO, MIN_TARGET, ZERO
    for writing in range(2):
        for slot in range(0, a.candidates.channels, CANDIDATE_FIELDS):
            if candidate[slot + ALIGNMENT] > ZERO:
                place = int(candidate[slot + PREDICTION]) * a.assignments.pixel_stride
                if assigned[place + GT_ROW] != f32(gt_row):
                    continue
                best_alignment = maximum(best_alignment, candidate[slot + ALIGNMENT])
                best_overlap = maximum(best_overlap, candidate[slot + OVERLAP])
                if writing:
                    assigned[place + TARGET] = candidate[slot + ALIGNMENT] / best_alignment * best_overlap
                    total += assigned[place + TARGET]
    return total


@compiled
def assign_image(a: AssignArgs, image: int) -> None:
    assigned, stride = a.assignments.data + image * a.assignments.image_stride, a.assignments.pixel_stride
    for prediction in range(a.assignments.width):
        assigned[prediction * stride + GT_ROW], assigned[prediction * stride + TARGET] = -ONE, ZERO
    count, total = 0, ZERO
    while has_gt(a.boxes, image, count):
        _claim_top_k(a, image, count, assigned)
        count += 1
    for gt_row in range(count):
        total += _write_targets(a, image, gt_row, assigned)
    a.totals.data[image * a.totals.image_stride] = total


@launches.register
def _assign(op: TaskAlignedAssign, candidates: Tensor, boxes: Tensor, assigned: Tensor, totals: Tensor) -> list[Launch]:
    a = AssignArgs(candidates, boxes, assigned, totals, op.top_k)
    return [Each(assign_image, a, boxes.batch, op.predictions * ASSIGNMENT_FIELDS)]
