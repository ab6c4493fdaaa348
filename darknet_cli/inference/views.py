"""Test-time augmentation: the crops, scales and flips in which a classifier sees an image."""

from collections.abc import Callable
from typing import NamedTuple

from darknet_cli.inference.preprocess import ResizeGeometry, centre_crop, letterbox, stretch

Size = tuple[int, int]  # Width and height.

_SHIFT = 32
_SHORT_SIDES = (224, 288, 320, 352, 384)


class View(NamedTuple):
    size: Size  # At which the network runs.
    geometry: ResizeGeometry


Views = Callable[[Size, Size], list[View]]  # From the sizes of the image and of the network.


def centre(image: Size, network: Size) -> list[View]:
    return [View(network, centre_crop(*image, *network))]


def stretched(image: Size, network: Size) -> list[View]:
    return [View(network, stretch(*image, *network))]


def letterboxed(image: Size, network: Size) -> list[View]:
    return [View(network, letterbox(*image, *network))]


def ten_crops(image: Size, network: Size) -> list[View]:
    """Ten-crop: Darknet's five windows on a slightly larger image (not centred on it), and on its mirror image."""
    offsets = (-_SHIFT, -_SHIFT), (_SHIFT, -_SHIFT), (0, 0), (-_SHIFT, _SHIFT), (_SHIFT, _SHIFT)
    larger = network[0] + _SHIFT, network[1] + _SHIFT
    plain = [ResizeGeometry(*larger, -x, -y) for x, y in offsets]
    mirrored = [ResizeGeometry(*larger, x - _SHIFT, -y, mirrored=True) for x, y in offsets]
    return [View(network, window) for window in plain + mirrored]


def full_size(image: Size, network: Size) -> list[View]:
    return stretched(image, _with_short_side(image, network[0]))


def multi_scale(image: Size, network: Size) -> list[View]:
    plain = [view for side in _SHORT_SIDES for view in stretched(image, _with_short_side(image, side))]
    return plain + [View(size, geometry._replace(mirrored=True)) for size, geometry in plain]


def _with_short_side(image: Size, side: int) -> Size:
    return image[0] * side // min(image), image[1] * side // min(image)
