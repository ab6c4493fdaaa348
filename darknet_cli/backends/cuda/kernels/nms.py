"""NMS with a block for each class of each image. It replaces the portable one, in which one thread does all that.

The result is the same: ties in score go to the lower prediction number.
"""

from darknet_cli.backends.cuda.kernels.threads import (
    block_index,
    block_size,
    count_up,
    narrow,
    shared_floats,
    synchronize,
    thread_index,
)
from darknet_cli.graph.boxes import NMS, SETTING_FIELDS, THRESH
from darknet_cli.kernels.detection.iou import ZERO
from darknet_cli.kernels.detection.nms import (
    NmsArgs,
    box_of,
    covers,
    precedes,
    queue_of,
    record_of,
    write_row,
)
from darknet_cli.kernels.lang.launch import compiled

GONE = -1


@compiled
def _gather(a: NmsArgs, task: int, image: int, k: int) -> int:
    """List the candidates, in whatever order they are found."""
    records, queue, counter = a.sieve.records, queue_of(a, task), a.queues.kept + task
    live, thresh = records.live + image * records.per_image, a.settings[image * SETTING_FIELDS + THRESH]
    if thread_index() == 0:
        counter[0] = 0
    synchronize()
    for first in range(thread_index(), records.per_image, 8 * block_size()):
        flags = 0
        for bit in range(
            8
        ):  # Few predictions are live, so the time goes in waiting for these loads: start them at once.
            number = first + bit * block_size()
            flags |= (live[min(number, records.per_image - 1)] & (number < records.per_image)) << bit
        number = first
        while flags:
            if flags & 1:
                score = record_of(records, image, number)[4 + k]
                if score > thresh:
                    slot = count_up(counter)
                    queue.scores[slot], queue.numbers[slot] = score, number
            flags, number = flags >> 1, number + block_size()
    synchronize()
    return narrow(counter[0])


@compiled
def suppress_in_block(a: NmsArgs) -> None:
    task, records = block_index()[0], a.sieve.records
    image = task // records.classes
    k, queue = task - image * records.classes, queue_of(a, task)
    count, ranked = _gather(a, task, image, k), queue.links
    for slot in range(thread_index(), count, block_size()):
        rank, score, number = 0, queue.scores[slot], queue.numbers[slot]
        for other in range(count):
            rank += 1 if precedes(queue.scores[other], queue.numbers[other], score, number) else 0
        ranked[rank] = number
    synchronize()
    kept, suppressing = 0, a.settings[image * SETTING_FIELDS + NMS] > ZERO
    for rank in range(count):
        number = ranked[rank]
        if number != GONE:
            if thread_index() == 0:
                queue.numbers[kept] = number
            kept += 1
            if suppressing:
                best = box_of(records, image, number)
                for later in range(rank + 1 + thread_index(), count, block_size()):
                    if ranked[later] != GONE and covers(a, image, best, box_of(records, image, ranked[later])):
                        ranked[later] = GONE
                synchronize()
    if thread_index() == 0:
        a.queues.kept[task] = kept


@compiled
def pack_in_block(a: NmsArgs) -> None:
    task, records, shared = block_index()[0], a.sieve.records, shared_floats()
    image = task // records.classes
    k, kept = task - image * records.classes, a.queues.kept[task]
    if kept == 0 and k < records.classes - 1:
        return
    mine = 0
    for earlier in range(thread_index(), task, block_size()):
        mine += a.queues.kept[earlier]
    shared[thread_index()] = mine
    synchronize()
    first = 0
    for thread in range(min(task, block_size())):
        first += narrow(shared[thread])
    if k == records.classes - 1 and thread_index() == 0:
        a.ends[image] = first + kept
    for rank in range(thread_index(), kept, block_size()):
        number = queue_of(a, task).numbers[rank]
        write_row(a, first + rank, image, k, number)
