"""`assigner=task_aligned`: one label assignment and loss across a network's [yolo] heads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from darknet_cli.graph.task_aligned import AlignmentMetric, LossWeights, TaskAlignedAssign, TaskAlignedLoss
from darknet_cli.layers.heads.base import SCALAR, channel_sums, ground_truth_boxes
from darknet_cli.layers.loss import Loss, LossStats
from darknet_cli.layers.scope import Scope

if TYPE_CHECKING:
    from darknet_cli.layers.heads.yolo import Yolo


TOP_K = 6
WEIGHTS = LossWeights(box=15.0, objectness=1.0, classes=1.0)
OBJECTNESS_PRIOR = -5.0  # A logit. Starting from "nothing here" spares the first steps the background (Lin, 2017).


def add_task_aligned_loss(scope: Scope, heads: Sequence[Yolo]) -> None:
    """Called by the last of the heads, when the inputs of all are lowered."""
    graph, boxes = scope.graph, ground_truth_boxes(scope)
    inputs = [
        (values, boxes, anchors, graph.constant(head.label_table(), "int32"))
        for head in heads
        for values, anchors, _, _ in [head.predictions(scope)]
    ]
    counts = (x.shape.height * x.shape.width * len(head.mask) for head, (x, *_) in zip(heads, inputs, strict=True))
    *firsts, predictions = accumulate(counts, initial=0)
    each_head = list(zip(heads, firsts, inputs, strict=True))
    candidates = [graph.apply(AlignmentMetric(head.encoding, first), *own) for head, first, own in each_head]
    assignments, totals = graph.apply_all(TaskAlignedAssign(predictions, TOP_K), graph.concatenate(candidates), boxes)
    total = graph.sum_to(totals, SCALAR)
    for head, first, own in each_head:
        delta, stats = graph.apply_all(TaskAlignedLoss(head.encoding, first, WEIGHTS), *own, assignments, total)
        graph.emit_delta(own[0], delta)
        read = partial(_loss_stats, head.index, boxes.shape.batch, len(heads))
        scope.losses.append(Loss(head.index, channel_sums(graph, stats), read))


def _loss_stats(layer: int, images: int, heads: int, sums: NDArray[np.float32]) -> LossStats:
    """The line has Darknet's form, which scripts parse. The printed loss, a mean over heads, becomes their sum."""
    positives, total_iou, classes, boxes = sums.tolist()
    count, (box_weight, objectness_weight, class_weight) = max(positives, 1), WEIGHTS
    line = (
        f"v3 (iou loss, Normalizer: (iou: {box_weight:.2f}, obj: {objectness_weight:.2f}, cls: {class_weight:.2f}) "
        f"Region {layer} Avg (IOU: {total_iou / count:f}), count: {count:.0f}, class_loss = {classes / images:f}, "
        f"iou_loss = {boxes / images:f}, total_loss = {(classes + boxes) / images:f} "
    )
    return LossStats(heads * (classes + boxes), line, to_stderr=True)
