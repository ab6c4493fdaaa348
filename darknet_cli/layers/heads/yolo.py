"""[yolo], the head of YOLOv3 (Redmon and Farhadi, 2018) and later, and [Gaussian_yolo] (Choi and others, 2019)."""

from abc import abstractmethod
from math import inf
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from darknet_cli.graph.boxes import EXPONENT, SQUARE, BoxEncoding, DecodeOptions, Predictions
from darknet_cli.graph.losses import CIOU, COPY, DIOU, GIOU, IOU, LOGISTIC, MSE, YoloLoss, YoloOptions
from darknet_cli.graph.values import Value
from darknet_cli.layers.base import LayerRef, layer, option
from darknet_cli.layers.heads.base import (
    AnchoredHead,
    DetectionStats,
    Segment,
    activate_segments,
    ground_truth_boxes,
    scale_channels,
)
from darknet_cli.layers.heads.task_aligned import OBJECTNESS_PRIOR, add_task_aligned_loss
from darknet_cli.layers.loss import LossStats
from darknet_cli.layers.scope import Scope

IOU_KINDS = {"mse": MSE, "iou": IOU, "giou": GIOU, "diou": DIOU, "ciou": CIOU}
GREEDY_EXPONENT = 0.6


class YoloHead(AnchoredHead):
    """Predicts for the subset of the network's anchors that `mask` names. Anchors are in input pixels."""

    listed_mask: tuple[int, ...] = option("mask", default=(), minimum=0)
    scale_x_y: float = option(default=1.0)
    nms_kind: Literal["default", "greedynms", "diounms", "cornersnms"] = option(default="default")
    beta_nms: float = option(default=0.6, minimum=0.001)

    iou_loss: Literal["mse", "iou", "giou", "diou", "ciou"] = option(default="mse")
    iou_thresh_kind: Literal["iou", "giou", "diou", "ciou"] = option(default="iou")
    iou_thresh: float = option(default=1.0)
    ignore_thresh: float = option(default=0.5)
    truth_thresh: float = option(default=1.0)
    iou_normalizer: float = option(default=0.75)
    obj_normalizer: float = option(default=1.0)
    cls_normalizer: float = option(default=1.0)
    uc_normalizer: float = option(default=1.0)  # [yolo] has no uncertainties, but published files give it the key.
    delta_normalizer: float = option(default=1.0)
    max_delta: float = option(default=inf, minimum=0)
    label_smooth_eps: float = option(default=0.0, minimum=0, maximum=1)
    objectness_smooth: bool = option(default=False)
    counters_per_class: tuple[int, ...] = option(default=())

    @property
    @abstractmethod
    def encoding(self) -> BoxEncoding: ...

    @property
    @abstractmethod
    def segments(self) -> list[Segment]:
        """How one prediction is activated."""

    def check(self) -> None:
        self.mask = list(self.listed_mask or range(self.num))
        if self.num <= max(self.mask) < len(self.listed_anchors) // 2:
            self.warn(f"num={self.num} ends before anchor {max(self.mask)} of mask=, so all of anchors= count", "num")
            self.num = len(self.listed_anchors) // 2
        super().check()
        if max(self.mask) >= self.num:
            raise self.error(f"mask= names anchor {max(self.mask)}, but num={self.num} ends at {self.num - 1}", "mask")

    def check_trainable(self) -> None:
        super().check_trainable()
        if len(self.counters_per_class) not in (0, self.classes):
            message = f"counters_per_class= has {len(self.counters_per_class)} numbers for classes={self.classes}"
            raise self.error(message, "counters_per_class")

    @property
    def distance_exponent(self) -> float:
        return {"greedynms": GREEDY_EXPONENT, "diounms": self.beta_nms}.get(self.nms_kind, 0.0)

    @property
    def values_per_class(self) -> int:
        return len(self.mask)

    def summary(self) -> str:
        return f"{self.classes} classes, {len(self.mask)} anchors"

    def lower(self, scope: Scope, x: Value) -> Value:
        graph, encoding, anchors = scope.graph, self.encoding, len(self.mask)
        self.check_channels(scope, x, encoding, anchors)
        if scope.training:
            self._add_loss(scope, x)
        output = activate_segments(graph, x, self.segments * anchors)
        if self.scale_x_y != 1:
            is_centre = np.tile(np.isin(np.arange(encoding.fields), (0, encoding.step)), anchors)
            output = scale_channels(
                graph, output, 1 + is_centre * (self.scale_x_y - 1), is_centre * (1 - self.scale_x_y) / 2
            )
            graph.straight_through(output, x)
        return output

    def predictions(self, scope: Scope) -> Predictions:
        return Predictions(scope.input_of(self.index), self._masked_anchors(scope), None, DecodeOptions(self.encoding))

    def _normalized_anchors(self, scope: Scope) -> NDArray[np.float64]:
        return np.asarray(self.anchors / (scope.input_shape.width, scope.input_shape.height), np.float64)

    def _masked_anchors(self, scope: Scope) -> Value:
        return scope.graph.constant(
            self._normalized_anchors(scope)[self.mask] * (4 if self.encoding.size == SQUARE else 1)
        )

    def _add_loss(self, scope: Scope, x: Value) -> None:
        graph = scope.graph
        options = YoloOptions._make(getattr(self, name) for name in YoloOptions._fields)._replace(
            iou_loss=IOU_KINDS[self.iou_loss], iou_thresh_kind=IOU_KINDS[self.iou_thresh_kind]
        )
        if self.counters_per_class:
            counts = np.maximum(self.counters_per_class, 1)
            weights = np.minimum(counts.max() / counts, self.max_delta)
        else:
            # As in Darknet, cls_normalizer acts only with counters_per_class.
            weights, options = np.ones(self.classes), options._replace(cls_normalizer=1.0)
        delta, stats, _ = graph.apply_all(
            YoloLoss(self.encoding, options),
            x,
            ground_truth_boxes(scope),
            self._masked_anchors(scope),
            graph.constant(self._normalized_anchors(scope)),
            graph.constant(self.mask, "int32"),
            graph.constant(self.label_table(), "int32"),
            graph.constant(weights),
        )
        graph.emit_delta(x, graph.scale(delta, self.delta_normalizer))
        self.report(scope, self.encoding, delta, stats)


