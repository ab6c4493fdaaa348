"""[contrastive]: a supervised contrastive loss on embeddings, for re-identification."""

from math import inf
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from darknet_cli.graph.losses import ContrastiveLoss, ContrastiveOptions, YoloLoss
from darknet_cli.graph.values import Value
from darknet_cli.layers.base import Layer, LayerRef, dimensions, layer, option
from darknet_cli.layers.heads.base import channel_sums, ground_truth_boxes, outputs_of
from darknet_cli.layers.heads.yolo import Yolo
from darknet_cli.layers.loss import Loss, LossStats
from darknet_cli.layers.scope import Scope


@layer("contrastive")
class Contrastive(Layer):
    """Trains embeddings, one for each prediction of a [yolo] layer, to tell objects of one class apart."""

    yolo_layer: LayerRef = option()
    temperature: float = option(default=1.0, minimum=1e-6)
    cls_normalizer: float = option(default=1.0)
    max_delta: float = option(default=inf, minimum=0)
    contrastive_neg_max: int = option(default=3, minimum=1)

    ignored: ClassVar[tuple[str, ...]] = ("classes",)  # They are the [yolo] layer's.

    def lower(self, scope: Scope, x: Value) -> Value:
        yolo, grid = scope.layers[self.yolo_layer], scope.output_of(self.yolo_layer).shape
        if not isinstance(yolo, Yolo):
            raise self.error(
                f"yolo_layer= must name a [yolo] layer, but layer {yolo.index} is [{yolo.kind}]", "yolo_layer"
            )
        if x.shape[:3] != grid[:3] or x.shape.channels % len(yolo.mask):
            raise self.error(
                f"[contrastive] needs {grid.width} x {grid.height} pixels with an embedding for each of "
                f"{len(yolo.mask)} anchors, but its input is {dimensions(x.shape)}"
            )
        if scope.training:
            graph, sequences = scope.graph, x.shape.batch // scope.time_steps
            options = ContrastiveOptions(
                self.temperature, self.cls_normalizer, self.max_delta, self.contrastive_neg_max, sequences
            )
            assignments = outputs_of(scope, yolo.index, YoloLoss)[2]
            delta, accuracy_flags, *_ = graph.apply_all(
                ContrastiveLoss(options), x, assignments, ground_truth_boxes(scope)
            )
            graph.emit_delta(x, delta)
            totals = graph.concatenate(
                [channel_sums(graph, accuracy_flags), channel_sums(graph, graph.multiply(delta, delta))]
            )
            scope.losses.append(Loss(self.index, totals, _read))
        return x


def _read(totals: NDArray[np.float32]) -> LossStats:
    counted, correct, cost = int(totals[0]), int(totals[1]), float(totals[2:].sum())
    accuracy = 100 * correct // counted if counted else -1
    counts = f"all = {counted}, good = {correct}, same = {counted}, diff = {counted}"
    return LossStats(cost, f" Contrast accuracy = {accuracy:f} %, {counts} \n contrastive loss = {cost:f} \n")
