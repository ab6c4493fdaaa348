"""The steps of augmentation that touch pixels. Each is a few OpenCV calls, which run without the interpreter's lock."""

import math
from collections.abc import Sequence
from functools import lru_cache
from random import Random

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet_cli.data.order import random_scale
from darknet_cli.data.settings import Augmentation
from darknet_cli.formats.images import ImageArray, as_image

# The source position of an output position (x, y): ((a·x + b·y + c), (d·x + e·y + f)). Pixel i covers i to i + 1.
Affine = tuple[float, float, float, float, float, float]

_LEVELS = np.arange(256, dtype=np.uint8)
_HUES = 180  # OpenCV's steps in a turn.
_IDENTITY_TABLE = np.repeat(_LEVELS, 3).reshape(256, 1, 3)
_TURNED_HUES = (np.arange(256 + _HUES) % _HUES).astype(np.uint8)


def warp(image: ImageArray, source: Affine, width: int, height: int, outside: Sequence[float] | None) -> ImageArray:
    """Crop, scale, turn and mirror in one bilinear pass. Without a colour for the `outside`, the edge is repeated."""
    a, b, c, d, e, f = source
    # OpenCV counts from the centres of pixels.
    matrix = np.array(((a, b, c + (a + b - 1) / 2), (d, e, f + (d + e - 1) / 2)))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    border = cv2.BORDER_REPLICATE if outside is None else cv2.BORDER_CONSTANT
    return as_image(cv2.warpAffine(image, matrix, (width, height), None, flags, border, outside or (0,)))


def jitter_hsv(image: ImageArray, settings: Augmentation, generator: Random) -> ImageArray:
    """Turn the hue, and scale saturation and value, by random amounts. Alpha stays as it is."""
    if settings.hue == 0 and settings.saturation == settings.exposure == 1:
        return image
    turn = round(generator.uniform(-settings.hue, settings.hue) * _HUES) % _HUES
    saturation, exposure = random_scale(generator, settings.saturation), random_scale(generator, settings.exposure)
    if image.shape[2] == 1:
        return as_image(cv2.convertScaleAbs(image, None, exposure))
    table = _IDENTITY_TABLE.copy()
    table[:, 0, 0] = _TURNED_HUES[turn : turn + 256]
    table[:, 0, 1] = _scaled_levels(round(saturation * 256))
    table[:, 0, 2] = _scaled_levels(round(exposure * 256))
    work = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    cv2.cvtColor(cv2.LUT(work, table, work), cv2.COLOR_HSV2RGB, work)
    return as_image(work if image.shape[2] == 3 else np.dstack((work, image[..., 3])))


@lru_cache(maxsize=1024)
def _scaled_levels(factor_in_256ths: int) -> NDArray[np.uint8]:
    return np.array(np.rint(_LEVELS * (factor_in_256ths / 256)).clip(0, 255), np.uint8)


def log_uniform(generator: Random, limit: float) -> float:
    """A factor between 1 / `limit` and `limit`."""
    return math.pow(limit or 1, generator.uniform(-1, 1))


def jitter_colour_matrix(image: ImageArray, settings: Augmentation, generator: Random) -> ImageArray:
    """The same kind of change as one matrix about the grey axis, which takes a single pass where HSV takes three."""
    turn = 2 * math.pi * generator.uniform(-settings.hue, settings.hue)
    gain, chroma = log_uniform(generator, settings.exposure), log_uniform(generator, settings.saturation)
    if image.shape[2] == 1:
        return as_image(cv2.convertScaleAbs(image, None, gain))
    along, around = gain * chroma * math.cos(turn), gain * chroma * math.sin(turn) / math.sqrt(3)
    grey = (gain - along) / 3
    a, b, c = grey + along, grey - around, grey + around
    matrix = np.array(((a, b, c, 0), (c, a, b, 0), (b, c, a, 0), (0, 0, 0, 1)))
    return as_image(cv2.transform(image, matrix[: image.shape[2], : image.shape[2]].copy()))


def blur(image: ImageArray, size: int) -> ImageArray:
    side = size // 2 * 2 + 1
    return as_image(cv2.GaussianBlur(image, (side, side), 0))


def add_noise(image: ImageArray, deviation: int, generator: Random) -> ImageArray:
    """Add signed Gaussian noise. It is a random stretch of a prepared supply, as fresh noise costs more than a JPEG."""
    supply = _noise(min(deviation, 127), max(1 << 20, 2 << image.size.bit_length()))
    start = int(generator.random() * (len(supply) - image.size))
    noise = supply[start : start + image.size].reshape(image.shape)
    return as_image(cv2.add(image, noise, dtype=cv2.CV_8U))


@lru_cache(maxsize=4)
def _noise(deviation: int, count: int) -> NDArray[np.int16]:
    return np.array(np.rint(np.random.default_rng(0).standard_normal(count, np.float32) * deviation), np.int16)


def average(first: ImageArray, second: ImageArray) -> ImageArray:
    return as_image(cv2.addWeighted(first, 0.5, second, 0.5, 0))


def random_cut(generator: Random, length: int) -> int:
    """Where the images of a mosaic meet."""
    return max(1, int(length * generator.uniform(0.2, 0.8)))
