"""The YOLOv2 loss of [region] (Redmon and Farhadi, 2017), as δ.

Flat classes are a tree of one group, so YOLOv2 and YOLO9000's hierarchical softmax take the same path.
"""

from typing import NamedTuple

from darknet_cli.graph.boxes import GROUP_SIZE, GROUP_START, NODE_FIELDS, PARENT
from darknet_cli.graph.losses import ANY_OBJECT, CLASS, CLASS_COUNT, NO_BOX, RegionLoss, RegionOptions
from darknet_cli.kernels.detection.decode import path_probability
from darknet_cli.kernels.detection.iou import HALF, ONE, ZERO, Box, centred, iou
from darknet_cli.kernels.detection.predictions import (
    AnchorCell,
    Head,
    anchor_cell_of,
    as_int32,
    decode,
    prediction_offset,
    raw_box_at,
)
from darknet_cli.kernels.lang.lanes import Scalar, f32, get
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
    label_at,
    launch_size,
    raw_box_error,
    record_match,
    stats_at,
    zero_fill,
)

WARM_UP_IMAGES, WARM_UP_WEIGHT = f32(12800), f32(0.01)
"""Anchor warm-up: for the first images, every box is also regressed towards its anchor, centred in its cell."""


class RegionArgs(NamedTuple):
    loss: LossArgs
    options: RegionOptions
    labels: Pointer
    tree: Pointer
    seen: Pointer
    boxless: Pointer  # For each image, the class of its label without a box (or −1), and the prediction that gets it.


@compiled
def assign_boxless_label(a: RegionArgs, image: int) -> None:
    """YOLO9000's joint training: a label without a box is assigned to the prediction that scores its class best."""
    head, boxes = a.loss.head, a.loss.boxes
    true_class, row = -1, 0
    while true_class < 0 and has_gt(boxes, image, row):
        label = label_at(boxes, image, row)
        if label[1] >= f32(NO_BOX) and label[0] >= ZERO and label[0] < f32(head.encoding.classes):
            true_class = int(label[0])
        row += 1
    count = head.values.height * head.values.width * head.per_pixel
    best, best_score = image * count, ZERO
    for flat_index in range(image * count, (image + 1) * count if true_class >= 0 else 0):
        start = prediction_offset(head.values, head.encoding, anchor_cell_of(head, flat_index))
        score = get(head.values.data, start + 4) * path_probability(head.values.data, start + 5, a.tree, true_class)
        if score > best_score:
            best, best_score = flat_index, score
    a.boxless[2 * image], a.boxless[2 * image + 1] = true_class, best


@compiled
def _class_grad(a: RegionArgs, cell: AnchorCell, true_class: int, scale: Scalar) -> None:
    """Hierarchical softmax: only the sibling groups on the path from the class to its root get δ."""
    head, stats = a.loss.head, stats_at(a.loss, cell)
    first, deltas = prediction_offset(head.values, head.encoding, cell) + 5, delta_at(a.loss, cell) + 5
    probability = path_probability(head.values.data, first, a.tree, true_class)
    if a.options.focal_loss:
        scale *= focal_weight(probability)
    node = true_class
    while node >= 0:
        group = a.tree[node * NODE_FIELDS + GROUP_START]
        for k in range(group, group + a.tree[node * NODE_FIELDS + GROUP_SIZE]):
            deltas[k] = scale * ((ONE if k == node else ZERO) - get(head.values.data, first + k))
        node = a.tree[node * NODE_FIELDS + PARENT]
    stats[CLASS] += probability
    stats[CLASS_COUNT] += ONE


@compiled
def _box_grad(delta: Pointer, raw: Box, error: Box, scale: Scalar) -> None:
    delta[0], delta[1] = scale * error.x * raw.x * (ONE - raw.x), scale * error.y * raw.y * (ONE - raw.y)
    delta[2], delta[3] = scale * error.width, scale * error.height


