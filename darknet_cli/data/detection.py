"""Training samples for detectors."""

from collections.abc import Sequence
from functools import partial
from random import Random
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet_cli.data import pixels
from darknet_cli.data.cache import LruCache
from darknet_cli.data.geometry import CropGeometry, Cut, random_geometry
from darknet_cli.data.loader import Batch, BatchRequest, blank_pixels
from darknet_cli.data.order import SampleOrder, SampleRng
from darknet_cli.data.settings import Augmentation
from darknet_cli.formats.images import ImageArray, as_image, read_image
from darknet_cli.formats.labels import boxes_of
from darknet_cli.graph.losses import NO_BOX

# Rows of left, top, right, bottom, class, track id.
Boxes = NDArray[np.float64]

_BACKGROUND_BLUR = 17
# Track ids must be exact in float32, which leaves 12 bits for the image and 12 for the box.
_TRACK_IDS = 1 << 12
# Reduced decoding keeps this much more detail than the network's size, for the crops that zoom in.
_SPARE_DETAIL = 1.25


class LabelledImage(NamedTuple):
    image: ImageArray
    mean: Sequence[float]
    boxes: Boxes
    only_class: float | None


class DetectionSampler:
    """Fills "pixels", and "boxes" with rows of class, cx, cy, w, h and track id, ended by w = 0."""

    def __init__(self, images: Sequence[str], classes: int, settings: Augmentation, seed: int) -> None:
        self._images, self._settings = images, settings
        self._order = SampleOrder(len(images), settings, seed)
        self._cache = LruCache(
            partial(_load, images, classes, settings),
            lambda entry: entry.image.nbytes + entry.boxes.nbytes,
            count=len(images),
            whole_set_limit=settings.cache_bytes,
        )
        # Darknet's detector has no cutmix.
        self._mix = next((mix for mix in settings.mixes if mix != "cutmix"), None)
        # Room for every box, whatever `max` says: one that was left out would be learnt as background.
        most = max(len(boxes_of(image, classes, settings.boxless_classes)) for image in images)
        self.max_boxes = max(settings.max_boxes, most * self.images_per_sample)

    def __len__(self) -> int:
        return len(self._images)

    @property
    def images_per_sample(self) -> int:
        return {None: 1, "mixup": 2, "mosaic": 4}[self._mix]

    def allocate(self, request: BatchRequest) -> Batch:
        boxes = np.zeros((request.count, 1, self.max_boxes, 6), np.float32)
        return {"pixels": blank_pixels(request, self._settings.channels), "boxes": boxes}

    def fill(self, batch: Batch, row: int, request: BatchRequest) -> None:
        canvas, truth = batch["pixels"][row], batch["boxes"][row, 0]
        rng = self._order.rng_for(request.first + row, request.frames)
        first, settings = self._cache[self._order.image(rng)], self._settings.eased_if(request.eased)
        if first.only_class is not None:
            self._render(canvas, first, rng, settings)
            truth[0, :5] = first.only_class, NO_BOX, NO_BOX, NO_BOX, NO_BOX
            return
        mix = (
            self._mix
            if rng.mixing.random() < 0.5 and min(request.width, request.height) > 1 and settings.mixes
            else None
        )
        if mix == "mosaic":
            boxes = self._mosaic(canvas, first, rng)
        elif mix == "mixup":
            boxes = self._mixup(canvas, first, rng)
        else:
            boxes = self._render(canvas, first, rng, settings)
        write_ground_truth(truth, boxes, request, rng.mixing)

    def _mosaic(self, canvas: ImageArray, first: LabelledImage, rng: SampleRng) -> Boxes:
        y, x = (pixels.random_cut(rng.mixing, length) for length in canvas.shape[:2])
        sources = [self._partner(first, rng) for _ in range(3)]
        sources.insert(int(4 * rng.mixing.random()), first)
        quadrants = [(Cut(x, right), Cut(y, below)) for below in (False, True) for right in (False, True)]
        return np.concatenate(
            [
                self._render(canvas, each, rng, self._settings, cuts)
                for each, cuts in zip(sources, quadrants, strict=True)
            ]
        )

    def _mixup(self, canvas: ImageArray, first: LabelledImage, rng: SampleRng) -> Boxes:
        other = np.empty_like(canvas)
        boxes = (
            self._render(canvas, first, rng, self._settings),
            self._render(other, self._partner(first, rng), rng, self._settings),
        )
        canvas[:] = pixels.average(canvas, other)
        return np.concatenate(boxes)

    def _partner(self, first: LabelledImage, rng: SampleRng) -> LabelledImage:
        partner = self._cache[self._order.partner(rng)]
        # An object without a box would be learnt as background.
        return partner if partner.only_class is None else first

    def _render(
        self,
        canvas: ImageArray,
        source: LabelledImage,
        rng: SampleRng,
        settings: Augmentation,
        cuts: tuple[Cut, Cut] | None = None,
    ) -> Boxes:
        """Draw an augmented image over the canvas or one quadrant. Returns its boxes, in the canvas's pixels."""
        height, width, _ = source.image.shape
        x, y = geometry = random_geometry(settings, rng.geometry, width / height, canvas.shape[1], len(canvas), cuts)
        outside = None if x.covered and y.covered else source.mean
        tile = pixels.warp(source.image, geometry.source(width, height), x.stop - x.start, y.stop - y.start, outside)
        tile = pixels.jitter_hsv(tile, settings, rng.colour)
        boxes = _transformed_boxes(source.boxes, geometry)
        if settings.blur:
            tile = _blurred(tile, boxes, geometry, rng.colour.choice((0, 1, settings.blur)))
        if settings.gaussian_noise > 0 and rng.colour.random() < 0.5:
            tile = pixels.add_noise(tile, settings.gaussian_noise, rng.colour)
        canvas[y.start : y.stop, x.start : x.stop] = tile
        return boxes


