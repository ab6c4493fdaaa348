"""[region]: the head of YOLOv2 and YOLO9000 (Redmon and Farhadi, 2017)."""

from math import inf
from pathlib import Path
from typing import ClassVar

from darknet_cli.formats.tree import read_tree
from darknet_cli.graph.boxes import BoxEncoding, DecodeOptions, Predictions
from darknet_cli.graph.losses import COPY, LOGISTIC, SOFTMAX, RegionLoss, RegionOptions, SegmentActivation
from darknet_cli.graph.values import Value
from darknet_cli.layers.base import layer, option
from darknet_cli.layers.heads.base import (
    AnchoredHead,
    DetectionStats,
    activate_segments,
    flatten_cells,
    ground_truth_boxes,
    images_seen,
    outputs_of,
)
from darknet_cli.layers.heads.hierarchy import flat_tree, node_table, tree_segments
from darknet_cli.layers.loss import LossStats
from darknet_cli.layers.scope import Scope


@layer("region")
class Region(AnchoredHead):
    """Its anchors are in cells of its grid."""

    type_number = 27

    coords: int = option(default=4, minimum=4, maximum=4)
    softmax: bool = option(default=False)
    tree_file: Path | None = option("tree", default=None)
    bias_match: bool = option(default=False)
    rescore: bool = option(default=False)
    classfix: int = option(default=0, minimum=-1, maximum=2)
    thresh: float = option(default=0.5)
    object_scale: float = option(default=1.0)
    noobject_scale: float = option(default=1.0)
    class_scale: float = option(default=1.0)
    coord_scale: float = option(default=1.0)

    ignored: ClassVar[tuple[str, ...]] = ("absolute", "log", "sqrt", "mask_scale")
    refused: ClassVar[tuple[str, ...]] = ("background",)

    def check(self) -> None:
        super().check()
        self.encoding = BoxEncoding(self.classes, logistic_scores=False)
        self.tree = read_tree(self.tree_file) if self.tree_file else None
        if self.tree and len(self.tree.parents) != self.classes:
            raise self.error(f"{self.tree_file} has {len(self.tree.parents)} nodes, but classes={self.classes}", "tree")

    @property
    def values_per_class(self) -> int:
        return self.num

    def summary(self) -> str:
        return f"{self.classes} classes, {self.num} anchors"

    def lower(self, scope: Scope, x: Value) -> Value:
        self.check_channels(scope, x, self.encoding, self.num)
        class_segments = tree_segments(self.tree) if self.tree else [(self.classes, SOFTMAX if self.softmax else COPY)]
        activated = activate_segments(scope.graph, x, [(4, COPY), (1, LOGISTIC), *class_segments] * self.num)
        if scope.training:
            self._add_loss(scope, x, activated)
        return flatten_cells(scope.graph, activated)

    def predictions(self, scope: Scope) -> Predictions:
        (activated,) = outputs_of(scope, self.index, SegmentActivation)
        tree = self.tree and scope.graph.constant(node_table(self.tree), "int32")
        decoding = DecodeOptions(self.encoding, self.softmax or bool(self.tree), 0.5 if self.classfix == -1 else -inf)
        return Predictions(activated, self._anchors(scope, activated), tree, decoding)

    def _anchors(self, scope: Scope, x: Value) -> Value:
        return scope.graph.constant(self.anchors / (x.shape.width, x.shape.height))

    def _add_loss(self, scope: Scope, x: Value, activated: Value) -> None:
        graph = scope.graph
        options = RegionOptions._make(getattr(self, name) for name in RegionOptions._fields)
        delta, stats, _ = graph.apply_all(
            RegionLoss(self.encoding, options._replace(focal_loss=self.focal_loss and not self.tree)),
            activated,
            ground_truth_boxes(scope),
            self._anchors(scope, x),
            graph.constant(self.label_table(), "int32"),
            graph.constant(node_table(self.tree or flat_tree(self.classes)), "int32"),
            images_seen(scope),
        )
        graph.emit_delta(x, delta)
        self.report(scope, self.encoding, delta, stats)

    def loss_stats(self, stats: DetectionStats) -> LossStats:
        line = f"Region {stats.averages}, Avg Recall: {stats.mean(stats.over_50):f},  count: {stats.matches:.0f}"
        return LossStats(float(stats.squares.sum()), line)
