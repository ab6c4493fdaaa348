"""`classifier valid` and its variants: how often the right class is first, or among the first k."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from darknet_cli.data.classes import ClassFinder, ClassifiedImages
from darknet_cli.errors import DarknetError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray
from darknet_cli.inference.batching import Skipped, batches
from darknet_cli.inference.sharding import spread
from darknet_cli.network.network import Network
from darknet_cli.progress import Listener
from darknet_cli.tasks.classifier.scoring import Scorer, answers, best, class_names
from darknet_cli.tasks.classifier.views import Views, centre

_IMAGES_AT_A_TIME = 32


class Accuracy(NamedTuple):
    images: int
    top1: float
    topk: float
    k: int

    def line(self) -> str:
        return f"{self.images - 1}: top 1: {self.top1:f}, top {self.k}: {self.topk:f}"


def top_k_accuracy(
    network: Network, data: DataFile, k: int = 0, skipped: Skipped | None = None, listener: Listener | None = None
) -> Accuracy:
    """Score the network, as its weights are now, on the `valid` list. k defaults to the data file's `top`."""
    accuracy = None
    for running in running_accuracy(network, data, centre, k, skipped or Skipped(), listener):
        accuracy = running[-1]
    if accuracy is None:
        raise DarknetError("none of the images could be used", data.file("valid"))
    return accuracy


def running_accuracy(
    network: Network, data: DataFile, views: Views, k: int, skipped: Skipped, listener: Listener | None = None
) -> Iterator[list[Accuracy]]:
    """The figures after each image, a batch at a time."""
    labels = class_names(network, data, "labels")
    k = min(k or max(data.integer("top", 1), 1), len(labels))
    # Classes are looked up one by one, so that a path which names none costs only its own image.
    images = ClassifiedImages.read(replace(data, own_names=labels), "valid", labelled=False)
    class_of, scorer = ClassFinder(labels), Scorer(network, views)
    eligible = answers(scorer.tree, data)

    def read(index: int) -> tuple[tuple[int, int], ImageArray]:
        class_id = images.classes[index] if images.records else class_of(images.paths[index])
        return (index, class_id), images.image(index, scorer.channels)

    def judge(indices: range, skipped: Skipped) -> Iterator[tuple[int, list[bool]]]:
        for tags, scores in scorer.stream(read, indices, skipped):
            positions, classes = np.transpose(tags)
            yield from zip(positions.tolist(), (best(scores * eligible, k) == classes[:, None]).tolist(), strict=True)

    totals = np.zeros((1, 3))
    for hits in map(np.array, batches(spread(network, len(images), judge, skipped), _IMAGES_AT_A_TIME)):
        totals = totals[-1] + np.column_stack([np.ones(len(hits)), hits[:, 0], hits.any(axis=1)]).cumsum(axis=0)
        if listener:
            listener(int(totals[-1, 0]), len(images))
        yield [Accuracy(int(count), first / count, among / count, k) for count, first, among in totals.tolist()]
