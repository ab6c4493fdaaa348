"""The box encodings of detection heads, and the op for decoding and non-maximum suppression (NMS)."""

from dataclasses import dataclass
from math import isqrt
from typing import NamedTuple

from darknet_cli.graph.op import Op
from darknet_cli.graph.values import Shape, Value
from darknet_cli.integers import ceil_div

EXPONENT, SQUARE, PLAIN = range(3)
"""How a size is encoded: it is the anchor's times eᵗ, t² or t."""

PARENT, GROUP_START, GROUP_SIZE, CHILD, NODE_FIELDS = range(5)
"""The columns of a class tree's int32 table. −1 stands for no parent or no child."""

THRESH, NMS, HIER, ASPECT, SETTING_FIELDS = range(5)
"""The columns of `DecodeNms`'s per-image settings. DIoU-NMS measures distance with x multiplied by the aspect."""

ROW_FIELDS = 7
"""A kept box: class, prediction index, score, centre x, centre y, width and height."""


class BoxEncoding(NamedTuple):
    """A pixel holds one prediction for each anchor: x, y, width, height, objectness, then the classes."""

    classes: int
    size: int = EXPONENT
    logistic_centre: bool = True
    logistic_scores: bool = True
    scale_x_y: float = 1.0
    step: int = 1  # 2 in Gaussian YOLO, where each of the four box values is followed by its uncertainty.
    corner: float = 0.0  # The centre lies this fraction of the size beyond the predicted point.

    @property
    def fields(self) -> int:
        return 4 * self.step + 1 + self.classes


class DecodeOptions(NamedTuple):
    encoding: BoxEncoding
    bounded: bool = True  # Class values lie in [0, 1], so that no score exceeds the objectness.
    min_objectness: float = float("-inf")


class Predictions(NamedTuple):
    """One head's raw output, and what is needed to decode it."""

    values: Value
    anchors: Value  # (1, 1, anchors, 2): widths and heights as fractions of the network's input.
    tree: Value | None
    decoding: DecodeOptions


@dataclass(frozen=True)
class DecodeNms(Op):
    """(settings, class map or None, then each head's values, anchors and tree or None) → kept boxes, workspace.

    The first output starts with an int32 for each image, the number of rows up to its last. The rows follow.
    There is capacity for every class of every prediction; what is not used is never touched.
    """

    heads: tuple[DecodeOptions, ...]
    classes: int
    distance_exponent: float = 0.0  # DIoU-NMS: overlap is IoU − (Q/D) to this power, or plain IoU for 0.
    by_objectness: bool = False

    precise_inputs = (0, *range(2, 96, 3))
    precise_outputs = (0, 1, 2, 3)

    def shapes(self, settings: Value, class_map: Value | None, *heads: Value) -> list[Shape]:
        batch = settings.shape.batch
        count = (
            sum(x.shape.size // head.encoding.fields for x, head in zip(heads[::3], self.heads, strict=True)) // batch
        )
        sizes = (
            batch + batch * self.classes * count * ROW_FIELDS,
            batch * count * (4 + self.classes),
            batch * (count + ceil_div(count, chunk_size(count))),
            batch * self.classes * (1 + queue_size(count)),
        )
        return [Shape(1, 1, 1, size) for size in sizes]


def chunk_size(predictions: int) -> int:
    """Predictions per chunk of the stream compaction. √n keeps both a chunk and the scan over chunks short."""
    return isqrt(predictions)


def queue_size(predictions: int) -> int:
    """NMS workspace for one class of one image: per box a score, an index, a list link and a grid cell."""
    return 4 * predictions
