"""δ of [yolo] and [Gaussian_yolo].

A prediction's δ depends only on its own values and on the truths, so each prediction walks its image's truths in order.
"""

from math import pi
from typing import NamedTuple

from darknet_cli.graph.boxes import EXPONENT
from darknet_cli.graph.losses import ANY_OBJECT, CLASS, CLASS_COUNT, MSE, YoloLoss, YoloOptions
from darknet_cli.kernels.detection.iou import HALF, ONE, TWO, ZERO, Box, centred, iou, pull, size_match
from darknet_cli.kernels.detection.predictions import Head, Place, code_at, decode, place_of, score_at, start_in
from darknet_cli.kernels.lang.lanes import Scalar, absolute, exp, f32, index_of, maximum, minimum
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.losses.ground_truth import (
    Lesson,
    best_overlap,
    class_of,
    clearing,
    code_error,
    delta_at,
    focal_weight,
    has_truth,
    lies_in,
    tally_at,
    tally_match,
    truth_at,
    work_of,
)

LARGEST = f32(3e38)
CONFIDENT_CLASS = f32(0.25)
SPREAD_FLOOR = f32(0.3)  # Added to an uncertainty where it normalises the Gaussian.
ROOT_TWO_PI = f32((2 * pi) ** 0.5)


class Yolo(NamedTuple):
    lesson: Lesson
    rules: YoloOptions
    all_anchors: Pointer
    anchor_count: int
    mask: Pointer
    labels: Pointer
    class_weights: Pointer
    owners: Tensor


class _Pupil(NamedTuple):
    """One prediction."""

    place: Place
    start: int
    code: Box
    box: Box
    delta: Pointer


@compiled
def _anchor(a: Yolo, number: int) -> Box:
    return centred(a.all_anchors[2 * number], a.all_anchors[2 * number + 1])


@compiled
def _is_assigned(a: Yolo, place: Place, truth: Box) -> Scalar:
    """A truth goes to the best of all anchors, and to any other that fits better than `iou_thresh`."""
    size, own = centred(truth.width, truth.height), a.mask[place.anchor]
    best, best_overlap = 0, ZERO
    for number in range(a.anchor_count):
        overlap = iou(_anchor(a, number), size)
        if overlap > best_overlap:
            best, best_overlap = number, overlap
    limit = a.rules.iou_thresh
    return best == own or (limit < ONE and size_match(_anchor(a, own), size, a.rules.iou_thresh_kind) > limit)


@compiled
def _limited(change: Scalar, limit: Scalar) -> Scalar:
    return minimum(limit, maximum(-limit, change)) if absolute(change) < LARGEST else ZERO


@compiled
def _iou_pull(a: Yolo, pupil: _Pupil, truth: Box) -> Box:
    coding, box = a.lesson.head.coding, pupil.box
    box = Box(box.x, box.y, box.width if box.width != ZERO else ONE, box.height if box.height != ZERO else ONE)
    x, y, width, height = pull(box, truth, a.rules.iou_loss)
    x, y = x - coding.corner * width, y - coding.corner * height
    if coding.size == EXPONENT:
        width, height = width * exp(pupil.code.width), height * exp(pupil.code.height)
    return Box(x, y, width, height)


@compiled
def _teach_box(a: Yolo, pupil: _Pupil, truth: Box, weight: Scalar) -> None:
    head, rules, step = a.lesson.head, a.rules, a.lesson.head.coding.step
    scale = TWO - truth.width * truth.height
    errors = code_error(head, pupil.place, pupil.code, truth)
    pulls = errors if rules.iou_loss == MSE else _iou_pull(a, pupil, truth)
    for field in range(4):
        change = scale * errors[field]
        if step == 2:
            spread = score_at(head, pupil.start + 2 * field + 1)
            z = errors[field] / spread
            density = exp(-HALF * z * z) / (ROOT_TWO_PI * (spread + SPREAD_FLOOR))
            trust = HALF * scale * density / (density + f32(1e-9))
            change = trust * z / spread
            widening = trust * (z * z / spread - ONE / (spread + SPREAD_FLOOR))
            pupil.delta[2 * field + 1] += _limited(rules.uc_normalizer * widening, rules.max_delta)
        change = weight * rules.iou_normalizer * (change if rules.iou_loss == MSE else pulls[field])
        pupil.delta[step * field] += (
            change if step == 1 and rules.iou_loss == MSE else _limited(change, rules.max_delta)
        )


