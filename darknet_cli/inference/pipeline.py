"""The inference pipeline: shard, decode, batch, run. Every command and API call that takes images enters here.

Each stage is a generator over the one before. The entry points differ in how many stages their input still needs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from darknet_cli.data.threads import prefetch
from darknet_cli.formats.images import ImageArray, read_image
from darknet_cli.inference.batching import MAX_QUEUED_BYTES, BatchPlan, bounded_batches, plan_batches, run_batched
from darknet_cli.inference.reading import Skipped, decode_ahead
from darknet_cli.inference.sharding import Shard
from darknet_cli.network.network import Network
from darknet_cli.progress import progress

Output = TypeVar("Output")
Item = TypeVar("Item")


class Predictor(ABC, Generic[Output]):
    """The last stage: it turns a batch of images into an output for each."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.channels = network.architecture.net.channels
        self.threads = network.store.backend.threads

    @abstractmethod
    def prepare(self, count: int) -> BatchPlan:
        """Plan for about so many images, and compile for that plan before several threads ask for it."""

    @abstractmethod
    def run(self, plan: BatchPlan, images: list[ImageArray]) -> Iterable[Output]:
        """One batch of a prepared plan. Each of the plan's streams may call this at the same time."""


class ImageResult(NamedTuple, Generic[Output]):
    position: int  # In the list, from 0, with skipped images counted.
    path: str
    image: ImageArray
    output: Output
    seconds: float

    @property
    def size(self) -> tuple[int, int]:
        """The image's width and height."""
        return self.image.shape[1], self.image.shape[0]


def predict_files(
    predictor: Predictor[Output],
    paths: Sequence[str],
    skipped: Skipped,
    read: Callable[[int, int], ImageArray] | None = None,
    show_progress: bool = True,
) -> Iterator[ImageResult[Output]]:
    """Every rank gets a result for each readable image, in order. With several ranks, images keep only their size.

    `read(position, channels)` supplies images that are not files of their own, such as CIFAR's.
    """

    def decode(position: int) -> tuple[int, ImageArray]:
        return position, read(position, predictor.channels) if read else read_image(paths[position], predictor.channels)

    shard = Shard(len(paths), skipped, split=not predictor.network.architecture.is_recurrent)
    plan = predictor.prepare(len(shard.positions))
    positions = progress(shard.positions) if show_progress else shard.positions
    decoded = decode_ahead(decode, positions, shard.skip, predictor.threads, plan.batch)
    results = (
        (position, ImageResult(position, paths[position], image[..., :0] if shard.is_split else image, output, seconds))
        for position, image, output, seconds in run_batched(partial(predictor.run, plan), decoded, plan)
    )
    return shard.gather(results)


def predict_iterable(
    predictor: Predictor[Output],
    sources: Iterable[Item],
    decode: Callable[[Item], ImageArray | None],
    lock: AbstractContextManager[object],
) -> Iterator[tuple[ImageArray, Output]]:
    """For an iterable of unknown length, which may block. It runs in chunks, and `lock` is held only while one does.

    A source that decodes to None is left out.
    """
    decoded = (image for image in prefetch(decode, sources, predictor.threads) if image is not None)
    size = plan_batches(predictor.network).min_images
    for chunk in bounded_batches(decoded, size, lambda image: image, MAX_QUEUED_BYTES):
        with lock:
            outputs = predict(predictor, chunk)
        yield from zip(chunk, outputs, strict=True)


def predict_stream(
    predictor: Predictor[Output], decoded: Iterable[tuple[Item, ImageArray]], count: int
) -> Iterator[tuple[Item, Output]]:
    """For about `count` decoded images, such as a video's frames, each with an item that goes with its output."""
    plan = predictor.prepare(count)
    return ((item, output) for item, _, output, _ in run_batched(partial(predictor.run, plan), decoded, plan))


def predict(predictor: Predictor[Output], images: Sequence[ImageArray]) -> list[Output]:
    """For decoded images that are all in memory."""
    return [output for _, output in predict_stream(predictor, enumerate(images), len(images))]
