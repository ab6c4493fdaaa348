"""Greedy non-maximum suppression (NMS), with a block for each class of each image where the portable one has a thread.

The result is the same: ties in score go to the lower prediction number. The time is quadratic in a class's candidates.
"""

from darknet_cli.backends.cuda.kernels.threads import (
    atomic_increment,
    block_index,
    block_size,
    i32,
    shared_floats,
    sync_threads,
    thread_index,
)
from darknet_cli.graph.boxes import NMS, SETTING_FIELDS, THRESH
from darknet_cli.kernels.detection.iou import ZERO
from darknet_cli.kernels.detection.nms import (
    NmsArgs,
    box_of,
    queue_of,
    ranks_before,
    record_of,
    suppresses,
    write_row,
)
from darknet_cli.kernels.lang.launch import compiled

SUPPRESSED = -1


@compiled
def _gather_candidates(a: NmsArgs, task: int, image: int, k: int) -> int:
    """List the candidates, in whatever order they are found."""
    records, queue, counter = a.candidates.records, queue_of(a, task), a.queues.kept + task
    live, thresh = records.live + image * records.per_image, a.settings[image * SETTING_FIELDS + THRESH]
    if thread_index() == 0:
        counter[0] = 0
    sync_threads()
    for first in range(thread_index(), records.per_image, 8 * block_size()):
        flags = 0
        # Few predictions are live, so the time goes in waiting for these loads: start them at once.
        for bit in range(8):
            prediction = first + bit * block_size()
            flags |= (live[min(prediction, records.per_image - 1)] & (prediction < records.per_image)) << bit
        prediction = first
        while flags:
            if flags & 1:
                score = record_of(records, image, prediction)[4 + k]
                if score > thresh:
                    slot = atomic_increment(counter)
                    queue.scores[slot], queue.indices[slot] = score, prediction
            flags, prediction = flags >> 1, prediction + block_size()
    sync_threads()
    return i32(counter[0])


@compiled
def nms_kernel(a: NmsArgs) -> None:
    """A rank sort by score; then each surviving box in turn suppresses the later ones, which the threads share out."""
    task, records = block_index()[0], a.candidates.records
    image = task // records.classes
    k, queue = task - image * records.classes, queue_of(a, task)
    count, ranked = _gather_candidates(a, task, image, k), queue.links
    for slot in range(thread_index(), count, block_size()):
        rank, score, prediction = 0, queue.scores[slot], queue.indices[slot]
        for other in range(count):
            rank += 1 if ranks_before(queue.scores[other], queue.indices[other], score, prediction) else 0
        ranked[rank] = prediction
    sync_threads()
    kept, suppressing = 0, a.settings[image * SETTING_FIELDS + NMS] > ZERO
    for rank in range(count):
        prediction = ranked[rank]
        if prediction != SUPPRESSED:
            if thread_index() == 0:
                queue.indices[kept] = prediction
            kept += 1
            if suppressing:
                best = box_of(records, image, prediction)
                for later in range(rank + 1 + thread_index(), count, block_size()):
                    if ranked[later] != SUPPRESSED and suppresses(
                        a, image, best, box_of(records, image, ranked[later])
                    ):
                        ranked[later] = SUPPRESSED
                sync_threads()
    if thread_index() == 0:
        a.queues.kept[task] = kept


@compiled
def compact_kernel(a: NmsArgs) -> None:
    """Stream compaction: write the kept boxes of all classes one after another, by a prefix sum of their counts."""
    task, records, shared = block_index()[0], a.candidates.records, shared_floats()
    image = task // records.classes
    k, kept = task - image * records.classes, a.queues.kept[task]
    if kept == 0 and k < records.classes - 1:
        return
    mine = 0
    for earlier in range(thread_index(), task, block_size()):
        mine += a.queues.kept[earlier]
    shared[thread_index()] = mine
    sync_threads()
    first = 0
    for thread in range(min(task, block_size())):
        first += i32(shared[thread])
    if k == records.classes - 1 and thread_index() == 0:
        a.ends[image] = first + kept
    for rank in range(thread_index(), kept, block_size()):
        prediction = queue_of(a, task).indices[rank]
        write_row(a, first + rank, image, k, prediction)
