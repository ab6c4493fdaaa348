"""From images to class scores: the one way in for every classifier command."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from operator import length_hint
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray
from darknet_cli.formats.names import read_names
from darknet_cli.formats.tree import Tree
from darknet_cli.inference.batching import Pace, Skipped, batches, pace_for, paced, readable
from darknet_cli.inference.forward import Forward
from darknet_cli.layers.heads.hierarchy import absolute_probabilities
from darknet_cli.layers.heads.softmax import Softmax
from darknet_cli.network.network import Network
from darknet_cli.tasks.classifier.views import Size, View, Views, centre, scales, whole

Item = TypeVar("Item")
Tag = TypeVar("Tag")
Scores = NDArray[np.float32]

_GROUPED_BY_SIZE = 32  # When the network follows each image's size, so many images share the cost of resizing it.


class Scorer:
    """A network's outputs, averaged over each image's views.

    Under a tree the scores are absolute probabilities, unless they are to be `raw`.
    """

    def __init__(self, network: Network, views: Views = centre, layer: int | None = None, raw: bool = False) -> None:
        net = network.architecture.net
        self.channels, self.size = net.channels, (net.width, net.height)
        self.tree = None if raw else hierarchy(network)
        self._network, self._layer, self._views, self._resizes = network, layer, views, views in (whole, scales)
        # Each holds its own packed copy of the weights, so only a few are kept.
        self._forward = lru_cache(maxsize=5)(self._new_forward)

    def _new_forward(self, size: Size, pace: Pace) -> Forward:
        width, height = size
        return Forward(self._network, pace.batch, width, height, self._layer, streams=pace.streams).build_for_images()

    def score(self, images: Sequence[ImageArray]) -> Scores:
        """A row for each image."""
        return np.concatenate([scores for _, scores in self.score_each(enumerate(images), len(images))])

    def score_each(self, tagged: Iterable[tuple[Tag, ImageArray]], count: int) -> Iterator[tuple[list[Tag], Scores]]:
        """The tags and the scores of about `count` images, some at a time."""
        pace = self._pace(count)
        if not self._resizes:
            self._forward(self.size, pace)  # Before several threads ask for it.
        chunks = Pace(min(max(count, 1), _GROUPED_BY_SIZE)) if self._resizes else pace
        for chunk, scores, _ in paced(partial(self._score, pace=pace), tagged, chunks):
            yield [tag for tag, _ in chunk], scores

    def stream(
        self, read: Callable[[Item], tuple[Tag, ImageArray]], items: Iterable[Item], skipped: Skipped
    ) -> Iterator[tuple[list[Tag], Scores]]:
        """`score_each` for what `read` gives. It reads ahead while the network runs."""
        count = length_hint(items)
        return self.score_each(readable(read, items, skipped, self._pace(count).batch), count)

    def _pace(self, count: int) -> Pace:
        if self._resizes:
            return Pace()
        # An image's views can fill a batch, but they stay in one stream.
        views = count * len(self._views(self.size, self.size))
        return Pace(pace_for(self._network, views).batch, pace_for(self._network, count).streams)

    def _score(self, images: Sequence[ImageArray], pace: Pace) -> Scores:
        by_size: defaultdict[Size, list[tuple[int, View]]] = defaultdict(list)
        for index, image in enumerate(images):
            for view in self._views((image.shape[1], image.shape[0]), self.size):
                by_size[view.size].append((index, view))
        owners, outputs = [], []
        for size, jobs in by_size.items():
            forward = self._forward(size, pace)
            for batch in batches(jobs, forward.shape.batch):
                shown = [images[index] for index, _ in batch]
                outputs.append(forward.images(shown, [view.placement for _, view in batch]).reshape(len(batch), -1))
                owners += [index for index, _ in batch]
        if len({output.shape[1] for output in outputs}) > 1:
            raise DarknetError("the number of this network's outputs changes with its size; end it with [avgpool]")
        rows = np.concatenate(outputs)[np.argsort(owners, kind="stable")]
        if self.tree:
            rows = absolute_probabilities(self.tree, rows)
        mean: Scores = rows.reshape(len(images), -1, rows.shape[1]).mean(axis=1)
        return mean


def hierarchy(network: Network) -> Tree | None:
    trees = (layer.tree for layer in reversed(network.architecture.layers) if isinstance(layer, Softmax))
    return next(trees, None)


def output_count(network: Network) -> int:
    return math.prod(network.architecture.shapes[-1])


def class_names(network: Network, data: DataFile, key: str) -> list[str]:
    """One for each output. The file may go on past `classes`, as ImageNet's lists do."""
    if network.architecture.heads:
        raise DarknetError("this network is a detector; use `darknet detector`", network.architecture.path)
    outputs = output_count(network)
    if (classes := data.integer("classes", outputs)) != outputs:
        raise data.error("classes", f"classes={classes}, but the network has {outputs} outputs; make them agree")
    if "classes" in data.values and len(names := data.names(key)) >= outputs:
        return names[:outputs]
    return data.names(key, classes=outputs)


def best(scores: Scores, count: int) -> NDArray[np.intp]:
    """The classes with the highest scores, best first. Of equal scores the lower class comes first."""
    return np.argsort(-scores, axis=-1, kind="stable")[..., :count]


def answers(tree: Tree | None, data: DataFile) -> NDArray[np.bool_]:
    """The classes that may be an answer. An inner node always outscores its children."""
    if "leaves" not in data.values:
        return tree.leaves if tree else np.ones(1, bool)
    if tree is None:
        raise data.error("leaves", "`leaves` picks nodes of a tree, but the cfg has no [softmax] with tree=")
    if not (leaves := np.isin(tree.names, read_names(data.file("leaves")))).any():
        raise DarknetError("none of these names is a node of the cfg's tree", data.file("leaves"))
    return leaves
