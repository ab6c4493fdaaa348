"""Greedy non-maximum suppression (NMS) and DIoU-NMS: each class of each image is one task.

Candidates leave a max-heap in descending score, and each is tested against the boxes kept before it. Those are held in
a spatial index: a grid of centres for each octave of width and of height. Kept boxes of like shape lie apart, so a
candidate meets only a few, and the work grows as n·log n. The CUDA back end has a kernel of its own, which is
quadratic.
"""

from typing import NamedTuple

from darknet_cli.graph.boxes import (
    ASPECT,
    NMS,
    ROW_FIELDS,
    SETTING_FIELDS,
    THRESH,
    DecodeNms,
    chunk_size,
    queue_size,
)
from darknet_cli.kernels.detection import decode as decoding
from darknet_cli.kernels.detection.decode import DecodeArgs, DecodedBoxes
from darknet_cli.kernels.detection.iou import HALF, ONE, ZERO, Box, distance_penalty, iou
from darknet_cli.kernels.detection.predictions import Head, as_int32, prediction_count
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Scalar, f32, minimum
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor

LINEAR_SCAN_LIMIT = 32  # Up to this many candidates, a linear scan (a grid of one cell) is fastest.
MARGIN = f32(1.001)  # Widens the search beyond any rounding error.


class Candidates(NamedTuple):
    """Stream compaction: in each chunk of `records.live`, the flags are replaced by the live predictions' indices."""

    records: DecodedBoxes
    chunk: int
    chunks: int  # Of one image.
    counts: Pointer


class NmsWorkspace(NamedTuple):
    """Each task's workspace of `size` items: scores, prediction indices, list links, then each cell's list head."""

    floats: Pointer
    integers: Pointer
    size: int
    kept: Pointer  # How many boxes each task kept.


class NmsArgs(NamedTuple):
    candidates: Candidates
    queues: NmsWorkspace
    settings: Pointer
    distance_exponent: float
    ends: Pointer
    rows: Pointer


class _Queue(NamedTuple):
    scores: Pointer
    indices: Pointer
    links: Pointer  # For each kept prediction, the next in its cell or −1.
    cells: Pointer


@compiled
def filter_chunk(a: Candidates, index: int) -> None:
    image = index // a.chunks
    first, live = (index - image * a.chunks) * a.chunk, a.records.live + image * a.records.per_image
    count = 0
    for prediction in range(first, min(first + a.chunk, a.records.per_image)):
        if live[prediction]:
            live[first + count] = prediction
            count += 1
    a.counts[index] = count


@compiled
def queue_of(a: NmsArgs, task: int) -> _Queue:
    start, capacity = task * a.queues.size, a.candidates.records.per_image
    indices = a.queues.integers + (start + capacity)
    return _Queue(a.queues.floats + start, indices, indices + capacity, indices + 2 * capacity)


@compiled
def record_of(records: DecodedBoxes, image: int, prediction: int) -> Pointer:
    return records.data + (image * records.per_image + prediction) * (4 + records.classes)


@compiled
def box_of(records: DecodedBoxes, image: int, prediction: int) -> Box:
    record = record_of(records, image, prediction)
    return Box(record[0], record[1], record[2], record[3])


@compiled
def _gather_candidates(a: Candidates, queue: _Queue, image: int, k: int, thresh: Scalar) -> int:
    count = 0
    for chunk in range(a.chunks):
        first = image * a.records.per_image + chunk * a.chunk
        for slot in range(first, first + a.counts[image * a.chunks + chunk]):
            score = record_of(a.records, image, a.records.live[slot])[4 + k]
            if score > thresh:
                queue.scores[count], queue.indices[count] = score, a.records.live[slot]
                count += 1
    return count


@compiled
def ranks_before(score: Scalar, prediction: int, other_score: Scalar, other_prediction: int) -> Scalar:
    return (score > other_score) | ((score == other_score) & (prediction < other_prediction))


@compiled
def _sift_down(queue: _Queue, hole: int, source: int, size: int) -> None:
    """Heap sift-down: fill a hole with the entry at `source`, moved down to its place."""
    scores, indices = queue.scores, queue.indices
    score, prediction = scores[source], indices[source]
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        other = min(child + 1, size - 1)
        child += 1 if ranks_before(scores[other], indices[other], scores[child], indices[child]) else 0
        if ranks_before(score, prediction, scores[child], indices[child]):
            break
        scores[hole], indices[hole] = scores[child], indices[child]
        hole = child
    scores[hole], indices[hole] = score, prediction


@compiled
def _grid_size(size: Scalar, finest: int) -> int:
    """The side of the finest grid whose cells are at least as large as this."""
    side = 1
    while side < finest and size * f32(2 * side) <= ONE:
        side *= 2
    return side


@compiled
def _cell_of(position: Scalar, side: int) -> int:
    return int(minimum(position * f32(side), f32(side - 1))) if position > ZERO else 0


@compiled
def _cell_index(centre: Scalar, size: Scalar, finest: int) -> int:
    """A box's cell index along one axis. Its grid's cells follow the 1 + 2 + 4 + … of the coarser grids."""
    side = _grid_size(size, finest)
    return side - 1 + _cell_of(centre, side)


@compiled
def suppresses(a: NmsArgs, image: int, kept: Box, box: Box) -> bool:
    """Whether a kept box suppresses another: their IoU, less any DIoU penalty, exceeds the NMS threshold."""
    limit, aspect = a.settings[image * SETTING_FIELDS + NMS], a.settings[image * SETTING_FIELDS + ASPECT]
    overlap = iou(box, kept)
    if overlap > limit and a.distance_exponent != ZERO:
        overlap -= distance_penalty(box, kept, aspect, a.distance_exponent)
    return overlap > limit  # type: ignore[no-any-return]


