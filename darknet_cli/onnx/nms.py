"""Darknet's NMS in ONNX.

ONNX's own operator knows only plain IoU, and so keeps other boxes than the `greedynms` and `diounms` of YOLOv4 and
later do. This is Cluster-NMS (Zheng and others, 2021): a matrix says which candidate overlaps which weaker one.
Keeping those that no kept one overlaps, repeatedly, converges in a few iterations on exactly what greedy NMS keeps.

Values are columns, (batch, candidates, 1), unless they are matrices.
"""

import numpy as np
import onnx

from darknet_cli.kernels.detection.iou import TINY
from darknet_cli.onnx import NmsOptions
from darknet_cli.onnx.builder import BOOL, FLOAT, INT64, Builder, OnnxTensor, Port

FIELDS = 6
"""A detection: centre x, centre y, width, height, score and class."""


def suppress(
    boxes: OnnxTensor, scores: OnnxTensor, shape: tuple[int, int], options: NmsOptions, exponent: float
) -> OnnxTensor:
    """(batch, candidates, FIELDS): the kept boxes by descending score, then zeros. `shape` is one image's scores'."""
    builder, (predictions, classes), count = boxes.builder, shape, options.candidates
    best, indices = _top_k(scores, predictions * classes, count)
    numbers = indices.apply("Div", [classes])
    labels = (indices - numbers * [classes]).apply("Cast", to=FLOAT)
    rows = builder.concatenate([_take(boxes, numbers, 4), best, labels], 2)
    kept = best.above(options.thresh)
    if options.nms:
        kept = _keep_mask(rows, kept, options, exponent)
    _, order = _top_k(kept * np.arange(count, 0.0, -1).reshape(1, -1, 1), count, count)
    return _take(builder.add("Where", kept.apply("Greater", 0), rows, 0), order, FIELDS)


def _top_k(values: OnnxTensor, length: int, count: int) -> list[OnnxTensor]:
    """The largest of each image's values in descending order, and their indices."""
    found = values.builder.add_all("TopK", values.reshape(length), [count], outputs=2, axis=1)
    return [each.reshape(count, 1) for each in found]


def _take(table: OnnxTensor, numbers: OnnxTensor, fields: int) -> OnnxTensor:
    return table.apply("GatherElements", numbers.apply("Tile", [1, 1, fields]), axis=1)


def _keep_mask(rows: OnnxTensor, passed: OnnxTensor, options: NmsOptions, exponent: float) -> OnnxTensor:
    """1 for each row that is kept. The matrices span only as many rows as pass the threshold, which are usually few."""
    builder, count = rows.builder, options.candidates
    most = passed.apply("ReduceSum", [1], keepdims=0).apply("ReduceMax", axes=[0], keepdims=0).apply("Max", 1)
    used = most.apply("Cast", to=INT64)
    ranks = builder.tensor(np.arange(count, dtype=np.float32).reshape(1, -1, 1))
    rows, passed, ranks = (each.apply("Slice", [0], used, [1]) for each in (rows, passed, ranks))
    weaker_same_class = _pairwise("Equal", rows.slice(2, 5, 1)).apply("And", _pairwise("Greater", ranks))
    suppressed = weaker_same_class.apply("And", _pairwise_iou(rows, exponent).apply("Greater", options.nms))
    kept = _cluster_nms(passed, suppressed.apply("Cast", to=FLOAT), count)
    return kept.apply("Pad", [0, 0, 0, 0, count, 0]).slice(1, 0, count)


def _pairwise(op: str, column: OnnxTensor) -> OnnxTensor:
    return column.apply(op, column.transpose(0, 2, 1))


def _pairwise_iou(rows: OnnxTensor, exponent: float) -> OnnxTensor:
    """Pairwise IoU, less the DIoU penalty where there is an exponent for it."""
    x, y, width, height = (rows.slice(2, field, 1) for field in range(4))
    across, down = _intersection_1d(x, width), _intersection_1d(y, height)
    intersection = across.apply("Relu") * down.apply("Relu")
    iou = intersection / (_pairwise("Add", width * height) - intersection).apply("Max", float(TINY))
    if not exponent:
        return iou
    distance = _squared_length(_pairwise("Sub", x), _pairwise("Sub", y))
    diagonal = _squared_length(_pairwise("Add", width) - across, _pairwise("Add", height) - down)
    return iou - ((distance / diagonal).apply("Max", float(TINY)).apply("Log") * exponent).apply("Exp")


def _intersection_1d(centre: OnnxTensor, size: OnnxTensor) -> OnnxTensor:
    half = size * 0.5
    return _pairwise("Min", centre + half) - _pairwise("Max", centre - half)


def _squared_length(x: OnnxTensor, y: OnnxTensor) -> OnnxTensor:
    return x * x + y * y


def _cluster_nms(passed: OnnxTensor, suppressed: OnnxTensor, count: int) -> OnnxTensor:
    """Fixed-point iteration. Each round decides at least one more candidate, and one that changes nothing ends it."""
    body, graph, shape = Builder("nms/round/"), onnx.GraphProto(), (None, None, 1)
    number, going, before = (OnnxTensor(body, body.prefix + name) for name in ("number", "going", "before"))
    after = body.add("Sub", passed, body.add("MatMul", suppressed, before)).apply("Relu")
    changed = (after - before).apply("Abs").apply("ReduceMax", keepdims=0).apply("Greater", 0)
    inputs = [Port(number, (), INT64), Port(going, (), BOOL), Port(before, shape)]
    body.fill(graph, "round", inputs, {"changed": Port(changed, (), BOOL), "after": Port(after, shape)})
    # OpenCV writes each round's result over the starting value, so that must not be `passed` itself.
    return passed.builder.add("Loop", np.array(count), np.array(True), passed * 0, body=graph)
