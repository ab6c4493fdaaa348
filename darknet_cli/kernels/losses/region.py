"""δ of [region]. Flat classes are a tree of one group, so YOLOv2 and YOLO9000 take the same path."""

from typing import NamedTuple

from darknet_cli.graph.boxes import GROUP_SIZE, GROUP_START, NODE_FIELDS, PARENT
from darknet_cli.graph.losses import ANY_OBJECT, CLASS, CLASS_COUNT, RegionLoss, RegionOptions
from darknet_cli.kernels.detection.decode import path_probability
from darknet_cli.kernels.detection.iou import HALF, ONE, ZERO, Box, centred, iou
from darknet_cli.kernels.detection.predictions import Head, Place, code_at, decode, integers, place_of, start_in
from darknet_cli.kernels.lang.lanes import Scalar, f32, get
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.losses.ground_truth import (
    NO_BOX,
    Lesson,
    best_overlap,
    class_of,
    clearing,
    code_error,
    delta_at,
    focal_weight,
    has_truth,
    label_at,
    lies_in,
    tally_at,
    tally_match,
    truth_at,
    work_of,
)

WARM_UP_IMAGES, WARM_UP_WEIGHT = f32(12800), f32(0.01)
"""At first every box is drawn towards its anchor, centred in its cell."""


class Region(NamedTuple):
    lesson: Lesson
    rules: RegionOptions
    labels: Pointer
    tree: Pointer
    seen: Pointer
    boxless: Pointer  # For each image, the class of its label without a box (or −1), and the prediction that gets it.


@compiled
def choose_for_boxless_label(a: Region, image: int) -> None:
    head, boxes = a.lesson.head, a.lesson.boxes
    true_class, row = -1, 0
    while true_class < 0 and has_truth(boxes, image, row):
        label = label_at(boxes, image, row)
        if label[1] >= NO_BOX and label[0] >= ZERO and label[0] < f32(head.coding.classes):
            true_class = int(label[0])
        row += 1
    count = head.values.height * head.values.width * head.per_pixel
    best, best_score = image * count, ZERO
    for number in range(image * count, (image + 1) * count if true_class >= 0 else 0):
        start = start_in(head.values, head.coding, place_of(head, number))
        score = get(head.values.data, start + 4) * path_probability(head.values.data, start + 5, a.tree, true_class)
        if score > best_score:
            best, best_score = number, score
    a.boxless[2 * image], a.boxless[2 * image + 1] = true_class, best


@compiled
def _teach_class(a: Region, place: Place, true_class: int, scale: Scalar) -> None:
    """Only the groups on the way from the class to its root learn."""
    head, tally = a.lesson.head, tally_at(a.lesson, place)
    first, deltas = start_in(head.values, head.coding, place) + 5, delta_at(a.lesson, place) + 5
    probability = path_probability(head.values.data, first, a.tree, true_class)
    if a.rules.focal_loss:
        scale *= focal_weight(probability)
    node = true_class
    while node >= 0:
        group = a.tree[node * NODE_FIELDS + GROUP_START]
        for k in range(group, group + a.tree[node * NODE_FIELDS + GROUP_SIZE]):
            deltas[k] = scale * ((ONE if k == node else ZERO) - get(head.values.data, first + k))
        node = a.tree[node * NODE_FIELDS + PARENT]
    tally[CLASS] += probability
    tally[CLASS_COUNT] += ONE


@compiled
def _teach_box(delta: Pointer, code: Box, error: Box, scale: Scalar) -> None:
    delta[0], delta[1] = scale * error.x * code.x * (ONE - code.x), scale * error.y * code.y * (ONE - code.y)
    delta[2], delta[3] = scale * error.width, scale * error.height


@compiled
def _best_anchor(a: Region, place: Place, truth: Box) -> int:
    """By size alone: that of the anchors with `bias_match`, else that of the cell's predictions."""
    head = a.lesson.head
    best, best_overlap = 0, ZERO
    for anchor in range(head.per_pixel):
        rival = Place(place.image, place.row, place.column, anchor)
        code = centred(ZERO, ZERO) if a.rules.bias_match else code_at(head, start_in(head.values, head.coding, rival))
        box = decode(head, rival, code)
        overlap = iou(centred(box.width, box.height), centred(truth.width, truth.height))
        if overlap > best_overlap:
            best, best_overlap = anchor, overlap
    return best


@compiled
def _teach_from_boxes(a: Region, place: Place, start: int, objectness: Scalar) -> Scalar:
    """Gives δ of the objectness, before the logistic's slope."""
    lesson, head, rules = a.lesson, a.lesson.head, a.rules
    code, delta = code_at(head, start), delta_at(lesson, place)
    box = decode(head, place, code)
    overlap, row = best_overlap(lesson, a.labels, place.image, box)
    change = rules.noobject_scale * ((overlap if rules.classfix == -1 else ZERO) - objectness)
    if rules.classfix != -1 and overlap > rules.thresh:
        change = ZERO
        if rules.classfix > 0 and row >= 0:
            scale = rules.class_scale * (objectness if rules.classfix == 2 else ONE)
            _teach_class(a, place, class_of(lesson, a.labels, place.image, row), scale)
    if a.seen[0] < WARM_UP_IMAGES:
        _teach_box(delta, code, Box(HALF - code.x, HALF - code.y, -code.width, -code.height), WARM_UP_WEIGHT)
    row = 0
    while has_truth(lesson.boxes, place.image, row):
        truth = truth_at(lesson.boxes, place.image, row)
        true_class = class_of(lesson, a.labels, place.image, row) if lies_in(head, place, truth) else -1
        if true_class >= 0 and _best_anchor(a, place, truth) == place.anchor:
            _teach_box(delta, code, code_error(head, place, code, truth), rules.coord_scale)
            _teach_class(a, place, true_class, rules.class_scale)
            change = rules.object_scale * ((iou(box, truth) if rules.rescore else ONE) - objectness)
            tally_match(tally_at(lesson, place), box, truth, objectness)
        row += 1
    return change


@compiled
def teach_region(a: Region, index: int) -> None:
    head = a.lesson.head
    place = place_of(head, index)
    start = start_in(head.values, head.coding, place)
    objectness, true_class = get(head.values.data, start + 4), int(a.boxless[2 * place.image])
    if true_class < 0:
        change = _teach_from_boxes(a, place, start, objectness)
    elif index == a.boxless[2 * place.image + 1]:
        _teach_class(a, place, true_class, a.rules.class_scale)
        change = ZERO
    else:
        change = -a.rules.noobject_scale * objectness
    delta_at(a.lesson, place)[4] = change * objectness * (ONE - objectness)
    tally_at(a.lesson, place)[ANY_OBJECT] = objectness


@launches.register
def _region_loss(op: RegionLoss, *tensors: Tensor) -> list[Launch]:
    x, boxes, anchors, labels, tree, seen, delta, tallies, boxless = tensors
    lesson = Lesson(Head.of(x, anchors, op.coding), boxes, delta, tallies)
    a = Region(lesson, op.rules, labels.data, tree.data, seen.data, integers(boxless))
    choosing = Each(choose_for_boxless_label, a, x.batch, x.height * x.width)
    return [*clearing(delta, tallies), choosing, Each(teach_region, a, *work_of(lesson))]
