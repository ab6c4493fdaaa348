"""Object-centred mosaic: training samples for detectors that spend their pixels on objects.

A sample is a window at about the scale at which the network will see images. It is a mosaic (Bochkovskiy and others,
2020) of four crops, most of them around an object. With `ease_off` the run ends on plain windows, as in YOLOX (Ge and
others, 2021), so that the network also learns whole scenes. Images of large objects get plain windows throughout.
"""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from darknet_cli.data import pixels
from darknet_cli.data.detection import Boxes, DetectionSampler, LabelledImage, write_ground_truth
from darknet_cli.data.loader import Batch, BatchRequest
from darknet_cli.data.order import SampleRng
from darknet_cli.data.settings import Augmentation
from darknet_cli.formats.images import ImageArray

ON_OBJECT = 0.8  # The share of a mosaic's crops that are placed on an object.
PLAIN_ON_OBJECT = 0.5  # The same for plain windows.
MIXED = 0.5  # With `mixup=1`, the share of samples that are the mean of two.
MIN_VISIBLE = 0.3  # A box with less of its area in the crop is dropped.
MAX_MOSAIC_OBJECT = 0.5  # Of the window's side. A mosaic would show larger objects only in part, or too small.


class Tile(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class ObjectMosaicSampler(DetectionSampler):
    @property
    def images_per_sample(self) -> int:
        return 8 if self._settings.mixup == 1 else 4

    def fill(self, batch: Batch, row: int, request: BatchRequest) -> None:
        canvas, settings = batch["pixels"][row], self._settings.eased_if(request.eased)
        rng = self._order.rng_for(request.first + row, request.frames)
        first = self._cache[self._order.image(rng)]
        boxes = self._draw(canvas, first, rng, settings)
        if settings.mixup == 1 and rng.mixing.random() < MIXED:
            other = np.empty_like(canvas)
            boxes += self._draw(other, self._partner(first, rng), rng, settings)
            canvas[:] = pixels.average(canvas, other)
        write_ground_truth(batch["boxes"][row, 0], np.concatenate(boxes), request, rng.mixing)

    def _draw(self, canvas: ImageArray, first: LabelledImage, rng: SampleRng, settings: Augmentation) -> list[Boxes]:
        height, width, _ = canvas.shape
        sources, tiles = [first], [Tile(0, 0, width, height)]
        if settings.object_mosaic and _suits_mosaic(first.boxes, settings, width, height):
            x, y = (max(1, int(length * rng.mixing.uniform(0.35, 0.65))) for length in (width, height))
            sources += [self._partner(first, rng) for _ in range(3)]
            tiles = [
                Tile(left, top, w, h) for top, h in ((0, y), (y, height - y)) for left, w in ((0, x), (x, width - x))
            ]
        return [_crop(canvas, *each, rng, settings, len(tiles) > 1) for each in zip(tiles, sources, strict=True)]


def _suits_mosaic(boxes: Boxes, settings: Augmentation, width: int, height: int) -> bool:
    area = float((boxes[:, 2] - boxes[:, 0]) @ (boxes[:, 3] - boxes[:, 1])) / max(len(boxes), 1)
    return min(width, height) > 1 and area * settings.width * settings.height < MAX_MOSAIC_OBJECT**2 * width * height


def _crop(
    canvas: ImageArray, tile: Tile, source: LabelledImage, rng: SampleRng, settings: Augmentation, in_mosaic: bool
) -> Boxes:
    """Fill a tile of the canvas. Gives the boxes that it shows, in the canvas's pixels."""
    random, (rows, columns, _) = rng.geometry, source.image.shape
    width, height = _random_size(settings, random, columns / rows)
    target = None
    if len(source.boxes) and random.random() < (ON_OBJECT if in_mosaic else PLAIN_ON_OBJECT):
        left, top, right, bottom, *_ = target = source.boxes[random.randrange(len(source.boxes))].tolist()
        if in_mosaic:  # Zoom out until the object fits.
            excess = max(1, (right - left) * width / tile.width, (bottom - top) * height / tile.height)
            width, height = width / excess, height / excess
    x = _random_offset(random, width, tile.width, target and target[0:4:2], settings.jitter)
    y = _random_offset(random, height, tile.height, target and target[1:4:2], settings.jitter)
    if settings.flip and random.random() < 0.5:
        x, width = tile.width - x, -width
    across, down = columns / width, rows / height
    view = pixels.warp(source.image, (across, 0, -x * across, 0, down, -y * down), *tile[2:], source.mean)
    target_pixels = canvas[tile.top : tile.top + tile.height, tile.left : tile.left + tile.width]
    target_pixels[:] = pixels.jitter_colour_matrix(view, settings, rng.colour)
    return _visible_boxes(source.boxes, tile, tile.left + x, tile.top + y, width, height)


def _random_size(settings: Augmentation, random: Random, aspect: float) -> tuple[float, float]:
    """The image's size at the network's input, zoomed by up to `resize` and stretched by up to `aspect`."""
    width, height = float(settings.width), float(settings.height)
    if settings.letter_box:
        width, height = min(width, height * aspect), min(height, width / aspect)
    zoom, stretch = (pixels.log_uniform(random, limit) for limit in (settings.resize, settings.aspect))
    return width * zoom * math.sqrt(stretch), height * zoom / math.sqrt(stretch)


def _random_offset(random: Random, length: float, window: int, target: list[float] | None, jitter: float) -> float:
    """Where an image of this length starts in a window. The window holds the target's edges, or lies between them."""
    low, high = min(0, window - length) - jitter * window, max(0, window - length) + jitter * window
    offset = random.uniform(-target[0] * length, window - target[1] * length) if target else random.uniform(low, high)
    return min(max(offset, low), high)


def _visible_boxes(boxes: Boxes, tile: Tile, x: float, y: float, width: float, height: float) -> Boxes:
    """Of an image placed at x, y with this size. A negative width mirrors it."""
    left, top, right, bottom = tile.left, tile.top, tile.left + tile.width, tile.top + tile.height
    scale, shift, low, high = np.array(
        (
            (width, height, width, height, 1, 1),
            (x, y, x, y, 0, 0),
            (left, top, left, top, 0, 0),
            (right, bottom, right, bottom, np.inf, np.inf),
        )
    )
    moved = (boxes.take((2, 1, 0, 3, 4, 5), axis=1) if width < 0 else boxes) * scale + shift
    clipped: Boxes = np.minimum(np.maximum(moved, low), high)
    whole, shown = ((each[:, 2] - each[:, 0]) * (each[:, 3] - each[:, 1]) for each in (moved, clipped))
    # A box that is larger than the tile counts by the share of the tile that it covers.
    return clipped.compress(shown > MIN_VISIBLE * np.minimum(whole, tile.width * tile.height), axis=0)
