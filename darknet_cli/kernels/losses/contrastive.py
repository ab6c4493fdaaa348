"""The supervised contrastive loss of [contrastive] (Khosla and others, 2020), as Darknet's δ.

Its samples are the embeddings at a [yolo] layer's positives, labelled by track id. Similarity is the cosine.
"""

from typing import NamedTuple

from darknet_cli.graph.losses import ContrastiveLoss, ContrastiveOptions
from darknet_cli.kernels.detection.iou import ONE, TINY, TWO, ZERO
from darknet_cli.kernels.detection.predictions import AnchorCell, as_int32
from darknet_cli.kernels.lang.lanes import Scalar, exp, f32, index_of, maximum, minimum, sqrt
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.losses.ground_truth import TRACK, label_at, zero_fill

MAX_PROBABILITY = f32(0.9999)


class ContrastiveArgs(NamedTuple):
    x: Tensor
    size: int  # Of one embedding.
    assignments: Tensor
    boxes: Tensor
    options: ContrastiveOptions
    delta: Tensor
    accuracy_flags: Tensor
    counts: Pointer  # Of each image's samples.
    samples: Pointer  # Their flat indices, by image, anchor, row and column. Each image has a slot per prediction.
    denominators: Pointer  # Each sample's softmax denominator: Σ e^(similarity/T) over those that it is paired with.


class _Sample(NamedTuple):
    flat_index: int
    cell: AnchorCell
    embedding: Pointer
    label: Pointer


@compiled
def _slots_per_image(a: ContrastiveArgs) -> int:
    return a.accuracy_flags.width


@compiled
def _anchor_cell_of(a: ContrastiveArgs, flat_index: int) -> AnchorCell:
    line = flat_index // a.x.width
    plane = line // a.x.height
    return AnchorCell(
        plane // a.assignments.channels, line % a.x.height, flat_index % a.x.width, plane % a.assignments.channels
    )


@compiled
def _assigned_gt(a: ContrastiveArgs, cell: AnchorCell) -> int:
    return int(a.assignments.data[index_of(a.assignments, cell.image, cell.row, cell.column, cell.anchor)])


@compiled
def _sample(a: ContrastiveArgs, slot: int) -> _Sample:
    cell = _anchor_cell_of(a, a.samples[slot])
    embedding = a.x.data + index_of(a.x, cell.image, cell.row, cell.column, cell.anchor * a.size)
    return _Sample(slot, cell, embedding, label_at(a.boxes, cell.image, _assigned_gt(a, cell)))


