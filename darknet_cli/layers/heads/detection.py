"""[detection]: the head of YOLOv1 (Redmon and others, 2016), and its early form of March 2015.

Both read a flat vector. Gathering it into a grid of predictions, laid out as in the later heads, lets them share those
heads' decoding.
"""

from math import isqrt
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from darknet_cli.graph.activation import ACTIVATIONS, Activation
from darknet_cli.graph.boxes import PLAIN, SQUARE, BoxEncoding, DecodeOptions, Predictions
from darknet_cli.graph.losses import COPY, SOFTMAX, CellTargets, SegmentActivation, YoloV1Loss, YoloV1Options
from darknet_cli.graph.values import CHANNELS, Value
from darknet_cli.layers.base import layer, option
from darknet_cli.layers.heads.base import (
    MAX_ANCHORS,
    MAX_CLASSES,
    DetectionHead,
    DetectionStats,
    activate_segments,
    check_size,
    flatten_cells,
    ground_truth_boxes,
    images_seen,
    outputs_of,
)
from darknet_cli.layers.loss import LossStats
from darknet_cli.layers.scope import Scope
from darknet_cli.layers.tensor_ops import planar_indices

RANDOM_IMAGES = 64000.0


@layer("detection")
class Detection(DetectionHead):
    type_number = 6

    classes = 0  # Set on lowering, as the 2015 form may count the background among those that it lists.
    listed_classes: int = option("classes", default=1, minimum=1, maximum=MAX_CLASSES)
    coords: int = option(default=1)
    num: int = option(default=1, minimum=1, maximum=MAX_ANCHORS)
    side: int = option(default=7, minimum=1)
    softmax: bool = option(default=False)
    sqrt: bool = option(default=False)
    rescore: bool = option(default=False)
    forced: bool = option(default=False)
    object_scale: float = option(default=1.0)
    noobject_scale: float = option(default=1.0)
    class_scale: float = option(default=1.0)
    coord_scale: float = option(default=1.0)

    ignored: ClassVar[tuple[str, ...]] = ("reorg",)
    # Keys of the versions between the 2015 form and YOLOv1, whose outputs have other layouts.
    refused: ClassVar[tuple[str, ...]] = ("background", "nuisance", "joint", "objectness")

    def check(self) -> None:
        if self.coords != 4:
            raise self.error("[detection] needs coords=4", "coords")
        if self.forced and self.num < 2:
            raise self.error("forced=1 chooses between two boxes, so it needs num=2 or more", "forced")

    @property
    def size_range(self) -> float:
        return 0.0  # Here `random` picks the responsible box at random, and does not mean multi-scale training.

    @property
    def values_per_class(self) -> int:
        return self.side**2

    def lower(self, scope: Scope, x: Value) -> Value:
        inputs = x.shape.size // x.shape.batch
        needed = self.side**2 * (self.listed_classes + 5 * self.num)
        # The input's length alone can fit both forms. The 2015 form has no loss of its own, so a [cost] follows it.
        feeds_cost = any(after.kind == "cost" for after in scope.layers[self.index + 1 : self.index + 2])
        self.is_2015 = not self.given("side") and not self.given("num") and (inputs != needed or feeds_cost)
        if self.is_2015:
            return self._lower_2015(scope, x)
        self.classes = self.listed_classes
        check_size(
            self, scope, inputs, needed, f"side={self.side} squared x (classes={self.classes} + 5 x num={self.num})"
        )
        graph, table = scope.graph, self._grid_table()
        grid = graph.gather(x, planar_indices(x).ravel()[table])
        activated = activate_segments(
            graph, grid, [(5, COPY), (self.classes, SOFTMAX if self.softmax else COPY)] * self.num
        )
        if scope.training:
            self._add_loss(scope, grid, activated)
        return graph.gather(activated, np.unique(table, return_index=True)[1])

    def _grid_table(self) -> NDArray[np.intp]:
        """The input is three blocks: classes, confidences and boxes. Each prediction copies its cell's classes."""
        cells, num = self.side**2, self.num
        classes, confidences, boxes = np.split(
            np.arange(cells * (self.classes + 5 * num)), [cells * self.classes, cells * (self.classes + num)]
        )
        parts = (
            boxes.reshape(cells, num, 4),
            confidences.reshape(cells, num, 1),
            classes.reshape(cells, 1, -1).repeat(num, 1),
        )
        return np.concatenate(parts, axis=-1).reshape(self.side, self.side, -1)

    @property
    def _coding(self) -> BoxEncoding:
        size = SQUARE if self.sqrt and not self.is_2015 else PLAIN
        return BoxEncoding(self.classes, size, logistic_centre=False, logistic_scores=False)

    def _anchors(self, scope: Scope) -> Value:
        return scope.graph.constant(np.ones((self.num, 2)))

    def _add_loss(self, scope: Scope, grid: Value, activated: Value) -> None:
        graph = scope.graph
        scales = self.object_scale, self.noobject_scale, self.class_scale, self.coord_scale
        options = YoloV1Options(*scales, self.rescore, self.forced, RANDOM_IMAGES if self.random else 0.0)
        noise = graph.noise(grid.shape._replace(channels=1))
        inputs = activated, ground_truth_boxes(scope), self._anchors(scope), noise, images_seen(scope)
        delta, stats = graph.apply_all(YoloV1Loss(self._coding, options), *inputs)
        graph.emit_delta(grid, delta)
        self.report(scope, self._coding, delta, stats)

    def loss_stats(self, stats: DetectionStats) -> LossStats:
        line = (
            f"Detection Avg IOU: {stats.mean(stats.iou):f}, Pos Cat: {stats.mean(stats.true_class):f}, "
            f"All Cat: {stats.mean(stats.all_classes) / self.classes:f}, Pos Obj: {stats.mean(stats.objectness):f}, "
            f"Any Obj: {stats.any_objectness / stats.predictions:f}, count: {stats.matches:.0f}"
        )
        return LossStats(float(stats.squares.sum()), line)

    def predictions(self, scope: Scope) -> Predictions:
        values = self._grid_2015(scope) if self.is_2015 else outputs_of(scope, self.index, SegmentActivation)[0]
        return Predictions(values, self._anchors(scope), None, DecodeOptions(self._coding, bounded=False))

    # The early form (March 2015): each cell holds a scale (with `rescore`), the classes, and y, x, height, width.

    def _lower_2015(self, scope: Scope, x: Value) -> Value:
        graph, listed, scaled = scope.graph, self.listed_classes, self.rescore or not self.given("rescore")
        inputs, fields = x.shape.size // x.shape.batch, scaled + listed + 4
        side, self.classes = isqrt(inputs // fields), listed - (not scaled)
        if side * side * fields != inputs or self.classes == 0:
            raise self.error(
                f"[detection] without side= and num= reads a square grid of {fields} values a cell, with at least one "
                f"class beside the background; the layer before it gives {inputs}"
            )
        cells = graph.gather(x, planar_indices(x).reshape(side, side, fields))
        classes, box = graph.slice(cells, CHANNELS, scaled, listed), graph.slice(cells, CHANNELS, scaled + listed, 4)
        if not scaled:
            box = graph.activate(box, ACTIVATIONS["logistic"])
        masked = classes
        if scope.training:
            targets, class_mask = graph.apply_all(
                CellTargets(side, listed, background=not scaled), ground_truth_boxes(scope)
            )
            has_object = graph.activate(graph.slice(targets, CHANNELS, listed + 2, 1), Activation("above"))
            box, masked = graph.multiply(box, has_object), graph.multiply(classes, class_mask)
        if scaled:
            classes = graph.multiply(classes, graph.slice(cells, CHANNELS, 0, 1))
        else:
            classes = activate_segments(graph, classes, [(listed, SOFTMAX)])
            graph.straight_through(classes, masked)  # δ goes through the class mask, which zeroes ignored classes.
        return flatten_cells(graph, graph.concatenate([classes, box]))

    def _grid_2015(self, scope: Scope) -> Value:
        output, listed = scope.output_of(self.index), self.listed_classes
        side = isqrt(output.shape.channels // (listed + 4))
        cells = np.arange(output.shape.channels).reshape(side, side, -1)
        table = cells[..., [listed + 1, listed, listed + 3, listed + 2, 0, *range(self.classes)]]
        table[..., 4] = -1
        objectness = scope.graph.constant(np.arange(5 + self.classes) == 4)
        return scope.graph.add(scope.graph.gather(output, table), objectness)