@compiled
def _teach_class(a: Yolo, pupil: _Pupil, true_class: int) -> Scalar:
    """Gives the class's probability. A second class for the same prediction leaves the first one positive."""
    head, rules, first = a.lesson.head, a.rules, 4 * a.lesson.head.coding.step + 1
    deltas, probability = pupil.delta + first, score_at(head, pupil.start + first + true_class)
    low, weight = HALF * rules.label_smooth_eps, a.class_weights[true_class]
    if deltas[true_class] == ZERO:
        focus = ONE
        weight *= rules.cls_normalizer
        if rules.focal_loss:
            low, focus = ZERO, focal_weight(probability)
            weight = focus
        for k in range(head.coding.classes):
            deltas[k] = focus * (low - score_at(head, pupil.start + first + k))
    deltas[true_class] = weight * (ONE - low - probability)
    return probability


@compiled
def _has_confident_class(head: Head, start: int) -> bool:
    first = start + 4 * head.coding.step + 1
    for index in range(first, first + head.coding.classes):  # noqa: SIM110
        if score_at(head, index) > CONFIDENT_CLASS:
            return True
    return False


@compiled
def _share_among_classes(head: Head, delta: Pointer) -> None:
    box_fields, positives = 4 * head.coding.step, ZERO
    for k in range(head.coding.classes):
        positives += ONE if delta[box_fields + 1 + k] > ZERO else ZERO
    for field in range(box_fields):
        delta[field] /= maximum(ONE, positives)


@compiled
def _teach_by_overlap(a: Yolo, pupil: _Pupil, objectness: Scalar) -> tuple[Scalar, bool]:
    """What the nearest truth alone asks for: δ of the objectness, and whether it trained the box as well."""
    lesson, rules, image = a.lesson, a.rules, pupil.place.image
    gaussian, smooth = lesson.head.coding.step == 2, rules.objectness_smooth != 0
    overlap, row = best_overlap(lesson, a.labels, image, pupil.box)
    target, positive = ZERO, row >= 0 and overlap > rules.truth_thresh
    if row >= 0 and overlap > rules.ignore_thresh and _has_confident_class(lesson.head, pupil.start):
        target = objectness if not smooth else overlap * overlap if gaussian else overlap
        if gaussian and smooth:
            _teach_class(a, pupil, class_of(lesson, a.labels, image, row))
    if positive:
        true_class = class_of(lesson, a.labels, image, row)
        target, weight = overlap * overlap if smooth else ONE, a.class_weights[true_class]
        probability = _teach_class(a, pupil, true_class)
        if smooth:
            pupil.delta[4 * lesson.head.coding.step + 1 + true_class] = weight * (target - probability)
        _teach_box(a, pupil, truth_at(lesson.boxes, image, row), weight)
    return rules.obj_normalizer * (target - objectness), positive


@compiled
def teach_prediction(a: Yolo, index: int) -> None:
    lesson, head, rules = a.lesson, a.lesson.head, a.rules
    place = place_of(head, index)
    start, tally, gaussian = start_in(head.values, head.coding, place), tally_at(lesson, place), head.coding.step == 2
    code, objectness = code_at(head, start), score_at(head, start + 4 * head.coding.step)
    pupil = _Pupil(place, start, code, decode(head, place, code), delta_at(lesson, place))
    change, positive = _teach_by_overlap(a, pupil, objectness)
    owner, row = -1, 0
    while has_truth(lesson.boxes, place.image, row):
        truth = truth_at(lesson.boxes, place.image, row)
        true_class = class_of(lesson, a.labels, place.image, row) if lies_in(head, place, truth) else -1
        if true_class >= 0 and _is_assigned(a, place, truth):
            owner, positive, weight = row, True, a.class_weights[true_class]
            if gaussian or not rules.objectness_smooth or change == ZERO:
                change = weight * rules.obj_normalizer * (ONE - objectness)
            _teach_box(a, pupil, truth, weight)
            tally[CLASS] += _teach_class(a, pupil, true_class)
            tally[CLASS_COUNT] += ONE
            tally_match(tally, pupil.box, truth, objectness)
        row += 1
    if positive and (gaussian or (rules.iou_thresh < ONE and change != ZERO)):
        _share_among_classes(head, pupil.delta)
    pupil.delta[4 * head.coding.step], tally[ANY_OBJECT] = change, objectness
    a.owners.data[index_of(a.owners, place.image, place.row, place.column, place.anchor)] = f32(owner)


@launches.register
def _yolo_loss(op: YoloLoss, *tensors: Tensor) -> list[Launch]:
    x, boxes, anchors, all_anchors, mask, labels, weights, delta, tallies, owners = tensors
    lesson = Lesson(Head.of(x, anchors, op.coding), boxes, delta, tallies)
    a = Yolo(lesson, op.rules, all_anchors.data, all_anchors.width, mask.data, labels.data, weights.data, owners)
    return [*clearing(delta, tallies), Each(teach_prediction, a, *work_of(lesson))]