@compiled
def _best_anchor(a: RegionArgs, cell: AnchorCell, gt: Box) -> int:
    """Label assignment by size alone: the anchors' with `bias_match`, else that of the cell's predictions."""
    head = a.loss.head
    best, best_iou = 0, ZERO
    for anchor in range(head.per_pixel):
        other = AnchorCell(cell.image, cell.row, cell.column, anchor)
        raw = (
            centred(ZERO, ZERO)
            if a.options.bias_match
            else raw_box_at(head, prediction_offset(head.values, head.encoding, other))
        )
        box = decode(head, other, raw)
        overlap = iou(centred(box.width, box.height), centred(gt.width, gt.height))
        if overlap > best_iou:
            best, best_iou = anchor, overlap
    return best


@compiled
def _grad_from_boxes(a: RegionArgs, cell: AnchorCell, start: int, objectness: Scalar) -> Scalar:
    """Write δ of the box and classes. Returns δ of the objectness, before the logistic's derivative."""
    loss, head, options = a.loss, a.loss.head, a.options
    raw, delta = raw_box_at(head, start), delta_at(loss, cell)
    box = decode(head, cell, raw)
    overlap, row = best_gt_iou(loss, a.labels, cell.image, box)
    grad = options.noobject_scale * ((overlap if options.classfix == -1 else ZERO) - objectness)
    if options.classfix != -1 and overlap > options.thresh:
        grad = ZERO
        if options.classfix > 0 and row >= 0:
            scale = options.class_scale * (objectness if options.classfix == 2 else ONE)
            _class_grad(a, cell, class_of(loss, a.labels, cell.image, row), scale)
    if a.seen[0] < WARM_UP_IMAGES:
        _box_grad(delta, raw, Box(HALF - raw.x, HALF - raw.y, -raw.width, -raw.height), WARM_UP_WEIGHT)
    row = 0
    while has_gt(loss.boxes, cell.image, row):
        gt = gt_box_at(loss.boxes, cell.image, row)
        true_class = class_of(loss, a.labels, cell.image, row) if is_in_cell(head, cell, gt) else -1
        if true_class >= 0 and _best_anchor(a, cell, gt) == cell.anchor:
            _box_grad(delta, raw, raw_box_error(head, cell, raw, gt), options.coord_scale)
            _class_grad(a, cell, true_class, options.class_scale)
            grad = options.object_scale * ((iou(box, gt) if options.rescore else ONE) - objectness)
            record_match(stats_at(loss, cell), box, gt, objectness)
        row += 1
    return grad


@compiled
def region_loss_grad(a: RegionArgs, index: int) -> None:
    head = a.loss.head
    cell = anchor_cell_of(head, index)
    start = prediction_offset(head.values, head.encoding, cell)
    objectness, true_class = get(head.values.data, start + 4), int(a.boxless[2 * cell.image])
    if true_class < 0:
        grad = _grad_from_boxes(a, cell, start, objectness)
    elif index == a.boxless[2 * cell.image + 1]:
        _class_grad(a, cell, true_class, a.options.class_scale)
        grad = ZERO
    else:
        grad = -a.options.noobject_scale * objectness
    delta_at(a.loss, cell)[4] = grad * objectness * (ONE - objectness)
    stats_at(a.loss, cell)[ANY_OBJECT] = objectness


@launches.register
def _region_loss(op: RegionLoss, *tensors: Tensor) -> list[Launch]:
    x, boxes, anchors, labels, tree, seen, delta, stats, boxless = tensors
    loss = LossArgs(Head.of(x, anchors, op.encoding), boxes, delta, stats)
    a = RegionArgs(loss, op.options, labels.data, tree.data, seen.data, as_int32(boxless))
    assign = Each(assign_boxless_label, a, x.batch, x.height * x.width)
    return [*zero_fill(delta, stats), assign, Each(region_loss_grad, a, *launch_size(loss))]
