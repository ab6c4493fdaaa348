"""Training samples whose targets are a vector for the image, or masks."""

from collections.abc import Iterator, Sequence

import numpy as np

from darknet_cli.data import pixels
from darknet_cli.data.cache import LruCache
from darknet_cli.data.crops import BLACK, cached_images, random_resized_crop
from darknet_cli.data.loader import Batch, BatchRequest, blank_pixels
from darknet_cli.data.order import SampleOrder, SampleRng
from darknet_cli.data.settings import Augmentation
from darknet_cli.formats.images import ImageArray, read_image
from darknet_cli.formats.targets import runs_of
from darknet_cli.formats.weights import Floats

MAX_INSTANCES = 90


def blank_batch(request: BatchRequest, channels: int, targets: Sequence[int]) -> Batch:
    return {"pixels": blank_pixels(request, channels), "targets": np.zeros((request.count, *targets), np.float32)}


class OrderedSampler:
    """The part of a `Sampler` that says which image each sample shows."""

    def __init__(self, count: int, settings: Augmentation, seed: int) -> None:
        self._count, self._settings, self._order = count, settings, SampleOrder(count, settings, seed)

    def __len__(self) -> int:
        return self._count

    def _draw(self, request: BatchRequest, row: int) -> tuple[int, SampleRng]:
        rng = self._order.rng_for(request.first + row, request.frames)
        return self._order.image(rng), rng

    def _mirrors(self, rng: SampleRng) -> bool:
        return self._settings.flip and rng.geometry.random() < 0.5

    def _augmented(self, image: ImageArray, rng: SampleRng) -> ImageArray:
        """Recoloured, and perhaps mirrored."""
        return pixels.jitter_hsv(image, self._settings, rng.colour)[:, :: -1 if self._mirrors(rng) else 1]


class WholeImageSampler(OrderedSampler):
    """Fills "pixels" from images of the network's size, and "targets" with the image's row of `targets`."""

    def __init__(self, images: LruCache[ImageArray], targets: Floats, settings: Augmentation, seed: int) -> None:
        super().__init__(len(targets), settings, seed)
        self._images, self._targets = images, targets

    def allocate(self, request: BatchRequest) -> Batch:
        return blank_batch(request, self._settings.channels, self._targets.shape[1:])

    def fill(self, batch: Batch, row: int, request: BatchRequest) -> None:
        index, rng = self._draw(request, row)
        batch["pixels"][row], batch["targets"][row] = self._augmented(self._images[index], rng), self._targets[index]


class _CropSampler(OrderedSampler):
    """With a classifier's crop and colours."""

    _cache: LruCache[ImageArray]

    def __init__(self, images: Sequence[str], settings: Augmentation, seed: int) -> None:
        super().__init__(len(images), settings, seed)
        self._images = images

    def _render(self, batch: Batch, row: int, request: BatchRequest) -> tuple[int, ImageArray, pixels.Affine]:
        index, rng = self._draw(request, row)
        image = self._cache[index]
        return index, image, random_resized_crop(batch["pixels"][row], image, self._settings, rng)


class CropSampler(_CropSampler):
    """Fills "pixels" with a random crop, and "targets" with the image's row of `targets`, whatever the crop."""

    def __init__(self, images: Sequence[str], targets: Floats, settings: Augmentation, seed: int) -> None:
        super().__init__(images, settings, seed)
        self._cache = cached_images(lambda index, channels, size: read_image(images[index], channels, size), settings)
        self._targets = targets

    def allocate(self, request: BatchRequest) -> Batch:
        return blank_batch(request, self._settings.channels, self._targets.shape[1:])

    def fill(self, batch: Batch, row: int, request: BatchRequest) -> None:
        index, _, _ = self._render(batch, row, request)
        batch["targets"][row] = self._targets[index]


class _MaskSampler(_CropSampler):
    def __init__(self, images: Sequence[str], output: tuple[int, int, int], settings: Augmentation, seed: int) -> None:
        """`output` is the height and width of the network's output, and the number of classes."""
        super().__init__(images, settings, seed)
        self._output = output
        # Run lengths count the pixels of the whole image, so it is decoded at full size.
        self._cache = LruCache(lambda index: read_image(images[index], settings.channels), lambda image: image.nbytes)

    def _render_with_masks(self, batch: Batch, row: int, request: BatchRequest) -> Iterator[tuple[int, ImageArray]]:
        """The class of each object, and how much of each output pixel it covers, from 0 to 255."""
        index, image, (a, b, c, d, e, f) = self._render(batch, row, request)
        height, width, classes = self._output
        across, down = request.width / width, request.height / height
        source = a * across, b * down, c, d * across, e * down, f
        rows, columns, _ = image.shape
        for label, runs in runs_of(self._images[index], rows * columns, classes):
            mask = np.repeat((np.arange(len(runs)) % 2 * 255).astype(np.uint8), runs).reshape(rows, columns, 1)
            yield label, pixels.warp(mask, source, width, height, BLACK)[..., 0]


class SegmenterSampler(_MaskSampler):
    """Fills "pixels", and "targets" with a mask for each class."""

    def allocate(self, request: BatchRequest) -> Batch:
        return blank_batch(request, self._settings.channels, self._output)

    def fill(self, batch: Batch, row: int, request: BatchRequest) -> None:
        for label, mask in self._render_with_masks(batch, row, request):
            plane = batch["targets"][row, ..., label]
            np.maximum(plane, mask / np.float32(255), out=plane)


class InstanceSampler(_MaskSampler):
    """Fills "pixels", "classes" (ended by -1) and "masks", for the objects that the crop shows."""

    def allocate(self, request: BatchRequest) -> Batch:
        return {
            "pixels": blank_pixels(request, self._settings.channels),
            "classes": np.full((request.count, 1, 1, MAX_INSTANCES), -1, np.float32),
            "masks": np.zeros((request.count, *self._output[:2], MAX_INSTANCES), np.uint8),
        }

    def fill(self, batch: Batch, row: int, request: BatchRequest) -> None:
        shown = (
            (label, mask > 127) for label, mask in self._render_with_masks(batch, row, request) if mask.max() > 127
        )
        for slot, (label, mask) in zip(range(MAX_INSTANCES), shown, strict=False):
            batch["classes"][row, 0, 0, slot] = label
            batch["masks"][row, ..., slot] = mask
