"""Box decoding and confidence thresholding. Most predictions are rejected by their objectness alone."""

from typing import Any, NamedTuple

from darknet_cli.graph.boxes import CHILD, GROUP_SIZE, GROUP_START, HIER, NODE_FIELDS, PARENT, SETTING_FIELDS, THRESH
from darknet_cli.kernels.detection.iou import ONE, ZERO
from darknet_cli.kernels.detection.predictions import (
    Head,
    anchor_cell_of,
    decode,
    prediction_offset,
    raw_box_at,
    score_at,
)
from darknet_cli.kernels.lang.lanes import Scalar, absolute, f32, get, lane_count, load, store
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.ops.activations import logistic

MAX_COORDINATE = f32(1e9)  # An untrained network can give a box that no result file could hold.


class DecodedBoxes(NamedTuple):
    """Decoded predictions: a box and its class scores each. Only those over the threshold (live) are written."""

    data: Pointer
    live: Pointer  # For each prediction, whether any of its scores passed.
    per_image: int
    classes: int


class DecodeArgs(NamedTuple):
    head: Head
    score: Body
    bounded: bool
    min_objectness: float
    first: int  # The index, within an image, of this head's first prediction.
    settings: Pointer
    records: DecodedBoxes
    tree: Any  # A `Pointer`, or None; so is the class map.
    class_map: Any


@compiled
def path_probability(values: Pointer, start: int, tree: Pointer, node: int) -> Scalar:
    """WordTree's absolute probability: the product of the conditional probabilities from a node up to its root."""
    probability = ONE
    while node >= 0:
        probability *= get(values, start + node)
        node = tree[node * NODE_FIELDS + PARENT]
    return probability


@compiled
def score_classes(a: DecodeArgs, start: int, objectness: Scalar, hier: Scalar, target: int) -> None:
    encoding, scale = a.head.encoding, objectness
    if encoding.step == 2:
        for uncertainty in range(start - 8, start, 2):
            scale -= f32(0.25) * objectness * score_at(a.head, uncertainty)
    for first in range(0, encoding.classes, lane_count()):
        values = load(a.head.values.data, start + first, encoding.classes - first)
        if encoding.logistic_scores:
            values = logistic(values, ZERO)
        store(a.records.data, target + first, encoding.classes - first, values * scale)


@compiled
def score_objectness(a: DecodeArgs, start: int, objectness: Scalar, hier: Scalar, target: int) -> None:
    a.records.data[target] = objectness


@compiled
def score_mapped(a: DecodeArgs, start: int, objectness: Scalar, hier: Scalar, target: int) -> None:
    for k in range(a.records.classes):
        a.records.data[target + k] = objectness * path_probability(a.head.values.data, start, a.tree, a.class_map[k])


@compiled
def score_deepest(a: DecodeArgs, start: int, objectness: Scalar, hier: Scalar, target: int) -> None:
    """YOLO9000's tree traversal: take the likeliest child while the path probabilities' product exceeds `hier`."""
    values, tree = a.head.values.data, a.tree
    chosen, child, path, product = -1, 0, ONE, ONE
    while child >= 0:
        best = first = tree[child * NODE_FIELDS + GROUP_START]
        for node in range(first + 1, first + tree[child * NODE_FIELDS + GROUP_SIZE]):
            if get(values, start + node) > get(values, start + best):
                best = node
        path *= get(values, start + best)
        product *= path
        if product > hier or chosen < 0:
            chosen = best
        child = tree[best * NODE_FIELDS + CHILD] if product > hier else -1
    for k in range(a.records.classes):
        a.records.data[target + k] = objectness if k == chosen else ZERO


def scorer(tree: Tensor | None, class_map: Tensor | None) -> Body:
    return score_classes if tree is None else score_deepest if class_map is None else score_mapped


@compiled
def decode_prediction(a: DecodeArgs, index: int) -> None:
    head, records = a.head, a.records
    cell = anchor_cell_of(head, index)
    start = prediction_offset(head.values, head.encoding, cell)
    per_head = head.values.height * head.values.width * head.per_pixel
    prediction = cell.image * (records.per_image - per_head) + a.first + index
    thresh = a.settings[cell.image * SETTING_FIELDS + THRESH]
    objectness = score_at(head, start + 4 * head.encoding.step)
    passed = 0
    if (objectness > thresh or not a.bounded) and objectness >= a.min_objectness:
        record, hier = prediction * (4 + records.classes), a.settings[cell.image * SETTING_FIELDS + HIER]
        a.score(a, start + 4 * head.encoding.step + 1, objectness, hier, record + 4)
        for k in range(record + 4, record + 4 + records.classes):
            passed |= 1 if records.data[k] > thresh else 0
        if passed:
            box = decode(head, cell, raw_box_at(head, start))
            for field in range(4):
                records.data[record + field] = box[field]
            if not absolute(box.x) + absolute(box.y) + absolute(box.width) + absolute(box.height) < MAX_COORDINATE:
                passed = 0
    records.live[prediction] = passed
