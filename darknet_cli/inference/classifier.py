"""The predictor for classifiers, and for any network whose outputs are wanted as they are."""

from collections import defaultdict
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray
from darknet_cli.formats.tree import Tree
from darknet_cli.inference.batching import BatchPlan, batches, plan_batches
from darknet_cli.inference.forward import Forward
from darknet_cli.inference.pipeline import Predictor
from darknet_cli.inference.views import Size, View, Views, centre, full_size, multi_scale
from darknet_cli.layers.heads.hierarchy import absolute_probabilities
from darknet_cli.layers.heads.softmax import Softmax
from darknet_cli.network.network import Network

Scores = NDArray[np.float32]

_GROUPED_BY_SIZE = 32  # When the network follows each image's size, so many images share the cost of resizing it.


class ClassificationPredictor(Predictor[Scores]):
    """A network's flattened outputs, averaged over each image's views (test-time augmentation).

    Under a tree the scores are absolute probabilities, unless they are to be `raw`.
    """

    def __init__(self, network: Network, views: Views = centre, layer: int | None = None, raw: bool = False) -> None:
        super().__init__(network)
        self.size = network.architecture.net.width, network.architecture.net.height
        self.tree = None if raw else _class_tree(network)
        self._layer, self._views, self._resizes = layer, views, views in (full_size, multi_scale)
        # Each holds its own packed copy of the weights, so only a few are kept.
        self._forward = lru_cache(maxsize=5)(self._new_forward)

    def _new_forward(self, size: Size, plan: BatchPlan) -> Forward:
        width, height = size
        return Forward(self.network, plan.batch, width, height, self._layer, streams=plan.streams).build_for_images()

    def prepare(self, count: int) -> BatchPlan:
        if self._resizes:
            return BatchPlan(min(max(count, 1), _GROUPED_BY_SIZE))
        # An image's views can fill a batch, but they stay in one stream.
        views = count * len(self._views(self.size, self.size))
        plan = BatchPlan(plan_batches(self.network, views).batch, plan_batches(self.network, count).streams)
        self._forward(self.size, plan)
        return plan

    def run(self, plan: BatchPlan, images: list[ImageArray]) -> Scores:
        by_size: defaultdict[Size, list[tuple[int, View]]] = defaultdict(list)
        for index, image in enumerate(images):
            for view in self._views((image.shape[1], image.shape[0]), self.size):
                by_size[view.size].append((index, view))
        owners, outputs = [], []
        for size, jobs in by_size.items():
            forward = self._forward(size, BatchPlan() if self._resizes else plan)
            for batch in batches(jobs, forward.shape.batch):
                inputs = [images[index] for index, _ in batch]
                outputs.append(forward.images(inputs, [view.geometry for _, view in batch]).reshape(len(batch), -1))
                owners += [index for index, _ in batch]
        if len({output.shape[1] for output in outputs}) > 1:
            raise DarknetError("the number of this network's outputs changes with its size; end it with [avgpool]")
        rows = np.concatenate(outputs)[np.argsort(owners, kind="stable")]
        if self.tree:
            rows = absolute_probabilities(self.tree, rows)
        mean: Scores = rows.reshape(len(images), -1, rows.shape[1]).mean(axis=1)
        return mean


def _class_tree(network: Network) -> Tree | None:
    trees = (layer.tree for layer in reversed(network.architecture.layers) if isinstance(layer, Softmax))
    return next(trees, None)


def top_k(scores: Scores, k: int) -> NDArray[np.intp]:
    """The classes with the highest scores, best first. Of equal scores the lower class comes first."""
    return np.argsort(-scores, axis=-1, kind="stable")[..., :k]
