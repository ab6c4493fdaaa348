"""Box decoding in ONNX: from the heads' values to every prediction's box and class scores."""

from collections.abc import Sequence
from math import inf

import numpy as np

from darknet_cli.graph.boxes import EXPONENT, SQUARE, Predictions
from darknet_cli.onnx.builder import OnnxTensor


def prediction_count(heads: Sequence[Predictions]) -> int:
    return sum(head.values.shape.size // head.decoding.encoding.fields for head in heads)


def decode(heads: Sequence[Predictions], tensors: Sequence[OnnxTensor]) -> tuple[OnnxTensor, OnnxTensor]:
    """Boxes (batch, predictions, 4) and scores (batch, predictions, classes), numbered as in `Detections`."""
    boxes, scores = [], []
    for head, values in zip(heads, tensors, strict=True):
        rows = values.transpose(0, 2, 3, 1).reshape(prediction_count([head]), head.decoding.encoding.fields)
        boxes.append(_boxes(head, rows))
        scores.append(_scores(head, rows))
    builder = tensors[0].builder
    return builder.concatenate(boxes, 1), builder.concatenate(scores, 1)


def _boxes(head: Predictions, rows: OnnxTensor) -> OnnxTensor:
    encoding, (_, height, width, _) = head.decoding.encoding, head.values.shape
    assert head.anchors.data is not None
    anchors = head.anchors.data.reshape(-1, 2)
    cells = np.indices((height, width))[::-1].reshape(2, -1).T.repeat(len(anchors), axis=0)

    offsets, sizes = (rows.slice(2, first * encoding.step, 2, encoding.step) for first in (0, 2))
    offsets = offsets.apply("Sigmoid") if encoding.logistic_centre else offsets
    points = (offsets * encoding.scale_x_y + (cells[None] - (encoding.scale_x_y - 1) / 2)) / np.array(
        [width, height], float
    )
    factors = sizes.apply("Exp") if encoding.size == EXPONENT else sizes * sizes if encoding.size == SQUARE else sizes
    sizes = factors * np.tile(anchors, (1, height * width, 1))
    return rows.builder.concatenate([points + sizes * encoding.corner if encoding.corner else points, sizes], 2)


def _scores(head: Predictions, rows: OnnxTensor) -> OnnxTensor:
    encoding, min_objectness = head.decoding.encoding, head.decoding.min_objectness

    def field(start: int, length: int, step: int = 1) -> OnnxTensor:
        values = rows.slice(2, start, length, step)
        return values.apply("Sigmoid") if encoding.logistic_scores else values

    objectness = field(4 * encoding.step, 1)
    if min_objectness > -inf:
        objectness *= objectness.above(float(np.nextafter(np.float32(min_objectness), np.float32(-inf))))
    if encoding.step == 2:
        objectness *= field(1, 4, 2).apply("ReduceMean", axes=[2]) * -1 + 1
    return field(4 * encoding.step + 1, encoding.classes) * objectness