@compiled
def _search_range(centre: Scalar, size: Scalar, factor: Scalar, side: int) -> tuple[int, int]:
    """The range of cells to search along one axis.

    An IoU above t needs sides within a factor of 1/t, and centres within (1/t − 1)/2 of this box's sides.
    """
    reach = HALF * (factor - ONE) * size
    return side - 1 + _cell_of(centre - reach, side), side + _cell_of(centre + reach, side)


@compiled
def _is_suppressed_in_row(
    a: NmsArgs, queue: _Queue, image: int, box: Box, factor: Scalar, row: int, finest: int
) -> bool:
    side, coarsest = _grid_size(box.width / factor, finest), _grid_size(box.width * factor, finest)
    while side >= coarsest:
        first, end = _search_range(box.x, box.width, factor, side)
        for column in range(first, end):
            prediction = queue.cells[row * (2 * finest - 1) + column]
            while prediction >= 0:
                if suppresses(a, image, box_of(a.candidates.records, image, prediction), box):
                    return True
                prediction = queue.links[prediction]
        side //= 2
    return False


@compiled
def _is_suppressed(a: NmsArgs, queue: _Queue, image: int, box: Box, finest: int) -> bool:
    factor = MARGIN / a.settings[image * SETTING_FIELDS + NMS]
    side, coarsest = _grid_size(box.height / factor, finest), _grid_size(box.height * factor, finest)
    while side >= coarsest:
        first, end = _search_range(box.y, box.height, factor, side)
        for row in range(first, end):
            if _is_suppressed_in_row(a, queue, image, box, factor, row, finest):
                return True
        side //= 2
    return False


@compiled
def suppress_class(a: NmsArgs, task: int) -> None:
    """NMS for one class of one image. Kept boxes fill the queue from its end, in the space that the heap frees."""
    records, queue = a.candidates.records, queue_of(a, task)
    image = task // records.classes
    count = _gather_candidates(
        a.candidates, queue, image, task - image * records.classes, a.settings[image * SETTING_FIELDS + THRESH]
    )
    finest, slot = 1, records.per_image
    while count > LINEAR_SCAN_LIMIT and (4 * finest - 1) ** 2 <= count:
        finest *= 2
    for cell in range(min(count, (2 * finest - 1) ** 2)):
        queue.cells[cell] = -1
    for hole in range(count // 2 - 1, -1, -1):
        _sift_down(queue, hole, hole, count)
    for size in range(count - 1, -1, -1):
        prediction = queue.indices[0]
        _sift_down(queue, 0, size, size)
        box = box_of(records, image, prediction)
        if a.settings[image * SETTING_FIELDS + NMS] <= ZERO or not _is_suppressed(a, queue, image, box, finest):
            slot -= 1
            cell = _cell_index(box.y, box.height, finest) * (2 * finest - 1) + _cell_index(box.x, box.width, finest)
            queue.indices[slot] = prediction
            queue.links[prediction], queue.cells[cell] = queue.cells[cell], prediction
    a.queues.kept[task] = records.per_image - slot


@compiled
def write_row(a: NmsArgs, row_index: int, image: int, k: int, prediction: int) -> None:
    row, records = a.rows + row_index * ROW_FIELDS, a.candidates.records
    box, score = box_of(records, image, prediction), record_of(records, image, prediction)[4 + k]
    row[0], row[1], row[2] = f32(k), f32(prediction), score
    row[3], row[4], row[5], row[6] = box


@compiled
def pack_class(a: NmsArgs, task: int) -> None:
    records, queue, kept = a.candidates.records, queue_of(a, task), a.queues.kept[task]
    image = task // records.classes
    k = task - image * records.classes
    if kept == 0 and k < records.classes - 1:
        return
    first = 0
    for earlier in range(task):
        first += a.queues.kept[earlier]
    if k == records.classes - 1:
        a.ends[image] = first + kept
    for rank in range(kept):
        write_row(a, first + rank, image, k, queue.indices[records.per_image - 1 - rank])


@launches.register
def _decode_nms(op: DecodeNms, settings: Tensor, class_map: Tensor | None, *tensors: Tensor) -> list[Launch]:
    *inputs, output, record_space, candidate_space, queue_space = tensors
    heads = [
        Head.of(x, anchors, head.encoding) for x, anchors, head in zip(inputs[::3], inputs[1::3], op.heads, strict=True)
    ]
    batch, tasks = settings.batch, settings.batch * op.classes
    count = sum(map(prediction_count, heads)) // batch
    records = DecodedBoxes(record_space.data, as_int32(candidate_space), count, op.classes)

    steps: list[Launch] = []
    first = 0
    for head, (_, bounded, min_objectness), tree in zip(heads, op.heads, inputs[2::3], strict=True):
        score = decoding.score_objectness if op.by_objectness else decoding.scorer(tree, class_map)
        tables = (table and table.data for table in (tree, class_map))
        args = DecodeArgs(head, score, bounded, min_objectness, first, settings.data, records, *tables)
        steps.append(Each(decoding.decode_prediction, args, prediction_count(head), 16))
        first += prediction_count(head) // batch

    chunk = chunk_size(count)
    candidates = Candidates(records, chunk, ceil_div(count, chunk), records.live + batch * count)
    queues = NmsWorkspace(
        queue_space.data + tasks, as_int32(queue_space) + tasks, queue_size(count), as_int32(queue_space)
    )
    a = NmsArgs(candidates, queues, settings.data, op.distance_exponent, as_int32(output), output.data + batch)
    return [
        *steps,
        Each(filter_chunk, candidates, batch * candidates.chunks, chunk),
        Each(suppress_class, a, tasks, count),
        Each(pack_class, a, tasks, 16),
    ]
