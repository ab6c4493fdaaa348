"""Training samples for pairwise ranking."""

import numpy as np

from darknet_cli.data.cache import LruCache
from darknet_cli.data.dense import OrderedSampler, blank_batch
from darknet_cli.data.loader import Batch, BatchRequest
from darknet_cli.data.settings import Augmentation
from darknet_cli.formats.images import ImageArray
from darknet_cli.formats.weights import Floats


class PairSampler(OrderedSampler):
    """Fills "pixels" with two images' channels, and "targets" with two values for each class of `scores`.

    They are 1 and 0 where the first image scores higher, and halves for a tie, as in RankNet (Burges and others, 2005).
    """

    def __init__(self, images: LruCache[ImageArray], scores: Floats, settings: Augmentation, seed: int) -> None:
        super().__init__(len(scores), settings, seed)
        self._images, self._scores = images, scores

    def allocate(self, request: BatchRequest) -> Batch:
        return blank_batch(request, self._settings.channels, (self._scores.shape[1], 2))

    def fill(self, batch: Batch, row: int, request: BatchRequest) -> None:
        first, rng = self._draw(request, row)
        second = self._order.partner(rng)
        batch["pixels"][row] = np.dstack([self._augmented(self._images[index], rng) for index in (first, second)])
        batch["targets"][row] = (1 + np.outer(np.sign(self._scores[first] - self._scores[second]), (1, -1))) / 2
