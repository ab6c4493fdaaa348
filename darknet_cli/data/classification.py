"""Training samples for classifiers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from darknet_cli.data import pixels
from darknet_cli.data.classes import ClassifiedImages
from darknet_cli.data.crops import Region, cached_images, random_resized_crop
from darknet_cli.data.loader import Batch, BatchRequest, blank_pixels
from darknet_cli.data.order import SampleOrder, SampleRng
from darknet_cli.data.settings import Augmentation
from darknet_cli.formats.images import ImageArray
from darknet_cli.formats.tree import Tree

# The target of an output that the loss must leave alone.
MASKED = -1234
_DEFAULT_BLUR = 15

# Each image in a sample, with the share of the area that it takes.
_Shares = list[tuple[int, float]]


class ClassifierSampler:
    """Fills "pixels", and "targets" with one value for each label. `parents` gives the tree of a hierarchy."""

    def __init__(
        self, images: ClassifiedImages, settings: Augmentation, seed: int, parents: Sequence[int] | None = None
    ) -> None:
        self._settings = settings
        self._outputs = len(images.labels)
        self._classes = images.classes
        # A classifier's contrastive pair differs in everything but the image.
        pairing = replace(settings, contrastive_jit_flip=True, contrastive_color=True)
        self._order = SampleOrder(len(images), pairing, seed)
        self._cache = cached_images(images.image, settings, len(images))
        self._parents = None if parents is None else [int(parent) for parent in parents]
        self._groups = Tree([], np.array(self._parents or [], np.int32)).groups

    def __len__(self) -> int:
        return len(self._classes)

    def allocate(self, request: BatchRequest) -> Batch:
        targets = np.zeros((request.count, 1, 1, self._outputs), np.float32)
        return {"pixels": blank_pixels(request, self._settings.channels), "targets": targets}

    def fill(self, batch: Batch, row: int, request: BatchRequest) -> None:
        canvas, settings = batch["pixels"][row], self._settings.eased_if(request.eased)
        rng = self._order.rng_for(request.first + row, request.frames)
        first = self._order.image(rng)
        mixes = settings.mixes
        mix = rng.mixing.choice(mixes) if mixes and rng.mixing.random() < 0.5 else None
        if mix == "mosaic":
            shares = self._mosaic(canvas, first, rng)
        else:
            random_resized_crop(canvas, self._cache[first], settings, rng)
            shares = [(first, 1.0)]
            if mix:
                second = self._order.partner(rng)
                share = (self._mixup if mix == "mixup" else self._cutmix)(canvas, self._cache[second], rng)
                shares = [(first, 1 - share), (second, share)]
        if settings.blur > 0 and rng.colour.random() < 0.25:
            canvas[:] = pixels.blur(canvas, _DEFAULT_BLUR if settings.blur == 1 else settings.blur)
        self._write_targets(batch["targets"][row, 0, 0], shares)

    def _mosaic(self, canvas: ImageArray, first: int, rng: SampleRng) -> _Shares:
        height, width, _ = canvas.shape
        x, y = pixels.random_cut(rng.mixing, width), pixels.random_cut(rng.mixing, height)
        shares: _Shares = []
        for region in Region(0, 0, x, y), Region(x, 0, width, y), Region(0, y, x, height), Region(x, y, width, height):
            index = self._order.partner(rng) if shares else first
            random_resized_crop(canvas, self._cache[index], self._settings, rng, region)
            shares.append((index, (region.right - region.left) * (region.bottom - region.top) / (width * height)))
        return shares

    def _mixup(self, canvas: ImageArray, image: ImageArray, rng: SampleRng) -> float:
        other = np.empty_like(canvas)
        random_resized_crop(other, image, self._settings, rng)
        canvas[:] = pixels.average(canvas, other)
        return 0.5

    def _cutmix(self, canvas: ImageArray, image: ImageArray, rng: SampleRng) -> float:
        height, width, _ = canvas.shape
        across, down = (int(length * rng.mixing.uniform(0.3, 0.8)) for length in (width, height))
        left, top = rng.mixing.randint(0, width - across), rng.mixing.randint(0, height - down)
        random_resized_crop(canvas, image, self._settings, rng, Region(left, top, left + across, top + down))
        return float(across * down / (width * height))

    def _write_targets(self, targets: NDArray[np.float32], shares: _Shares) -> None:
        if self._parents is not None:
            self._write_hierarchy(targets, shares, self._parents)
            return
        smoothing = self._settings.label_smooth_eps if self._outputs > 1 else 0
        floor = smoothing / max(1, self._outputs - 1)
        targets[:] = floor
        for index, share in shares:
            targets[self._classes[index]] += share * (1 - smoothing - floor)

    def _write_hierarchy(self, targets: NDArray[np.float32], shares: _Shares, parents: list[int]) -> None:
        """A label also sets its ancestors. Groups off its path say nothing about it, and are masked."""
        for index, share in shares:
            node = int(self._classes[index])
            while node >= 0:
                targets[node] += share
                node = parents[node]
        # Each group is a softmax of its own, so its targets must sum to 1 even if only part of a mix passes through.
        sums = np.bincount(self._groups, targets)[self._groups]
        np.divide(targets, sums, out=targets, where=sums > 0)
        targets[sums == 0] = MASKED