@compiled
def _is_used(a: ContrastiveArgs, slot: int) -> Scalar:
    return slot % _slots_per_image(a) < a.counts[slot // _slots_per_image(a)]


@compiled
def _next_slot(a: ContrastiveArgs, slot: int) -> int:
    """The first used slot after this one, or −1."""
    slot += 1
    while slot < a.x.batch * _slots_per_image(a):
        if _is_used(a, slot):
            return slot
        slot = (slot // _slots_per_image(a) + 1) * _slots_per_image(a)
    return -1


@compiled
def _are_paired(a: ContrastiveArgs, one: _Sample, other: _Sample) -> bool:
    same_step = one.cell.image // a.options.sequences == other.cell.image // a.options.sequences
    return one.flat_index != other.flat_index and same_step and one.label[0] == other.label[0]


@compiled
def _dot(a: ContrastiveArgs, one: _Sample, other: _Sample) -> Scalar:
    total = ZERO
    for k in range(a.size):
        total += one.embedding[k] * other.embedding[k]
    return total


@compiled
def _cosine_similarity(a: ContrastiveArgs, one: _Sample, other: _Sample) -> Scalar:
    return _dot(a, one, other) / maximum(TINY, sqrt(_dot(a, one, one)) * sqrt(_dot(a, other, other)))


@compiled
def list_samples(a: ContrastiveArgs, image: int) -> None:
    first, count = image * _slots_per_image(a), 0
    for flat_index in range(first, first + _slots_per_image(a)):
        if _assigned_gt(a, _anchor_cell_of(a, flat_index)) >= 0:
            a.samples[first + count] = flat_index
            count += 1
    a.counts[image] = count


@compiled
def score_sample(a: ContrastiveArgs, slot: int) -> None:
    """A sample's softmax denominator, and whether it is correct: its nearest neighbour is of its own track."""
    if not _is_used(a, slot):
        return
    one, total, nearest_positive, nearest_negative = _sample(a, slot), ZERO, -TWO, -TWO
    other_slot = _next_slot(a, -1)
    while other_slot >= 0:
        other = _sample(a, other_slot)
        if _are_paired(a, one, other):
            similarity = _cosine_similarity(a, one, other)
            total += exp(similarity / a.options.temperature)
            if one.label[TRACK] == other.label[TRACK]:
                nearest_positive = maximum(nearest_positive, similarity)
            else:
                nearest_negative = maximum(nearest_negative, similarity)
        other_slot = _next_slot(a, other_slot)
    a.denominators[slot] = total
    if minimum(nearest_positive, nearest_negative) > -TWO:
        flags = a.accuracy_flags.data + index_of(a.accuracy_flags, one.cell.image, 0, slot % _slots_per_image(a), 0)
        flags[0], flags[1] = ONE, ONE if nearest_positive > nearest_negative else ZERO


@compiled
def _add_pair_grad(
    a: ContrastiveArgs, one: _Sample, other: _Sample, target: Scalar, times: int, delta: Pointer
) -> None:
    """Add one pair's term to an embedding's δ, weighted by the target less the pair's softmax probability."""
    similarity = _cosine_similarity(a, one, other)
    own = exp(similarity / a.options.temperature)
    rest = a.denominators[other.flat_index] - own
    weight = f32(times) * (target - (own / rest if own <= rest else MAX_PROBABILITY))
    for k in range(a.size):
        delta[k] += weight * (other.embedding[k] - similarity * one.embedding[k])


@compiled
def contrastive_loss_grad(a: ContrastiveArgs, slot: int) -> None:
    """Negatives are taken in order, once for each positive, until `max_negatives` have counted."""
    if not _is_used(a, slot):
        return
    one, positives, negatives = _sample(a, slot), -1, 0
    delta = a.delta.data + index_of(a.delta, one.cell.image, one.cell.row, one.cell.column, one.cell.anchor * a.size)
    other_slot = _next_slot(a, -1)
    while other_slot >= 0:
        other = _sample(a, other_slot)
        if one.label[TRACK] == other.label[TRACK]:
            positives += 1
        elif _are_paired(a, one, other):
            negatives += 1
        other_slot = _next_slot(a, other_slot)
    other_slot, rank = _next_slot(a, -1) if positives > 0 else -1, 0
    while other_slot >= 0:
        other = _sample(a, other_slot)
        if _are_paired(a, one, other):
            target, times = ONE, 1
            if one.label[TRACK] != other.label[TRACK]:
                rank += 1
                target, times = ZERO, min(positives, (a.options.max_negatives - rank + negatives) // negatives)
            if times > 0:
                _add_pair_grad(a, one, other, target, times, delta)
        other_slot = _next_slot(a, other_slot)
    scale = a.options.cls_normalizer / maximum(TINY, f32(positives) * a.options.temperature * sqrt(_dot(a, one, one)))
    for k in range(a.size):
        delta[k] = minimum(a.options.max_delta, maximum(-a.options.max_delta, scale * delta[k]))


@launches.register
def _contrastive_loss(op: ContrastiveLoss, *tensors: Tensor) -> list[Launch]:
    x, assignments, boxes, delta, accuracy_flags, lists, denominators = tensors
    size, counts = x.channels // assignments.channels, as_int32(lists)
    a = ContrastiveArgs(
        x, size, assignments, boxes, op.options, delta, accuracy_flags, counts, counts + x.batch, denominators.data
    )
    return [
        *zero_fill(delta, accuracy_flags),
        Each(list_samples, a, x.batch, accuracy_flags.width),
        Each(score_sample, a, assignments.shape.size, size),
        Each(contrastive_loss_grad, a, assignments.shape.size, size),
    ]
