"""Training samples for localisation: one box for each image."""

from collections.abc import Sequence

import numpy as np

from darknet_cli.data import pixels
from darknet_cli.data.crops import cached_images
from darknet_cli.data.dense import OrderedSampler, blank_batch
from darknet_cli.data.loader import Batch, BatchRequest
from darknet_cli.data.settings import Augmentation
from darknet_cli.formats.images import read_image
from darknet_cli.formats.targets import box_of


class OneBoxSampler(OrderedSampler):
    """Fills "pixels", and "targets" with cx, cy, w, h and a one-hot class. The box follows the jitter and the flip."""

    def __init__(self, images: Sequence[str], classes: int, settings: Augmentation, seed: int) -> None:
        super().__init__(len(images), settings, seed)
        self._cache = cached_images(lambda index, channels, size: read_image(images[index], channels, size), settings)
        self._classes, self._boxes = classes, np.stack([box_of(image, classes or None) for image in images])

    def allocate(self, request: BatchRequest) -> Batch:
        return blank_batch(request, self._settings.channels, (4 + self._classes,))

    def fill(self, batch: Batch, row: int, request: BatchRequest) -> None:
        index, rng = self._draw(request, row)
        image, jitter, (label, x, y, w, h) = self._cache[index], self._settings.jitter, self._boxes[index].tolist()
        # Each edge moves in or out, but never into the box.
        left, top, right, bottom = (
            min(rng.geometry.uniform(-jitter, jitter), room)
            for room in (x - w / 2, y - h / 2, 1 - x - w / 2, 1 - y - h / 2)
        )
        across, down, (rows, columns, _) = 1 - left - right, 1 - top - bottom, image.shape
        if self._mirrors(rng):
            left, across = 1 - right, -across
        source = across * columns / request.width, 0, left * columns, 0, down * rows / request.height, top * rows
        warped = pixels.warp(image, source, request.width, request.height, None)
        batch["pixels"][row] = pixels.jitter_hsv(warped, self._settings, rng.colour)
        batch["targets"][row, :4] = (x - left) / across, (y - top) / down, w / abs(across), h / down
        batch["targets"][row, 4:] = np.arange(self._classes) == label
