"""Images as uint8 (height, width, channels) arrays: grey, RGB or RGBA, turned upright as their EXIF data says."""

import io
import os
import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.formats.problems import Kind, Problem
from darknet_cli.formats.text import PathName, read_bytes

ImageArray = NDArray[np.uint8]

MAX_PIXELS = 250_000_000

_JPEG, _PNG, _TIFF = b"\xff\xd8", b"\x89PNG\r\n\x1a\n", (b"II", b"MM")
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
_FROM_BGR = {1: cv2.COLOR_BGR2GRAY, 3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGR2RGBA}
_TO_BGR = {1: cv2.COLOR_GRAY2BGR, 3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}


def read_image(path: PathName, channels: int = 3, at_least: tuple[int, int] | None = None) -> ImageArray:
    """Decode an image of any depth and colour model to 1, 3 or 4 channels.

    With `at_least`, a JPEG may be decoded at a half, a quarter or an eighth of its size, which is much faster, as long
    as its sides keep those lengths.
    """
    return decode_image(image_bytes(path), path, channels, at_least)


def image_bytes(path: PathName) -> bytes:
    try:
        return read_bytes(path)
    except DarknetError as error:
        kind = Kind.BAD_IMAGE if os.path.exists(path) else Kind.MISSING_IMAGE  # noqa: PTH110
        raise Problem(kind, error.message, error.path) from None


def decode_image(data: bytes, path: PathName, channels: int = 3, at_least: tuple[int, int] | None = None) -> ImageArray:
    size = _checked_size(data, path)
    flags = cv2.IMREAD_COLOR
    if at_least and data.startswith(_JPEG):
        spare = min(min(size) / min(at_least), max(size) / max(at_least))
        flags = next((flag for factor, flag in _REDUCTIONS.items() if factor <= spare), flags)
    decoded = None
    with suppress(cv2.error):
        decoded = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if decoded is None:
        raise Problem(Kind.BAD_IMAGE, "the image is damaged, cut off or of a kind that OpenCV cannot decode", path)
    # OpenCV gives either the alpha channel or the EXIF rotation, and darkens a TIFF's colours by its alpha.
    if (channels == 4 or data.startswith(_TIFF)) and (transparent := _decode_transparent(data, path)) is not None:
        decoded = to_opencv(transparent)
    return from_opencv(decoded, channels)


def from_opencv(image: NDArray[Any], channels: int = 3) -> ImageArray:
    """Convert an 8-bit grey, BGR or BGRA array, such as a video frame."""
    if channels not in _FROM_BGR:
        raise DarknetError(f"the network takes channels={channels}, but images have 1, 3 or 4")
    if image.ndim == 2 or image.shape[2] == 1:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    code = cv2.COLOR_BGRA2RGBA if image.shape[2] == channels == 4 else _FROM_BGR[channels]
    return as_image(cv2.cvtColor(image, code))


def to_opencv(image: ImageArray) -> ImageArray:
    """BGR, or BGRA if the image has an alpha channel."""
    return as_image(cv2.cvtColor(image, _TO_BGR[image.shape[2]]))


def as_image(result: NDArray[Any]) -> ImageArray:
    """Restore the channel axis, which OpenCV drops from grey results."""
    return result if result.ndim == 3 else result[..., None]


def encode_image(image: ImageArray, suffix: str = ".jpg") -> bytes:
    return cv2.imencode(suffix, to_opencv(image))[1].tobytes()


def write_image(path: PathName, image: ImageArray) -> None:
    """Save in the format that the name's extension gives."""
    try:
        data = encode_image(image, Path(path).suffix)
    except cv2.error:
        data = b""
    if not data:
        raise DarknetError("cannot save the image in this format; end the name with .png or .jpg", path)
    write_atomically(path, data, durable=False)


def _checked_size(data: bytes, path: PathName) -> tuple[int, int]:
    """Width and height from the header, so that a huge or cut-off image is refused before it is decoded."""
    if not data:
        raise Problem(Kind.EMPTY_IMAGE, "the file is empty", path)
    try:
        if data.startswith(_JPEG):
            width, height, whole = _jpeg_header(data)
        elif data.startswith(_PNG):
            (width, height), whole = struct.unpack_from(">II", data, 16), data.rfind(b"IEND") > 0
        else:
            (width, height), whole = _other_size(data, path), True
    except (struct.error, ValueError):
        width, height, whole = 0, 0, False
    if width * height > MAX_PIXELS:
        raise Problem(Kind.HUGE_IMAGE, f"{width}×{height} is past the limit of {MAX_PIXELS:,} pixels", path)
    if not whole:
        raise Problem(Kind.CUT_IMAGE, "the file ends before the image does", path)
    return width, height


def _jpeg_header(data: bytes) -> tuple[int, int, bool]:
    """The size, and whether the end marker follows. Walking the segments steps over the EXIF thumbnail."""
    position = 2
    while True:
        position = data.index(0xFF, position)
        marker, length = struct.unpack_from(">xBH", data, position)
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, position + 5)
            return width, height, data.rfind(b"\xff\xd9", position) > 0
        position += 1 if marker in (0, 0xFF) else 2 + length


def _other_size(data: bytes, path: PathName) -> tuple[int, int]:
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            return Image.open(io.BytesIO(data)).size
    except Image.DecompressionBombError:
        limit = 2 * int(Image.MAX_IMAGE_PIXELS or 0)
        raise Problem(Kind.HUGE_IMAGE, f"the image is past the limit of {limit:,} pixels", path) from None
    except Exception:  # Pillow's many readers raise many kinds of error.
        raise Problem(Kind.BAD_IMAGE, "the file is not an image, or is cut off", path) from None


def _decode_transparent(data: bytes, path: PathName) -> ImageArray | None:
    """RGBA, or None if the image has no transparency."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data))
            return np.asarray(ImageOps.exif_transpose(image).convert("RGBA")) if image.has_transparency_data else None
    except Exception:
        raise Problem(Kind.BAD_IMAGE, "the image is damaged", path) from None
