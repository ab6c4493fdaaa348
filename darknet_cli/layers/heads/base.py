"""What heads share, and what callers may ask of a detection head."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknet_cli.formats.tree import read_map
from darknet_cli.graph.boxes import BoxEncoding, Predictions
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.losses import STAT_FIELDS, SegmentActivation
from darknet_cli.graph.op import Op
from darknet_cli.graph.values import Shape, Value
from darknet_cli.layers.base import Layer, option
from darknet_cli.layers.loss import Loss, LossStats
from darknet_cli.layers.scope import Scope
from darknet_cli.layers.tensor_ops import planar_indices

MAX_CLASSES, MAX_ANCHORS, MAX_BOXES = 1_000_000, 10_000, 100_000
DEFAULT_ANCHOR = 0.5
SCALAR = Shape(1, 1, 1, 1)

Segment = tuple[int, int]
"""A number of channels, and the activation that `SegmentActivation` applies to them."""


class DetectionStats(NamedTuple):
    """A detection loss's sums over a mini-batch. The first fields are in the order that the loss ops write them."""

    matches: float
    iou: float
    giou: float
    over_50: float
    over_75: float
    objectness: float
    any_objectness: float
    class_matches: float
    true_class: float
    all_classes: float
    squares: NDArray[np.float32]  # Σδ² of each field of a prediction.
    images: int
    predictions: int

    def mean(self, total: float) -> float:
        return total / max(self.matches, 1)

    @property
    def averages(self) -> str:
        """How [region] and [Gaussian_yolo] begin their log lines."""
        return (
            f"Avg IOU: {self.mean(self.iou):f}, Class: {self.true_class / max(self.class_matches, 1):f}, "
            f"Obj: {self.mean(self.objectness):f}, No Obj: {self.any_objectness / self.predictions:f}"
        )


class DetectionHead(Layer):
    """A layer that predicts boxes. Training and NMS take their settings from a network's last one."""

    type_number: ClassVar[int]
    """Darknet's number for the layer type, which `detector test` prints."""

    classes: int = option(default=20, minimum=1, maximum=MAX_CLASSES)
    jitter: float = option(default=0.2, minimum=0, maximum=1)
    resize: float = option(default=1.0, minimum=0)
    random: float = option(default=0.0, minimum=0)
    max_boxes: int = option("max", default=200, minimum=1, maximum=MAX_BOXES)

    @property
    def size_range(self) -> float:
        """The factor by which training varies the network's size; 0 for a fixed size."""
        return 1.4 if self.random == 1 else self.random

    @property
    def label_classes(self) -> int:
        """How many classes the labels of boxes may name."""
        return len(self.label_map())

    def label_map(self) -> NDArray[np.int32]:
        """The head's class for each class that the labels of boxes may name."""
        return np.arange(self.classes, dtype=np.int32)

    def initial_bias(self) -> NDArray[np.float32] | None:
        """A prior for the biases of the layer before, where that layer starts afresh."""
        return None

    @property
    def distance_exponent(self) -> float:
        """DIoU-NMS takes IoU − (Q/D) to this power for the overlap, or plain IoU for 0."""
        return 0.0

    @property
    @abstractmethod
    def values_per_class(self) -> int:
        """How many outputs the layer before needs for each further class."""

    @abstractmethod
    def predictions(self, scope: Scope) -> Predictions:
        """How to decode this head's boxes, once the scope's layers are lowered."""

    @abstractmethod
    def loss_stats(self, stats: DetectionStats) -> LossStats:
        """The cost and log line of a mini-batch."""

    def report(self, scope: Scope, encoding: BoxEncoding, delta: Value, stats: Value) -> None:
        graph = scope.graph
        totals = graph.concatenate([channel_sums(graph, stats), channel_sums(graph, graph.multiply(delta, delta))])

        def read(numbers: NDArray[np.float32]) -> LossStats:
            squares = numbers[STAT_FIELDS:].reshape(-1, encoding.fields).sum(axis=0)
            return self.loss_stats(
                DetectionStats._make([*numbers[:STAT_FIELDS].tolist(), squares, delta.shape.batch, predictions])
            )

        predictions = stats.shape.pixels
        scope.losses.append(Loss(self.index, totals, read))