@layer("yolo")
class Yolo(YoloHead):
    type_number = 28

    assigner: Literal["anchors", "task_aligned"] = option(default="anchors")
    new_coords: bool = option(default=False)
    show_details: bool = option(default=True)
    embedding_layer: LayerRef | None = option(default=None)
    # With it, these tune the tracker.
    sim_thresh: float = option(default=0.8)
    track_ciou_norm: float = option(default=0.01)
    track_history_size: int = option(default=5)
    dets_for_show: int = option(default=1)

    # Here a track has its id from the first frame that shows it. Darknet never reads `beta1`.
    ignored: ClassVar[tuple[str, ...]] = ("dets_for_track", "beta1")

    @property
    def encoding(self) -> BoxEncoding:
        logistic = not self.new_coords  # Otherwise the convolution before has applied it, to every channel.
        return BoxEncoding(self.classes, EXPONENT if logistic else SQUARE, logistic, logistic, self.scale_x_y)

    @property
    def segments(self) -> list[Segment]:
        return (
            [(5 + self.classes, COPY)] if self.new_coords else [(2, LOGISTIC), (2, COPY), (1 + self.classes, LOGISTIC)]
        )

    def initial_bias(self) -> NDArray[np.float32] | None:
        if self.assigner == "anchors":
            return None
        bias = np.zeros((len(self.mask), self.encoding.fields), np.float32)
        bias[:, 4], bias[:, 5:] = OBJECTNESS_PRIOR, -np.log(max(self.classes - 1, 1))
        return bias.ravel()

    def _add_loss(self, scope: Scope, x: Value) -> None:
        heads = [head for head in scope.layers if isinstance(head, Yolo) and head.assigner == "task_aligned"]
        if self not in heads:
            super()._add_loss(scope, x)
        elif self is heads[-1]:
            add_task_aligned_loss(scope, heads)

    def loss_stats(self, stats: DetectionStats) -> LossStats:
        total, classes = float(stats.squares.sum()), self.obj_normalizer * float(stats.squares[4:].sum())
        cost, details = total, ""
        if self.show_details:
            details = f"class_loss = {classes / stats.images:f}, iou_loss = {(total - classes) / stats.images:f}, "
            if self.iou_loss != "mse":
                total_iou = stats.giou if self.iou_loss == "giou" else stats.iou
                cost = self.iou_normalizer * stats.mean(stats.matches - total_iou) + classes
        line = (
            f"v3 ({self.iou_loss if self.iou_loss in ('mse', 'giou') else 'iou'} loss, Normalizer: "
            f"(iou: {self.iou_normalizer:.2f}, obj: {self.obj_normalizer:.2f}, cls: {self.cls_normalizer:.2f}) "
            f"Region {self.index} Avg (IOU: {stats.mean(stats.iou):f}), count: {max(stats.matches, 1):.0f}, "
            f"{details}total_loss = {total / stats.images:f} "
        )
        return LossStats(cost, line, to_stderr=True)


@layer("Gaussian_yolo")
class GaussianYolo(YoloHead):
    """Gaussian YOLOv3: each of x, y, width and height is followed by its uncertainty."""

    type_number = 29

    yolo_point: Literal["center", "left_top", "right_bottom"] = option(default="center")

    @property
    def encoding(self) -> BoxEncoding:
        corner = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}[self.yolo_point]
        return BoxEncoding(self.classes, scale_x_y=self.scale_x_y, step=2, corner=corner)

    @property
    def segments(self) -> list[Segment]:
        return [(4, LOGISTIC), (1, COPY), (1, LOGISTIC), (1, COPY), (2 + self.classes, LOGISTIC)]

    def loss_stats(self, stats: DetectionStats) -> LossStats:
        squares = stats.squares / stats.images
        line = (
            f"Region {self.index} {stats.averages}, .5R: {stats.mean(stats.over_50):f}, "
            f".75R: {stats.mean(stats.over_75):f},  count: {stats.matches:.0f}, class_loss = {squares[8:].sum():.2f}, "
            f"iou_loss = {squares[0:8:2].sum():.2f}, uc_loss = {squares[1:8:2].sum():.2f}, "
            f"total_loss = {squares.sum():.2f} "
        )
        return LossStats(float(stats.squares.sum()), line, to_stderr=True)
