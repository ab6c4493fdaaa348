"""The YOLOv1 loss of [detection] (Redmon and others, 2016) as δ, and the target encoding of its 2015 forerunner.

A cell is trained on one ground-truth box: the first whose centre lies in it.
"""

from typing import NamedTuple

from darknet_cli.graph.losses import ALL_CLASSES, ANY_OBJECT, CLASS, NO_BOX, CellTargets, YoloV1Loss, YoloV1Options
from darknet_cli.kernels.detection.iou import ONE, ZERO, Box, iou
from darknet_cli.kernels.detection.predictions import (
    AnchorCell,
    Head,
    anchor_cell_of,
    decode,
    prediction_offset,
    raw_box_at,
)
from darknet_cli.kernels.lang.lanes import Scalar, f32, get, index_of, pixel_at
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.losses.ground_truth import (
    LossArgs,
    cell_of,
    delta_at,
    gt_box_at,
    has_gt,
    label_at,
    launch_size,
    raw_box_error,
    record_match,
    stats_at,
    zero_fill,
)

SMALL_AREA = f32(0.1)


class YoloV1Args(NamedTuple):
    loss: LossArgs
    options: YoloV1Options
    noise: Tensor
    seen: Pointer


class CellTargetArgs(NamedTuple):
    boxes: Tensor
    background: bool
    targets: Tensor
    class_mask: Tensor


@compiled
def _gt_in_cell(boxes: Tensor, side: int, image: int, cell_row: int, cell_column: int) -> int:
    """The row of the cell's ground-truth box, or −1."""
    row = 0
    while has_gt(boxes, image, row):
        gt = gt_box_at(boxes, image, row)
        if gt.x < f32(NO_BOX) and cell_of(gt.x, side) == cell_column and cell_of(gt.y, side) == cell_row:
            return row
        row += 1
    return -1


@compiled
def _squared_distance(a: Box, b: Box) -> Scalar:
    total = ZERO
    for field in range(4):
        total += (a[field] - b[field]) * (a[field] - b[field])
    return total


@compiled
def _responsible(a: YoloV1Args, cell: AnchorCell, gt: Box) -> int:
    """The responsible predictor: the cell's box with the best IoU or, if none overlaps, the nearest."""
    head = a.loss.head
    if a.seen[0] < a.options.random_until:
        return cell_of(get(a.noise.data, index_of(a.noise, cell.image, cell.row, cell.column, 0)), head.per_pixel)
    if a.options.forced:
        return 1 if gt.width * gt.height < SMALL_AREA else 0
    best, best_score = 0, ZERO
    for anchor in range(head.per_pixel):
        other = AnchorCell(cell.image, cell.row, cell.column, anchor)
        box = decode(head, other, raw_box_at(head, prediction_offset(head.values, head.encoding, other)))
        overlap = iou(box, gt)
        score = overlap if overlap > ZERO else -_squared_distance(box, gt)
        if anchor == 0 or score > best_score:
            best, best_score = anchor, score
    return best


@compiled
def yolov1_loss_grad(a: YoloV1Args, index: int) -> None:
    loss, head, options = a.loss, a.loss.head, a.options
    cell = anchor_cell_of(head, index)
    start, delta, stats = (
        prediction_offset(head.values, head.encoding, cell),
        delta_at(loss, cell),
        stats_at(loss, cell),
    )
    confidence = get(head.values.data, start + 4)
    delta[4], stats[ANY_OBJECT] = -options.noobject_scale * confidence, confidence
    row = _gt_in_cell(loss.boxes, head.values.width, cell.image, cell.row, cell.column)
    if row < 0:
        return
    gt, true_class = gt_box_at(loss.boxes, cell.image, row), int(label_at(loss.boxes, cell.image, row)[0])
    if _responsible(a, cell, gt) != cell.anchor:
        return
    raw = raw_box_at(head, start)
    box, error = decode(head, cell, raw), raw_box_error(head, cell, raw, gt)
    for field in range(4):
        delta[field] = options.coord_scale * error[field]
    delta[4] = options.object_scale * ((iou(box, gt) if options.rescore else ONE) - confidence)
    for k in range(head.encoding.classes):
        probability, target = get(head.values.data, start + 5 + k), ONE if k == true_class else ZERO
        delta[5 + k] = options.class_scale * (target - probability)
        stats[CLASS] += target * probability
        stats[ALL_CLASSES] += probability
    record_match(stats, box, gt, confidence)


@launches.register
def _yolov1_loss(op: YoloV1Loss, *tensors: Tensor) -> list[Launch]:
    x, boxes, anchors, noise, seen, delta, stats = tensors
    loss = LossArgs(Head.of(x, anchors, op.encoding), boxes, delta, stats)
    return [
        *zero_fill(delta, stats),
        Each(yolov1_loss_grad, YoloV1Args(loss, op.options, noise, seen.data), *launch_size(loss)),
    ]


@compiled
def encode_cell(a: CellTargetArgs, cell: int) -> None:
    image, row, column = pixel_at(a.targets, cell)
    target, side, classes = (
        a.targets.data + index_of(a.targets, image, row, column, 0),
        a.targets.width,
        a.class_mask.channels,
    )
    own = _gt_in_cell(a.boxes, side, image, row, column)
    true_class = int(label_at(a.boxes, image, own)[0]) if own >= 0 else classes - 1 if a.background else -1
    for k in range(classes):
        target[k] = ONE if k == true_class else ZERO
    if own >= 0:
        gt = gt_box_at(a.boxes, image, own)
        target[classes], target[classes + 1] = gt.y * f32(side) - f32(row), gt.x * f32(side) - f32(column)
        target[classes + 2], target[classes + 3] = gt.height, gt.width


@compiled
def mask_class(a: CellTargetArgs, index: int) -> None:
    """The class mask: a cell next to an object is not penalised for predicting that object's class."""
    cell, side = index // a.class_mask.channels, a.class_mask.width
    k = index - cell * a.class_mask.channels
    image, row, column = pixel_at(a.class_mask, cell)
    nearby = ZERO
    for other_row in range(max(row - 1, 0), min(row + 2, side)):
        for other_column in range(max(column - 1, 0), min(column + 2, side)):
            nearby += a.targets.data[index_of(a.targets, image, other_row, other_column, k)]
    own = a.targets.data[index_of(a.targets, image, row, column, k)]
    ignored = nearby > ZERO and own == ZERO and k < a.class_mask.channels - 1
    a.class_mask.data[index_of(a.class_mask, image, row, column, k)] = ZERO if ignored else ONE


@launches.register
def _cell_targets(op: CellTargets, boxes: Tensor, targets: Tensor, class_mask: Tensor) -> list[Launch]:
    a = CellTargetArgs(boxes, op.background, targets, class_mask)
    return [
        *zero_fill(targets),
        Each(encode_cell, a, targets.shape.pixels, 64),
        Each(mask_class, a, class_mask.shape.size, 9),
    ]
