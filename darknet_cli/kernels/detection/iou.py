"""Intersection over union (IoU) and its variants, with Darknet's gradients of them.

GIoU is from Rezatofighi and others (2019); DIoU, CIoU and DIoU-NMS are from Zheng and others (2020).
"""

from math import pi
from typing import NamedTuple

from darknet_cli.graph.losses import CIOU, DIOU, GIOU, IOU
from darknet_cli.kernels.lang.lanes import Scalar, exp, f32, log, maximum, minimum, sqrt
from darknet_cli.kernels.lang.launch import compiled

ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)
TINY = f32(1e-30)
CIOU_V_SCALE = f32(4 / pi**2)


class Box(NamedTuple):
    """A box as centre and size (cx, cy, w, h), or a gradient with respect to those."""

    x: Scalar
    y: Scalar
    width: Scalar
    height: Scalar


@compiled
def centred(width: Scalar, height: Scalar) -> Box:
    return Box(ZERO, ZERO, width, height)


@compiled
def _intersection_1d(centre: Scalar, size: Scalar, other: Scalar, other_size: Scalar) -> Scalar:
    """The length of two intervals' intersection; negative for the gap between them."""
    high = minimum(centre + HALF * size, other + HALF * other_size)
    return high - maximum(centre - HALF * size, other - HALF * other_size)


@compiled
def _enclosing_size(a: Box, b: Box) -> tuple[Scalar, Scalar]:
    """The width and height of the smallest enclosing box."""
    return (
        a.width + b.width - _intersection_1d(a.x, a.width, b.x, b.width),
        a.height + b.height - _intersection_1d(a.y, a.height, b.y, b.height),
    )


@compiled
def iou(a: Box, b: Box) -> Scalar:
    width, height = _intersection_1d(a.x, a.width, b.x, b.width), _intersection_1d(a.y, a.height, b.y, b.height)
    intersection = maximum(width, ZERO) * maximum(height, ZERO)  # No branch: whether boxes meet is hard to predict.
    return intersection / maximum(a.width * a.height + b.width * b.height - intersection, TINY)


@compiled
def giou(a: Box, b: Box) -> Scalar:
    plain = iou(a, b)
    width, height = _enclosing_size(a, b)
    union = (a.width * a.height + b.width * b.height) / (ONE + plain)
    return plain - ONE + union / maximum(TINY, width * height)


@compiled
def distance_penalty(a: Box, b: Box, aspect: Scalar, exponent: Scalar) -> Scalar:
    """DIoU's penalty: the squared centre distance over the enclosing box's squared diagonal, to a power."""
    width, height = _enclosing_size(a, b)
    across, down, width = (a.x - b.x) * aspect, a.y - b.y, width * aspect
    return exp(exponent * log(maximum(TINY, (across * across + down * down) / (width * width + height * height))))


@compiled
def _aspect_angle(box: Box, gt: Box) -> Scalar:
    """CIoU's aspect term, atan(w/h) of the ground truth less that of the box.

    The angle is halved three times (argument reduction), so that a short Taylor series of atan suffices.
    """
    t = (gt.width * box.height - box.width * gt.height) / (gt.height * box.height + gt.width * box.width)
    for _ in range(3):
        t = t / (ONE + sqrt(ONE + t * t))
    s = t * t
    return f32(8) * t * (ONE - s * (f32(1 / 3) - s * (f32(1 / 5) - s * f32(1 / 7))))


@compiled
def _ciou_alpha(angle: Scalar, overlap: Scalar) -> Scalar:
    """CIoU's α."""
    v = CIOU_V_SCALE * angle * angle
    return v / (ONE - overlap + v + f32(1e-6))


@compiled
def anchor_iou(anchor: Box, gt: Box, kind: int) -> Scalar:
    """Anchor matching: the IoU variant of two centred boxes. Their distance is zero, so DIoU is plain IoU."""
    if kind == GIOU:
        return giou(anchor, gt)
    plain = iou(anchor, gt)
    if kind == CIOU:
        angle = _aspect_angle(anchor, gt)
        return plain - _ciou_alpha(angle, plain) * CIOU_V_SCALE * angle * angle
    return plain


