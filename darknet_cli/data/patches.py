"""Training samples for networks that turn an image into an image."""

from collections.abc import Callable

import cv2
import numpy as np

from darknet_cli.data import pixels
from darknet_cli.data.cache import LruCache
from darknet_cli.data.dense import OrderedSampler, blank_batch
from darknet_cli.data.loader import Batch, BatchRequest
from darknet_cli.data.settings import Augmentation
from darknet_cli.formats.images import ImageArray, as_image

# A patch is a small part of its image, so decoding would take longer than training without these two.
_PATCHES_PER_IMAGE = 4
_CACHE_BYTES = 256 << 20


def downscale(image: ImageArray, width: int, height: int) -> ImageArray:
    """By area averaging, as a coarser sensor would see it."""
    return as_image(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))


class PatchSampler(OrderedSampler):
    """Fills "pixels" and "targets" from one random window on a source and a target image of equal size.

    The window is the larger of the network's input and its `output` (height, width, channels).
    """

    def __init__(
        self,
        count: int,
        load: Callable[[int], tuple[ImageArray, ImageArray]],
        output: tuple[int, int, int],
        settings: Augmentation,
        seed: int,
    ) -> None:
        super().__init__(count, settings, seed)
        self._output = output
        self._pairs = LruCache(
            load, lambda pair: pair[0].nbytes + pair[1].nbytes * (pair[1] is not pair[0]), _CACHE_BYTES
        )

    def allocate(self, request: BatchRequest) -> Batch:
        return blank_batch(request, self._settings.channels, self._output)

    def fill(self, batch: Batch, row: int, request: BatchRequest) -> None:
        number, (height, width, _) = request.first + row, self._output
        pair = self._pairs[self._order.image(self._order.rng_for(number // _PATCHES_PER_IMAGE))]
        rng, window = self._order.rng_for(number), (max(height, request.height), max(width, request.width))
        rows, columns = (
            _random_span(length, side, rng.geometry.random())
            for length, side in zip(pair[0].shape, window, strict=False)
        )
        step = -1 if self._mirrors(rng) else 1
        source, target = (_padded(image[rows, columns], *window)[:, ::step] for image in pair)
        source = downscale(source, request.width, request.height)
        batch["pixels"][row] = pixels.jitter_hsv(source, self._settings, rng.colour)
        np.divide(downscale(target, width, height), np.float32(255), out=batch["targets"][row])


def _random_span(length: int, side: int, fraction: float) -> slice:
    start = int(fraction * (max(length - side, 0) + 1))
    return slice(start, start + side)


def _padded(image: ImageArray, height: int, width: int) -> ImageArray:
    """An image that is smaller than the window is continued by reflection."""
    missing = height - image.shape[0], width - image.shape[1]
    return as_image(cv2.copyMakeBorder(image, 0, missing[0], 0, missing[1], cv2.BORDER_REFLECT))
