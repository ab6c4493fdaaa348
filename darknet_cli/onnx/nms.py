"""Darknet's NMS in ONNX.

ONNX's own operator knows only plain IoU, and so keeps other boxes than the `greedynms` and `diounms` of YOLOv4 and
later do. Here a matrix says which candidate covers which weaker one. Keeping those that no kept one covers, over and
over, settles in a few rounds on exactly what the greedy walk keeps (Cluster-NMS).

Values are columns, (batch, candidates, 1), unless they are matrices.
"""

from typing import NamedTuple

import numpy as np
import onnx

from darknet_cli.kernels.detection.iou import TINY
from darknet_cli.onnx.builder import BOOL, FLOAT, INT64, Builder, Port, Tensor

FIELDS = 6
"""A detection: centre x, centre y, width, height, score and class."""


class NmsOptions(NamedTuple):
    nms: float = 0.45
    thresh: float = 0.25
    candidates: int = 1000  # So many of an image's best scores are looked at.


def suppress(boxes: Tensor, scores: Tensor, shape: tuple[int, int], rules: NmsOptions, exponent: float) -> Tensor:
    """(batch, candidates, FIELDS): the kept boxes by descending score, then zeros. `shape` is one image's scores'."""
    builder, (predictions, classes), count = boxes.builder, shape, rules.candidates
    best, places = _largest(scores, predictions * classes, count)
    numbers = places.apply("Div", [classes])
    labels = (places - numbers * [classes]).apply("Cast", to=FLOAT)
    rows = builder.concatenate([_take(boxes, numbers, 4), best, labels], 2)
    kept = best.above(rules.thresh)
    if rules.nms:
        kept = _survivors(rows, kept, rules, exponent)
    _, order = _largest(kept * np.arange(count, 0.0, -1).reshape(1, -1, 1), count, count)
    return _take(builder.add("Where", kept.apply("Greater", 0), rows, 0), order, FIELDS)


def _largest(values: Tensor, length: int, count: int) -> list[Tensor]:
    """The largest of each image's values in descending order, and their places."""
    found = values.builder.add_all("TopK", values.reshape(length), [count], outputs=2, axis=1)
    return [each.reshape(count, 1) for each in found]


def _take(table: Tensor, numbers: Tensor, fields: int) -> Tensor:
    return table.apply("GatherElements", numbers.apply("Tile", [1, 1, fields]), axis=1)


def _survivors(rows: Tensor, passed: Tensor, rules: NmsOptions, exponent: float) -> Tensor:
    """1 for each row that is kept. The matrices span only as many rows as pass the threshold, which are usually few."""
    builder, count = rows.builder, rules.candidates
    most = passed.apply("ReduceSum", [1], keepdims=0).apply("ReduceMax", axes=[0], keepdims=0).apply("Max", 1)
    used = most.apply("Cast", to=INT64)
    ranks = builder.tensor(np.arange(count, dtype=np.float32).reshape(1, -1, 1))
    rows, passed, ranks = (each.apply("Slice", [0], used, [1]) for each in (rows, passed, ranks))
    rivals = _pairs("Equal", rows.slice(2, 5, 1)).apply("And", _pairs("Greater", ranks))
    covered = rivals.apply("And", _overlaps(rows, exponent).apply("Greater", rules.nms))
    kept = _settle(passed, covered.apply("Cast", to=FLOAT), count)
    return kept.apply("Pad", [0, 0, 0, 0, count, 0]).slice(1, 0, count)


def _pairs(op: str, column: Tensor) -> Tensor:
    return column.apply(op, column.transpose(0, 2, 1))


def _overlaps(rows: Tensor, exponent: float) -> Tensor:
    """Of each box with each: IoU, less the distance penalty where there is an exponent for it."""
    x, y, width, height = (rows.slice(2, field, 1) for field in range(4))
    across, down = _shared(x, width), _shared(y, height)
    intersection = across.apply("Relu") * down.apply("Relu")
    iou = intersection / (_pairs("Add", width * height) - intersection).apply("Max", float(TINY))
    if not exponent:
        return iou
    distance = _squared_length(_pairs("Sub", x), _pairs("Sub", y))
    diagonal = _squared_length(_pairs("Add", width) - across, _pairs("Add", height) - down)
    return iou - ((distance / diagonal).apply("Max", float(TINY)).apply("Log") * exponent).apply("Exp")


def _shared(centre: Tensor, size: Tensor) -> Tensor:
    half = size * 0.5
    return _pairs("Min", centre + half) - _pairs("Max", centre - half)


def _squared_length(x: Tensor, y: Tensor) -> Tensor:
    return x * x + y * y


def _settle(passed: Tensor, covered: Tensor, count: int) -> Tensor:
    """Each round settles at least one more candidate, and the loop ends with the first that changes nothing."""
    body, graph, shape = Builder("nms/round/"), onnx.GraphProto(), (None, None, 1)
    number, going, before = (Tensor(body, body.prefix + name) for name in ("number", "going", "before"))
    after = body.add("Sub", passed, body.add("MatMul", covered, before)).apply("Relu")
    changed = (after - before).apply("Abs").apply("ReduceMax", keepdims=0).apply("Greater", 0)
    inputs = [Port(number, (), INT64), Port(going, (), BOOL), Port(before, shape)]
    body.fill(graph, "round", inputs, {"changed": Port(changed, (), BOOL), "after": Port(after, shape)})
    # OpenCV writes each round's result over the starting value, so that must not be `passed` itself.
    return passed.builder.add("Loop", np.array(count), np.array(True), passed * 0, body=graph)