class _Partials(NamedTuple):
    """The partial derivatives of the IoU variant by the areas and lengths that it is made of."""

    intersection: Scalar
    area: Scalar  # The predicted box's.
    enclosing: Scalar
    distance: Scalar  # Squared, as is the diagonal.
    diagonal: Scalar


class _Axis(NamedTuple):
    """A prediction and its ground truth along one axis."""

    offset: Scalar  # From the true centre to the predicted one.
    size: Scalar
    gt_size: Scalar
    intersection: Scalar
    enclosing: Scalar


@compiled
def _axis_grad(partials: _Partials, axis: _Axis, across: _Axis) -> tuple[Scalar, Scalar]:
    """The gradient of one axis' centre and size.

    An edge that lies inside the ground truth moves the intersection, and one outside it the enclosing box.
    """
    excess = HALF * (axis.size - axis.gt_size)
    low, high = axis.offset - excess, axis.offset + excess
    inside, outside = partials.intersection * across.intersection, partials.enclosing * across.enclosing
    low_edge = inside if low > ZERO else outside if low < ZERO else ZERO
    high_edge = inside if high < ZERO else outside if high > ZERO else ZERO
    low_out, high_out = ONE if low < ZERO else ZERO, ONE if high > ZERO else ZERO
    on_centre = TWO * (partials.distance * axis.offset - partials.diagonal * axis.enclosing * (high_out - low_out))
    on_size = TWO * partials.area * across.size + partials.diagonal * axis.enclosing * (high_out + low_out)
    return high_edge - low_edge + on_centre, high_edge + low_edge + on_size


@compiled
def iou_grad(box: Box, gt: Box, kind: int) -> Box:
    """Darknet's gradient of IoU, GIoU, DIoU or CIoU. It is not the exact one, but published settings are tuned to it.

    The gradient of a size is doubled, the intersection of disjoint boxes is not clamped, and the diagonal's terms keep
    Darknet's signs.
    """
    width, height = (
        _intersection_1d(box.x, box.width, gt.x, gt.width),
        _intersection_1d(box.y, box.height, gt.y, gt.height),
    )
    enclosing_width, enclosing_height = _enclosing_size(box, gt)
    intersection = width * height
    union = box.width * box.height + gt.width * gt.height - intersection
    d_intersection = d_union = d_enclosing = d_distance = d_diagonal = d_aspect = ZERO
    if union > ZERO and (kind == IOU or (width > ZERO and height > ZERO)):
        d_intersection, d_union = ONE / union, -intersection / (union * union)
    if kind == GIOU:
        enclosing = enclosing_width * enclosing_height
        d_union, d_enclosing = d_union + ONE / enclosing, -union / (enclosing * enclosing)
    if kind >= DIOU:
        diagonal = enclosing_width * enclosing_width + enclosing_height * enclosing_height
        distance = (box.x - gt.x) * (box.x - gt.x) + (box.y - gt.y) * (box.y - gt.y)
        d_distance, d_diagonal = -ONE / diagonal, distance / (diagonal * diagonal)
    if kind == CIOU:
        angle = _aspect_angle(box, gt)
        d_aspect = TWO * CIOU_V_SCALE * angle * _ciou_alpha(angle, intersection / union)
    partials = _Partials(d_intersection - d_union, d_union, d_enclosing, d_distance, d_diagonal)
    horizontal = _Axis(box.x - gt.x, box.width, gt.width, width, enclosing_width)
    vertical = _Axis(box.y - gt.y, box.height, gt.height, height, enclosing_height)
    x, w = _axis_grad(partials, horizontal, vertical)
    y, h = _axis_grad(partials, vertical, horizontal)
    return Box(x, y, w + d_aspect * box.height, h - d_aspect * box.width)
