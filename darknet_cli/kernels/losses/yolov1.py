"""δ of YOLOv1's [detection], and the targets of its March 2015 form. A cell learns one truth: the first in it."""

from typing import NamedTuple

from darknet_cli.graph.losses import ALL_CLASSES, ANY_OBJECT, CLASS, CellTargets, YoloV1Loss, YoloV1Options
from darknet_cli.kernels.detection.iou import ONE, ZERO, Box, iou
from darknet_cli.kernels.detection.predictions import Head, Place, code_at, decode, place_of, start_in
from darknet_cli.kernels.lang.lanes import Scalar, f32, get, index_of, pixel_at
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.losses.ground_truth import (
    NO_BOX,
    Lesson,
    clearing,
    code_error,
    delta_at,
    has_truth,
    label_at,
    line_of,
    tally_at,
    tally_match,
    truth_at,
    work_of,
)

SMALL_AREA = f32(0.1)


class Grid(NamedTuple):
    lesson: Lesson
    rules: YoloV1Options
    noise: Tensor
    seen: Pointer


class Cells(NamedTuple):
    boxes: Tensor
    background: bool
    targets: Tensor
    light: Tensor


@compiled
def _truth_in_cell(boxes: Tensor, side: int, image: int, cell_row: int, cell_column: int) -> int:
    """The row of the cell's truth, or −1."""
    row = 0
    while has_truth(boxes, image, row):
        truth = truth_at(boxes, image, row)
        if truth.x < NO_BOX and line_of(truth.x, side) == cell_column and line_of(truth.y, side) == cell_row:
            return row
        row += 1
    return -1


@compiled
def _squared_distance(a: Box, b: Box) -> Scalar:
    total = ZERO
    for field in range(4):
        total += (a[field] - b[field]) * (a[field] - b[field])
    return total


@compiled
def _responsible(a: Grid, place: Place, truth: Box) -> int:
    """The cell's box with the best IoU or, if none overlaps the truth, the nearest."""
    head = a.lesson.head
    if a.seen[0] < a.rules.random_until:
        return line_of(get(a.noise.data, index_of(a.noise, place.image, place.row, place.column, 0)), head.per_pixel)
    if a.rules.forced:
        return 1 if truth.width * truth.height < SMALL_AREA else 0
    best, best_merit = 0, ZERO
    for anchor in range(head.per_pixel):
        rival = Place(place.image, place.row, place.column, anchor)
        box = decode(head, rival, code_at(head, start_in(head.values, head.coding, rival)))
        overlap = iou(box, truth)
        merit = overlap if overlap > ZERO else -_squared_distance(box, truth)
        if anchor == 0 or merit > best_merit:
            best, best_merit = anchor, merit
    return best


@compiled
def teach_grid(a: Grid, index: int) -> None:
    lesson, head, rules = a.lesson, a.lesson.head, a.rules
    place = place_of(head, index)
    start, delta, tally = start_in(head.values, head.coding, place), delta_at(lesson, place), tally_at(lesson, place)
    confidence = get(head.values.data, start + 4)
    delta[4], tally[ANY_OBJECT] = -rules.noobject_scale * confidence, confidence
    row = _truth_in_cell(lesson.boxes, head.values.width, place.image, place.row, place.column)
    if row < 0:
        return
    truth, true_class = truth_at(lesson.boxes, place.image, row), int(label_at(lesson.boxes, place.image, row)[0])
    if _responsible(a, place, truth) != place.anchor:
        return
    code = code_at(head, start)
    box, error = decode(head, place, code), code_error(head, place, code, truth)
    for field in range(4):
        delta[field] = rules.coord_scale * error[field]
    delta[4] = rules.object_scale * ((iou(box, truth) if rules.rescore else ONE) - confidence)
    for k in range(head.coding.classes):
        probability, target = get(head.values.data, start + 5 + k), ONE if k == true_class else ZERO
        delta[5 + k] = rules.class_scale * (target - probability)
        tally[CLASS] += target * probability
        tally[ALL_CLASSES] += probability
    tally_match(tally, box, truth, confidence)


@launches.register
def _grid_loss(op: YoloV1Loss, *tensors: Tensor) -> list[Launch]:
    x, boxes, anchors, noise, seen, delta, tallies = tensors
    lesson = Lesson(Head.of(x, anchors, op.coding), boxes, delta, tallies)
    return [*clearing(delta, tallies), Each(teach_grid, Grid(lesson, op.rules, noise, seen.data), *work_of(lesson))]


@compiled
def fill_cell(a: Cells, cell: int) -> None:
    image, row, column = pixel_at(a.targets, cell)
    target, side, classes = (
        a.targets.data + index_of(a.targets, image, row, column, 0),
        a.targets.width,
        a.light.channels,
    )
    own = _truth_in_cell(a.boxes, side, image, row, column)
    true_class = int(label_at(a.boxes, image, own)[0]) if own >= 0 else classes - 1 if a.background else -1
    for k in range(classes):
        target[k] = ONE if k == true_class else ZERO
    if own >= 0:
        truth = truth_at(a.boxes, image, own)
        target[classes], target[classes + 1] = truth.y * f32(side) - f32(row), truth.x * f32(side) - f32(column)
        target[classes + 2], target[classes + 3] = truth.height, truth.width


@compiled
def shade_class(a: Cells, index: int) -> None:
    """A cell next to an object is not told off for naming that object's class."""
    cell, side = index // a.light.channels, a.light.width
    k = index - cell * a.light.channels
    image, row, column = pixel_at(a.light, cell)
    nearby = ZERO
    for other_row in range(max(row - 1, 0), min(row + 2, side)):
        for other_column in range(max(column - 1, 0), min(column + 2, side)):
            nearby += a.targets.data[index_of(a.targets, image, other_row, other_column, k)]
    own = a.targets.data[index_of(a.targets, image, row, column, k)]
    dark = nearby > ZERO and own == ZERO and k < a.light.channels - 1
    a.light.data[index_of(a.light, image, row, column, k)] = ZERO if dark else ONE


@launches.register
def _cell_targets(op: CellTargets, boxes: Tensor, targets: Tensor, light: Tensor) -> list[Launch]:
    a = Cells(boxes, op.background, targets, light)
    return [*clearing(targets), Each(fill_cell, a, targets.shape.pixels, 64), Each(shade_class, a, light.shape.size, 9)]
