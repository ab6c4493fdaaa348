"""The ops of heads and losses. They output δ directly, and have no backward rules."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from darknet_cli.graph.boxes import BoxEncoding
from darknet_cli.graph.op import Op
from darknet_cli.graph.values import Shape, Value

COPY, LOGISTIC, SOFTMAX = range(3)
"""The activations that `SegmentActivation` can apply to a segment of channels."""

MASKED = -1234.0
"""Darknet's ignore value: an element with this target gets no δ."""

NO_BOX = 999999
"""Darknet's coordinate for a label that has a class but no box. Any x from this one up means the same."""

MSE, IOU, GIOU, DIOU, CIOU = range(5)
"""The box regression losses: squared error, IoU, generalised IoU, distance IoU and complete IoU."""

COUNT, SUM_IOU, SUM_GIOU, OVER_50, OVER_75, OBJECT, ANY_OBJECT, CLASS_COUNT, CLASS, ALL_CLASSES, STAT_FIELDS = range(11)
"""The columns of a detection loss's per-prediction statistics, for the log."""

LossKind = Literal["squared", "smooth", "absolute", "wasserstein", "cross_entropy", "binary_cross_entropy"]


@dataclass(frozen=True)
class SegmentActivation(Op):
    """Softmax, logistic or identity on each segment of a pixel's channels. (x, segments) → x activated.

    `segments` is int32 (1, 1, n, 3): start, length and kind, covering all channels.
    """

    temperature: float = 1.0
    precise_inputs = (0,)
    precise_outputs = (0,)

    def shapes(self, x: Value, segments: Value) -> list[Shape]:
        return [x.shape]


@dataclass(frozen=True)
class ElementwiseLoss(Op):
    """(output, targets) → δ and the cost of each element."""

    kind: LossKind
    masks: bool = False  # Whether to ignore targets that are MASKED.
    zero_weight: float = 1.0  # For both results, where the target is 0.
    min_delta: float = 0.0  # A smaller δ becomes 0.
    smoothing: tuple[float, float] = (1.0, 0.0)  # Label smoothing: a gain and a shift for the targets.
    precise_inputs = (0, 1)
    precise_outputs = (1,)

    def shapes(self, output: Value, targets: Value) -> list[Shape]:
        assert output.shape == targets.shape
        return [output.shape, output.shape]


class YoloOptions(NamedTuple):
    """Named as in a cfg."""

    iou_loss: int
    iou_thresh_kind: int
    iou_thresh: float
    ignore_thresh: float
    truth_thresh: float
    iou_normalizer: float
    obj_normalizer: float
    cls_normalizer: float
    uc_normalizer: float
    max_delta: float
    label_smooth_eps: float
    objectness_smooth: bool
    focal_loss: bool


class RegionOptions(NamedTuple):
    object_scale: float
    noobject_scale: float
    class_scale: float
    coord_scale: float
    rescore: bool
    thresh: float
    bias_match: bool
    classfix: int
    focal_loss: bool


class YoloV1Options(NamedTuple):
    object_scale: float
    noobject_scale: float
    class_scale: float
    coord_scale: float
    rescore: bool
    forced: bool
    random_until: float  # The number of images for which the responsible box is drawn at random.


@dataclass(frozen=True)
class BoxLoss(Op):
    """(predictions, boxes, anchors, …) → δ, statistics for each prediction, and what the subclass adds."""

    encoding: BoxEncoding
    precise_inputs = (0, 3)  # The fourth is noise, or else a constant.
    precise_outputs = (0, 1, 2)

    def shapes(self, x: Value, *others: Value) -> list[Shape]:
        batch, height, width, channels = x.shape
        return [x.shape, Shape(batch, height, width * (channels // self.encoding.fields), STAT_FIELDS)]


@dataclass(frozen=True)
class YoloLoss(BoxLoss):
    """The loss of YOLOv3 and later.

    (x, boxes, anchors, all anchors, mask, class of each label, weight of each class) → δ, stats, assignments.
    A prediction's assignment is the row of the last ground-truth box that was matched to it, or −1.
    """

    options: YoloOptions

    def shapes(self, x: Value, *others: Value) -> list[Shape]:
        return [*super().shapes(x), x.shape._replace(channels=x.shape.channels // self.encoding.fields)]


@dataclass(frozen=True)
class RegionLoss(BoxLoss):
    """YOLOv2's loss. (activated, boxes, anchors, class of each label, tree, seen) → δ, stats, workspace."""

    options: RegionOptions

    def shapes(self, x: Value, *others: Value) -> list[Shape]:
        return [*super().shapes(x), Shape(1, 1, 1, 2 * x.shape.batch)]


@dataclass(frozen=True)
class YoloV1Loss(BoxLoss):
    """YOLOv1's loss. (activated, boxes, anchors, noise for each cell, seen) → δ, stats."""

    options: YoloV1Options


@dataclass(frozen=True)
class CellTargets(Op):
    """The target encoding of early YOLO (March 2015). (boxes) → each cell's classes and y, x, h, w; a class mask.

    The mask is 0 for a class that is ignored in a cell, because a neighbouring cell holds an object of it.
    """

    side: int
    classes: int
    background: bool  # Whether the last class stands for an empty cell.
    precise_outputs = (0, 1)

    def shapes(self, boxes: Value) -> list[Shape]:
        return [Shape(boxes.shape.batch, self.side, self.side, self.classes + extra) for extra in (4, 0)]


@dataclass(frozen=True)
class InstanceLoss(Op):
    """(activated, class of each instance, masks) → δ, and each instance's mean embedding followed by its area."""

    classes: int
    precise_inputs = (0,)
    precise_outputs = (0, 1)

    def shapes(self, x: Value, classes: Value, masks: Value) -> list[Shape]:
        return [x.shape, Shape(x.shape.batch, 1, masks.shape.channels, x.shape.channels - self.classes + 1)]


class ContrastiveOptions(NamedTuple):
    temperature: float
    cls_normalizer: float
    max_delta: float
    max_negatives: int
    sequences: int  # Also the number of images in one time step.


@dataclass(frozen=True)
class ContrastiveLoss(Op):
    """(embeddings, `YoloLoss`'s assignments, boxes) → δ; each sample's (counted, correct) flags; workspace."""

    options: ContrastiveOptions
    precise_inputs = (0, 1)
    precise_outputs = (0, 1, 2, 3)

    def shapes(self, x: Value, assignments: Value, boxes: Value) -> list[Shape]:
        batch, count = x.shape.batch, assignments.shape.size // x.shape.batch
        return [
            x.shape,
            Shape(batch, 1, count, 2),
            Shape(1, 1, 1, batch + batch * count),
            Shape(1, 1, 1, batch * count),
        ]
