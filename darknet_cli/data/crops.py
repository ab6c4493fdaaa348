"""The random crop that classifiers, regressors and segmenters train on."""

import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from darknet_cli.data import pixels
from darknet_cli.data.cache import LruCache
from darknet_cli.data.order import SampleRng, random_scale
from darknet_cli.data.settings import Augmentation
from darknet_cli.formats.images import ImageArray

BLACK = (0, 0, 0, 0)


class Region(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def crop_range(settings: Augmentation) -> tuple[int, int]:
    """The least and the greatest length to which an image's short side is scaled."""
    ends = settings.min_crop or settings.width, settings.max_crop or settings.width
    return min(ends), max(ends)


def cached_images(
    load: Callable[[int, int, tuple[int, int]], ImageArray], settings: Augmentation, count: int = 0
) -> LruCache[ImageArray]:
    """`load(index, channels, at_least)`, with no more detail than the largest scale needs."""
    largest = crop_range(settings)[1]
    return LruCache(
        lambda index: load(index, settings.channels, (largest, largest)),
        lambda image: image.nbytes,
        count=count,
        whole_set_limit=settings.cache_bytes if count else 0,
    )


def random_crop(settings: Augmentation, generator: Random, image: ImageArray, width: int, height: int) -> pixels.Affine:
    """Scale, stretch and turn the image, cut a square, and fit that to `width` × `height`, perhaps mirrored."""
    rows, columns, _ = image.shape
    # Under `random=1` the request is not the cfg's size, and the crop grows with it.
    side = max(settings.width, settings.height)
    aspect = random_scale(generator, settings.aspect) or 1
    scale = generator.randint(*crop_range(settings)) / min(rows, columns * aspect)
    turn = math.radians(generator.uniform(-settings.angle, settings.angle))
    spare_x, spare_y = max(0, columns * scale / aspect - side) / 2, max(0, rows * scale - side) / 2
    shift_x, shift_y = generator.uniform(-spare_x, spare_x), generator.uniform(-spare_y, spare_y)
    mirror = -1 if settings.flip and generator.random() < 0.5 else 1

    # Steps and the top left corner in the image's pixels, from its centre and before the turn.
    across, down = mirror * side / width * aspect / scale, side / height / scale
    left, top = (shift_x - mirror * side / 2) * aspect / scale, (shift_y - side / 2) / scale
    cos, sin = math.cos(turn), math.sin(turn)
    x, y = cos * left - sin * top + columns / 2, sin * left + cos * top + rows / 2
    return cos * across, -sin * down, x, sin * across, cos * down, y


def random_resized_crop(
    canvas: ImageArray, image: ImageArray, settings: Augmentation, rng: SampleRng, region: Region | None = None
) -> pixels.Affine:
    """Draw a random, recoloured crop over the canvas, or only the part of it in `region`. Returns the crop."""
    height, width, _ = canvas.shape
    left, top, right, bottom = region or (0, 0, width, height)
    a, b, c, d, e, f = crop = random_crop(settings, rng.geometry, image, width, height)
    if left < right and top < bottom:
        part = a, b, a * left + b * top + c, d, e, d * left + e * top + f
        tile = pixels.warp(image, part, right - left, bottom - top, BLACK)
        canvas[top:bottom, left:right] = pixels.jitter_hsv(tile, settings, rng.colour)
    return crop
