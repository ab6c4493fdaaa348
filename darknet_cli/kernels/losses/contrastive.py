"""δ of [contrastive]. Its samples are the embeddings at a [yolo] layer's positives, labelled by track."""

from typing import NamedTuple

from darknet_cli.graph.losses import ContrastiveLoss, ContrastiveOptions
from darknet_cli.kernels.detection.iou import ONE, TINY, TWO, ZERO
from darknet_cli.kernels.detection.predictions import Place, integers
from darknet_cli.kernels.lang.lanes import Scalar, exp, f32, index_of, maximum, minimum, sqrt
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.losses.ground_truth import TRACK, clearing, label_at

GREATEST_SHARE = f32(0.9999)


class Contrast(NamedTuple):
    x: Tensor
    size: int  # Of one embedding.
    owners: Tensor
    boxes: Tensor
    rules: ContrastiveOptions
    delta: Tensor
    verdicts: Tensor
    counts: Pointer  # Of each image's samples.
    samples: Pointer  # Their numbers, counted by image, anchor, row and column. Each image has room for all of its own.
    totals: Pointer  # For each sample, the sum of e^(similarity/T) over those that it is paired with.


class _Sample(NamedTuple):
    number: int
    place: Place
    embedding: Pointer
    label: Pointer


@compiled
def _room(a: Contrast) -> int:
    return a.verdicts.width


@compiled
def _place_of(a: Contrast, number: int) -> Place:
    line = number // a.x.width
    plane = line // a.x.height
    return Place(plane // a.owners.channels, line % a.x.height, number % a.x.width, plane % a.owners.channels)


@compiled
def _owner(a: Contrast, place: Place) -> int:
    return int(a.owners.data[index_of(a.owners, place.image, place.row, place.column, place.anchor)])


@compiled
def _sample(a: Contrast, slot: int) -> _Sample:
    place = _place_of(a, a.samples[slot])
    embedding = a.x.data + index_of(a.x, place.image, place.row, place.column, place.anchor * a.size)
    return _Sample(slot, place, embedding, label_at(a.boxes, place.image, _owner(a, place)))


@compiled
def _is_used(a: Contrast, slot: int) -> Scalar:
    return slot % _room(a) < a.counts[slot // _room(a)]


@compiled
def _next_slot(a: Contrast, slot: int) -> int:
    """The first used slot after this one, or −1."""
    slot += 1
    while slot < a.x.batch * _room(a):
        if _is_used(a, slot):
            return slot
        slot = (slot // _room(a) + 1) * _room(a)
    return -1


@compiled
def _are_paired(a: Contrast, one: _Sample, other: _Sample) -> bool:
    same_step = one.place.image // a.rules.streams == other.place.image // a.rules.streams
    return one.number != other.number and same_step and one.label[0] == other.label[0]


@compiled
def _dot(a: Contrast, one: _Sample, other: _Sample) -> Scalar:
    total = ZERO
    for k in range(a.size):
        total += one.embedding[k] * other.embedding[k]
    return total


@compiled
def _similarity(a: Contrast, one: _Sample, other: _Sample) -> Scalar:
    return _dot(a, one, other) / maximum(TINY, sqrt(_dot(a, one, one)) * sqrt(_dot(a, other, other)))


@compiled
def list_samples(a: Contrast, image: int) -> None:
    first, count = image * _room(a), 0
    for number in range(first, first + _room(a)):
        if _owner(a, _place_of(a, number)) >= 0:
            a.samples[first + count] = number
            count += 1
    a.counts[image] = count


@compiled
def survey_sample(a: Contrast, slot: int) -> None:
    """A sample is right if it is more like one of its own track than like any other."""
    if not _is_used(a, slot):
        return
    one, total, nearest_own, nearest_other = _sample(a, slot), ZERO, -TWO, -TWO
    rival = _next_slot(a, -1)
    while rival >= 0:
        other = _sample(a, rival)
        if _are_paired(a, one, other):
            similarity = _similarity(a, one, other)
            total += exp(similarity / a.rules.temperature)
            if one.label[TRACK] == other.label[TRACK]:
                nearest_own = maximum(nearest_own, similarity)
            else:
                nearest_other = maximum(nearest_other, similarity)
        rival = _next_slot(a, rival)
    a.totals[slot] = total
    if minimum(nearest_own, nearest_other) > -TWO:
        verdict = a.verdicts.data + index_of(a.verdicts, one.place.image, 0, slot % _room(a), 0)
        verdict[0], verdict[1] = ONE, ONE if nearest_own > nearest_other else ZERO


@compiled
def _draw(a: Contrast, one: _Sample, other: _Sample, target: Scalar, times: int, delta: Pointer) -> None:
    """Turn an embedding towards another, by how far that one's share of attention falls short of the target."""
    similarity = _similarity(a, one, other)
    own = exp(similarity / a.rules.temperature)
    rest = a.totals[other.number] - own
    weight = f32(times) * (target - (own / rest if own <= rest else GREATEST_SHARE))
    for k in range(a.size):
        delta[k] += weight * (other.embedding[k] - similarity * one.embedding[k])


@compiled
def teach_sample(a: Contrast, slot: int) -> None:
    """Negatives are taken in order, once for each positive, until `most_negatives` have counted."""
    if not _is_used(a, slot):
        return
    one, positives, negatives = _sample(a, slot), -1, 0
    delta = a.delta.data + index_of(
        a.delta, one.place.image, one.place.row, one.place.column, one.place.anchor * a.size
    )
    rival = _next_slot(a, -1)
    while rival >= 0:
        other = _sample(a, rival)
        if one.label[TRACK] == other.label[TRACK]:
            positives += 1
        elif _are_paired(a, one, other):
            negatives += 1
        rival = _next_slot(a, rival)
    rival, rank = _next_slot(a, -1) if positives > 0 else -1, 0
    while rival >= 0:
        other = _sample(a, rival)
        if _are_paired(a, one, other):
            target, times = ONE, 1
            if one.label[TRACK] != other.label[TRACK]:
                rank += 1
                target, times = ZERO, min(positives, (a.rules.most_negatives - rank + negatives) // negatives)
            if times > 0:
                _draw(a, one, other, target, times, delta)
        rival = _next_slot(a, rival)
    scale = a.rules.cls_normalizer / maximum(TINY, f32(positives) * a.rules.temperature * sqrt(_dot(a, one, one)))
    for k in range(a.size):
        delta[k] = minimum(a.rules.max_delta, maximum(-a.rules.max_delta, scale * delta[k]))


@launches.register
def _contrastive_loss(op: ContrastiveLoss, *tensors: Tensor) -> list[Launch]:
    x, owners, boxes, delta, verdicts, lists, totals = tensors
    size, counts = x.channels // owners.channels, integers(lists)
    a = Contrast(x, size, owners, boxes, op.rules, delta, verdicts, counts, counts + x.batch, totals.data)
    return [
        *clearing(delta, verdicts),
        Each(list_samples, a, x.batch, verdicts.width),
        Each(survey_sample, a, owners.shape.size, size),
        Each(teach_sample, a, owners.shape.size, size),
    ]