def _load(images: Sequence[str], classes: int, settings: Augmentation, index: int) -> LabelledImage:
    at_least = int(settings.width * _SPARE_DETAIL), int(settings.height * _SPARE_DETAIL)
    image = read_image(images[index], settings.channels, at_least)
    if settings.object_mosaic and (shrink := max(np.divide(at_least, image.shape[1::-1]))) < 0.8:
        # It takes many crops of each image, which should then all stay in memory.
        size = [max(1, round(side * shrink)) for side in image.shape[1::-1]]
        image = as_image(cv2.resize(image, size, interpolation=cv2.INTER_LINEAR))
    labels = boxes_of(images[index], classes, settings.boxless_classes).astype(np.float64)
    centres, halves = labels[:, 1:3], labels[:, 3:] / 2
    tracks = index % _TRACK_IDS * _TRACK_IDS + np.arange(len(labels))[:, None] % _TRACK_IDS
    boxes = np.hstack((centres - halves, centres + halves, labels[:, :1], tracks), dtype=np.float64)
    only_class = None
    if not (placed := centres.any(axis=1)).all():
        boxes = boxes[placed]
        only_class = labels[~placed][0, 0] if settings.boxless_classes else None
    return LabelledImage(image, cv2.mean(image[::8]), boxes, only_class)


def _transformed_boxes(boxes: Boxes, geometry: CropGeometry) -> Boxes:
    """The boxes that show at least a pixel each way, moved as the image was."""
    x, y = geometry
    if x.scale < 0:
        boxes = boxes.take((2, 1, 0, 3, 4, 5), axis=1)
    scale, origin, low, high = np.array(
        (
            (x.scale, y.scale, x.scale, y.scale, 1, 1),
            (x.origin, y.origin, x.origin, y.origin, 0, 0),
            (x.low, y.low, x.low, y.low, 0, 0),
            (x.high, y.high, x.high, y.high, np.inf, np.inf),
        )
    )
    moved: Boxes = np.minimum(np.maximum(boxes * scale + origin, low), high)
    shown = np.minimum(moved[:, 2:4], (x.stop, y.stop)) - np.maximum(moved[:, :2], (x.start, y.start))
    # The slack keeps a box of exactly one pixel whose label was rounded.
    return moved.compress(np.minimum(shown[:, 0], shown[:, 1]) > 0.999, axis=0)


def _blurred(tile: ImageArray, boxes: Boxes, geometry: CropGeometry, size: int) -> ImageArray:
    """Size 1 blurs the background alone. More blurs everything, but not so much that an object dissolves."""
    if size > 1 and len(boxes):
        size = min(size, int((boxes[:, 2:4] - boxes[:, :2]).min()) // 8)
    if size != 1:
        return pixels.blur(tile, size) if size > 1 else tile
    blurred = pixels.blur(tile, _BACKGROUND_BLUR)
    corners = np.rint(boxes[:, :4] - (geometry.x.start, geometry.y.start) * 2).clip(0).astype(int)
    for left, top, right, bottom in corners.tolist():
        blurred[top:bottom, left:right] = tile[top:bottom, left:right]
    return blurred


def write_ground_truth(truth: NDArray[np.float32], boxes: Boxes, request: BatchRequest, generator: Random) -> None:
    # Shuffled, as the order decides which of two boxes in one cell a head learns.
    order = np.frombuffer(generator.randbytes(4 * len(boxes)), np.uint32).argsort(kind="stable")
    boxes = boxes.take(order, axis=0)
    size, rows = (request.width, request.height), truth[: len(boxes)]
    rows[:, ::5] = boxes[:, 4:]
    rows[:, 1:3] = (boxes[:, :2] + boxes[:, 2:4]) / 2 / size
    rows[:, 3:5] = (boxes[:, 2:4] - boxes[:, :2]) / size
