"""How two boxes overlap, and how Darknet moves one towards the other."""

from math import pi
from typing import NamedTuple

from darknet_cli.graph.losses import CIOU, DIOU, GIOU, IOU
from darknet_cli.kernels.lang.lanes import Scalar, exp, f32, log, maximum, minimum, sqrt
from darknet_cli.kernels.lang.launch import compiled

ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)
TINY = f32(1e-30)
ANGLE_WEIGHT = f32(4 / pi**2)


class Box(NamedTuple):
    """A centre and a size, or a change in them."""

    x: Scalar
    y: Scalar
    width: Scalar
    height: Scalar


@compiled
def centred(width: Scalar, height: Scalar) -> Box:
    return Box(ZERO, ZERO, width, height)


@compiled
def _shared(centre: Scalar, size: Scalar, other: Scalar, other_size: Scalar) -> Scalar:
    """The length that two intervals have in common; negative for the gap between them."""
    high = minimum(centre + HALF * size, other + HALF * other_size)
    return high - maximum(centre - HALF * size, other - HALF * other_size)


@compiled
def _hull(a: Box, b: Box) -> tuple[Scalar, Scalar]:
    """The width and height of the smallest box around both."""
    return (
        a.width + b.width - _shared(a.x, a.width, b.x, b.width),
        a.height + b.height - _shared(a.y, a.height, b.y, b.height),
    )


@compiled
def iou(a: Box, b: Box) -> Scalar:
    width, height = _shared(a.x, a.width, b.x, b.width), _shared(a.y, a.height, b.y, b.height)
    intersection = maximum(width, ZERO) * maximum(height, ZERO)  # No branch: whether boxes meet is hard to predict.
    return intersection / maximum(a.width * a.height + b.width * b.height - intersection, TINY)


@compiled
def giou(a: Box, b: Box) -> Scalar:
    plain = iou(a, b)
    width, height = _hull(a, b)
    union = (a.width * a.height + b.width * b.height) / (ONE + plain)
    return plain - ONE + union / maximum(TINY, width * height)


@compiled
def distance_penalty(a: Box, b: Box, aspect: Scalar, exponent: Scalar) -> Scalar:
    """The squared distance of the centres over the squared diagonal of the hull, to a power."""
    width, height = _hull(a, b)
    across, down, width = (a.x - b.x) * aspect, a.y - b.y, width * aspect
    return exp(exponent * log(maximum(TINY, (across * across + down * down) / (width * width + height * height))))


@compiled
def _angle_between(box: Box, truth: Box) -> Scalar:
    """atan(w/h) of the truth less that of the box. Three halvings bring it within reach of a short series."""
    t = (truth.width * box.height - box.width * truth.height) / (truth.height * box.height + truth.width * box.width)
    for _ in range(3):
        t = t / (ONE + sqrt(ONE + t * t))
    s = t * t
    return f32(8) * t * (ONE - s * (f32(1 / 3) - s * (f32(1 / 5) - s * f32(1 / 7))))


@compiled
def _shape_weight(angle: Scalar, overlap: Scalar) -> Scalar:
    """CIoU's α."""
    mismatch = ANGLE_WEIGHT * angle * angle
    return mismatch / (ONE - overlap + mismatch + f32(1e-6))


@compiled
def size_match(anchor: Box, truth: Box, kind: int) -> Scalar:
    """The overlap of two centred boxes. They are no distance apart, so DIoU is plain IoU."""
    if kind == GIOU:
        return giou(anchor, truth)
    plain = iou(anchor, truth)
    if kind == CIOU:
        angle = _angle_between(anchor, truth)
        return plain - _shape_weight(angle, plain) * ANGLE_WEIGHT * angle * angle
    return plain


class _Slopes(NamedTuple):
    """How the measure changes with each of the areas and lengths that it is made of."""

    intersection: Scalar
    area: Scalar  # The predicted box's.
    hull: Scalar
    distance: Scalar  # Squared, as is the diagonal.
    diagonal: Scalar


class _Axis(NamedTuple):
    """A prediction and its truth along one axis."""

    offset: Scalar  # From the true centre to the predicted one.
    size: Scalar
    true_size: Scalar
    shared: Scalar
    hull: Scalar


@compiled
def _along(slopes: _Slopes, axis: _Axis, across: _Axis) -> tuple[Scalar, Scalar]:
    """The pull on one axis' centre and size. An edge moves the intersection from inside the truth, else the hull."""
    excess = HALF * (axis.size - axis.true_size)
    low, high = axis.offset - excess, axis.offset + excess
    inside, outside = slopes.intersection * across.shared, slopes.hull * across.hull
    low_edge = inside if low > ZERO else outside if low < ZERO else ZERO
    high_edge = inside if high < ZERO else outside if high > ZERO else ZERO
    low_out, high_out = ONE if low < ZERO else ZERO, ONE if high > ZERO else ZERO
    on_centre = TWO * (slopes.distance * axis.offset - slopes.diagonal * axis.hull * (high_out - low_out))
    on_size = TWO * slopes.area * across.size + slopes.diagonal * axis.hull * (high_out + low_out)
    return high_edge - low_edge + on_centre, high_edge + low_edge + on_size


@compiled
def pull(box: Box, truth: Box, kind: int) -> Box:
    """Darknet's gradient of an IoU measure. It is not the exact one, but published settings are tuned to it.

    The pull on a size is doubled, the intersection of separate boxes is not clamped, and the diagonal's terms have the
    signs that they have there.
    """
    width, height = _shared(box.x, box.width, truth.x, truth.width), _shared(box.y, box.height, truth.y, truth.height)
    hull_width, hull_height = _hull(box, truth)
    intersection = width * height
    union = box.width * box.height + truth.width * truth.height - intersection
    by_intersection = by_union = by_hull = by_distance = by_diagonal = turn = ZERO
    if union > ZERO and (kind == IOU or (width > ZERO and height > ZERO)):
        by_intersection, by_union = ONE / union, -intersection / (union * union)
    if kind == GIOU:
        hull = hull_width * hull_height
        by_union, by_hull = by_union + ONE / hull, -union / (hull * hull)
    if kind >= DIOU:
        diagonal = hull_width * hull_width + hull_height * hull_height
        distance = (box.x - truth.x) * (box.x - truth.x) + (box.y - truth.y) * (box.y - truth.y)
        by_distance, by_diagonal = -ONE / diagonal, distance / (diagonal * diagonal)
    if kind == CIOU:
        angle = _angle_between(box, truth)
        turn = TWO * ANGLE_WEIGHT * angle * _shape_weight(angle, intersection / union)
    slopes = _Slopes(by_intersection - by_union, by_union, by_hull, by_distance, by_diagonal)
    horizontal = _Axis(box.x - truth.x, box.width, truth.width, width, hull_width)
    vertical = _Axis(box.y - truth.y, box.height, truth.height, height, hull_height)
    x, w = _along(slopes, horizontal, vertical)
    y, h = _along(slopes, vertical, horizontal)
    return Box(x, y, w + turn * box.height, h - turn * box.width)
