"""The images that callers give: paths, encoded bytes, PIL images and arrays."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.bit_depth import to_8_bits
from darknet_cli.formats.images import ImageArray, decode_image, from_opencv, read_image
from darknet_cli.formats.paths import locate
from darknet_cli.formats.text import PathName
from darknet_cli.inference.preprocess import network_view

if TYPE_CHECKING:
    import PIL.Image

Image: TypeAlias = "PathName | bytes | bytearray | memoryview | PIL.Image.Image | NDArray[Any]"
"""A path, an image file's bytes, a PIL image, or an array as OpenCV holds one: grey, BGR or BGRA, of 8 or 16 bits."""


def decode(image: Image, channels: int) -> ImageArray:
    """An array of its own, in the network's channels."""
    if isinstance(image, str | os.PathLike):
        return read_image(locate(os.fspath(image)), channels)
    if isinstance(image, bytes | bytearray | memoryview):
        return decode_image(bytes(image), "the image's bytes", channels)
    return from_opencv(_as_opencv(image), channels)


def view(image: Image, channels: int) -> ImageArray:
    """For use within one call, as it may share the caller's memory."""
    return network_view(_as_opencv(image), channels) if isinstance(image, np.ndarray) else decode(image, channels)


def is_one_image(images: object) -> bool:
    """An image array would pass for a list of its rows. A stack of grey images is wider than four channels."""
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OU":
        return images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4)
    return isinstance(images, bytes | bytearray | memoryview) or not isinstance(images, Iterable)


def _as_opencv(image: object) -> NDArray[np.uint8]:
    pillow = sys.modules.get("PIL.Image")  # Whoever has such an image has imported it.
    if pillow and isinstance(image, pillow.Image):
        image = _from_pillow(image)
    if not isinstance(image, np.ndarray):
        advice = "; cv2.imread gives None for a file that it cannot read" if image is None else ""
        raise DarknetError(f"an image is a path, bytes, a PIL image or an array, not {type(image).__name__}{advice}")
    has_shape = image.size and image.ndim >= 2 and image.shape[2:] in ((), (1,), (3,), (4,))
    if image.dtype.kind != "u" or image.itemsize > 2 or not has_shape:
        wanted = "uint8 or uint16 of shape (height, width) or (height, width, 1, 3 or 4)"
        raise DarknetError(f"an image array is {wanted}, not {image.dtype} of shape {image.shape}")
    return to_8_bits(image)


def _from_pillow(image: Any) -> NDArray[Any]:
    """Upright, as its file would be read."""
    from PIL import ImageOps

    try:
        image = ImageOps.exif_transpose(image)
    except OSError as error:  # Pillow decodes only now.
        raise DarknetError(f"the image cannot be decoded: {error}", getattr(image, "filename", None) or None) from None
    if image.mode[0] in "IF":  # Pillow's conversion would clip these to 255.
        return np.asarray(image)
    return np.asarray(image.convert("RGBA"))[..., [2, 1, 0, 3]]