class AnchoredHead(DetectionHead):
    """A head that reads one prediction for each anchor from every pixel."""

    num: int = option(default=1, minimum=1, maximum=MAX_ANCHORS)
    listed_anchors: tuple[float, ...] = option("anchors", default=(), minimum=0)
    map_file: Path | None = option("map", default=None)
    focal_loss: bool = option(default=False)

    def check(self) -> None:
        listed = self.listed_anchors
        if listed and len(listed) != 2 * self.num:
            self.warn(
                f"num={self.num} calls for {2 * self.num} numbers in anchors=, and there are {len(listed)}", "num"
            )
        self.anchors = np.reshape((listed + (DEFAULT_ANCHOR,) * 2 * self.num)[: 2 * self.num], (self.num, 2))

    def check_trainable(self) -> None:
        super().check_trainable()
        if 0 < len(self.listed_anchors) < 2 * self.num:
            raise self.error(f"num={self.num}, but anchors= lists only {len(self.listed_anchors) // 2}", "anchors")

    def label_map(self) -> NDArray[np.int32]:
        """The file is read only here, as prediction does not need it."""
        return read_map(self.map_file, self.classes)[: self.classes] if self.map_file else super().label_map()

    def label_table(self) -> NDArray[np.int32]:
        """The map, padded with −1."""
        entries = self.label_map()
        return np.pad(entries, (0, self.classes - len(entries)), constant_values=-1)

    def check_channels(self, scope: Scope, x: Value, encoding: BoxEncoding, anchors: int) -> None:
        needed = anchors * encoding.fields
        sum_text = f"{anchors} anchors x (classes={self.classes} + {encoding.fields - self.classes})"
        check_size(self, scope, x.shape.channels, needed, sum_text)


def check_size(head: Layer, scope: Scope, found: int, needed: int, reason: str) -> None:
    """Blame the line that a user has to change: the `filters` or `output` before the head."""
    if found == needed:
        return
    need = f"the [{head.kind}] on line {head.section.line} needs {reason} = {needed}"
    before = scope.layers[max(head.index - 1, 0)]
    for key in ("filters", "output"):
        if before.given(key) and getattr(before, key, None) == found:
            raise before.error(f"{key}={found} should be {key}={needed}: {need}", key)
    raise head.error(f"{need} values from the layer before it, which gives {found}")


def activate_segments(graph: Graph, x: Value, segments: Sequence[Segment], temperature: float = 1.0) -> Value:
    """As in Darknet, δ passes straight through to x, without the activation's derivative."""
    lengths, kinds = np.array(segments).T
    table = np.stack([np.cumsum(lengths) - lengths, lengths, kinds], axis=-1)
    output = graph.apply(SegmentActivation(temperature), x, graph.constant(table, "int32"))
    graph.straight_through(output, x)
    return output


def flatten_cells(graph: Graph, x: Value) -> Value:
    """Flatten in channels-last order. The older heads store their outputs so, where other layers are planar."""
    return graph.gather(x, planar_indices(x).transpose(1, 2, 0).ravel())


def scale_channels(graph: Graph, x: Value, gains: ArrayLike, shifts: ArrayLike) -> Value:
    return graph.add(graph.multiply(x, graph.constant(gains)), graph.constant(shifts))


def channel_sums(graph: Graph, x: Value) -> Value:
    return graph.sum_to(x, SCALAR._replace(channels=x.shape.channels))


def report_sum(scope: Scope, costs: Value, read: Callable[[float], LossStats] = LossStats) -> None:
    """Report a cost that is a plain sum."""
    scope.losses.append(Loss(scope.index, channel_sums(scope.graph, costs), lambda sums: read(float(sums.sum()))))


def ground_truth_boxes(scope: Scope) -> Value:
    last = [layer for layer in scope.layers if isinstance(layer, DetectionHead)][-1]
    return scope.graph.input("boxes", Shape(scope.input_shape.batch, 1, last.max_boxes, 6))


def images_seen(scope: Scope) -> Value:
    return scope.graph.input("seen", SCALAR)


def outputs_of(scope: Scope, index: int, kind: type[Op]) -> tuple[Value, ...]:
    """The outputs of the op of this kind in an earlier layer; empty if it has none."""
    found = (node.outputs for node in reversed(scope.graph.nodes) if node.layer == index and isinstance(node.op, kind))
    return next(found, ())
