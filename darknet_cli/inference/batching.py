"""Batching for throughput: the batch size, and how many streams run batches side by side (as OpenVINO's do)."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple, TypeVar

from darknet_cli.data.threads import prefetch
from darknet_cli.formats.images import ImageArray
from darknet_cli.network.network import Network

Item = TypeVar("Item")
Output = TypeVar("Output")

MAX_QUEUED_BYTES = 128 << 20  # Of images that wait for the streams, so that memory does not grow with the cores.
_MAX_BATCH = 32
_MIN_BATCHES_PER_STREAM = 4  # With fewer, the streams that idle at the list's end cost more than streams gain.


class BatchPlan(NamedTuple):
    """`streams` threads each run batches of up to `batch` images."""

    batch: int = 1
    streams: int = 1

    @property
    def min_images(self) -> int:
        """The shortest list that keeps every stream busy."""
        return self.batch * (self.streams * _MIN_BATCHES_PER_STREAM if self.streams > 1 else 1)


def plan_batches(network: Network, count: int = sys.maxsize) -> BatchPlan:
    """Batches that keep the device busy and fit its cache. A network has only three plans, as each is compiled."""
    if network.architecture.is_recurrent or count <= 1:
        return BatchPlan()  # A recurrent network needs the state that the image before left.
    net, backend = network.architecture.net, network.store.backend
    pixels = 16 * 416 * 416 if backend.is_gpu else 256 * 256
    batch = max(1, min(pixels // max(net.width * net.height, 1), _MAX_BATCH))
    multi_stream = BatchPlan(batch, backend.max_streams)
    return multi_stream if count >= multi_stream.min_images else BatchPlan(batch)


def run_batched(
    run: Callable[[list[ImageArray]], Iterable[Output]], decoded: Iterable[tuple[Item, ImageArray]], plan: BatchPlan
) -> Iterator[tuple[Item, ImageArray, Output, float]]:
    """Each item and image in order, with its output and its share of the device's time, in seconds."""

    def timed(batch: list[tuple[Item, ImageArray]]) -> list[tuple[Item, ImageArray, Output, float]]:
        start = time.perf_counter()
        outputs = run([image for _, image in batch])
        seconds = (time.perf_counter() - start) / len(batch) / plan.streams
        return [(item, image, output, seconds) for (item, image), output in zip(batch, outputs, strict=True)]

    if plan.streams == 1:
        return chain.from_iterable(map(timed, batches(decoded, plan.batch)))
    jobs = bounded_batches(decoded, plan.batch, itemgetter(1), MAX_QUEUED_BYTES / (plan.streams + 2))
    return chain.from_iterable(prefetch(timed, jobs, plan.streams, ahead=plan.streams + 1))


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def bounded_batches(
    items: Iterable[Item], size: int, image_of: Callable[[Item], ImageArray], max_bytes: float
) -> Iterator[list[Item]]:
    """A batch ends early once its images take so many bytes."""
    batch, held = list[Item](), 0
    for item in items:
        batch.append(item)
        held += image_of(item).nbytes
        if len(batch) == size or held >= max_bytes:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch
