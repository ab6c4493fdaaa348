"""The ops of task-aligned label assignment (TOOD: Feng and others, 2021) and its loss, for [yolo] heads.

Predictions are numbered within an image, head after head. A head's first has the number `first`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from darknet_cli.graph.boxes import BoxEncoding
from darknet_cli.graph.op import Op
from darknet_cli.graph.values import Shape, Value

PREDICTION, OVERLAP, ALIGNMENT, CANDIDATE_FIELDS = range(4)
"""A candidate for a ground-truth box: the prediction's number, their IoU, and the alignment metric or 0."""
GT_ROW, TARGET, ASSIGNMENT_FIELDS = range(3)
"""A prediction's assignment: the row of its ground-truth box or −1, and the objectness that it should learn."""
POSITIVES, POSITIVE_IOU, CLASS_LOSS, BOX_LOSS, LOSS_FIELDS = range(5)
"""A prediction's statistics, for the log."""


def window_of(encoding: BoxEncoding) -> int:
    """The most cells, along each axis, that can place a centre at one point. `scale_x_y` widens their reach."""
    return max(1, math.ceil(encoding.scale_x_y))


@dataclass(frozen=True)
class AlignmentMetric(Op):
    """(x, boxes, anchors, class of each label) → for each ground-truth box, the candidates of this head."""

    encoding: BoxEncoding
    first: int
    precise_inputs = (0,)
    precise_outputs = (0,)

    def shapes(self, x: Value, boxes: Value, *others: Value) -> list[Shape]:
        candidates = window_of(self.encoding) ** 2 * (x.shape.channels // self.encoding.fields)
        return [boxes.shape._replace(channels=candidates * CANDIDATE_FIELDS)]


@dataclass(frozen=True)
class TaskAlignedAssign(Op):
    """(the candidates of all heads, boxes) → each prediction's assignment, and each image's sum of targets."""

    predictions: int
    top_k: int
    precise_inputs = (0,)
    precise_outputs = (0, 1)

    def shapes(self, candidates: Value, boxes: Value) -> list[Shape]:
        batch = boxes.shape.batch
        return [Shape(batch, 1, self.predictions, ASSIGNMENT_FIELDS), Shape(batch, 1, 1, 1)]


class LossWeights(NamedTuple):
    box: float
    objectness: float
    classes: float


@dataclass(frozen=True)
class TaskAlignedLoss(Op):
    """(x, boxes, anchors, class of each label, assignments, the batch's sum of targets) → δ, statistics."""

    encoding: BoxEncoding
    first: int
    weights: LossWeights
    precise_inputs = (0, 4, 5)
    precise_outputs = (0, 1)

    def shapes(self, x: Value, *others: Value) -> list[Shape]:
        batch, height, width, channels = x.shape
        return [x.shape, Shape(batch, height, width * (channels // self.encoding.fields), LOSS_FIELDS)]
