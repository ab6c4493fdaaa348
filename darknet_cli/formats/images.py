"""Images as uint8 (height, width, channels) arrays: grey, RGB or RGBA, turned upright as their EXIF data says."""

import io
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats import jpeg
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.formats.bit_depth import to_8_bits, white_of_significant_bits
from darknet_cli.formats.problems import Kind, Problem
from darknet_cli.formats.text import PathName, read_bytes

if TYPE_CHECKING:
    from PIL import Image

ImageArray = NDArray[np.uint8]

MAX_PIXELS = 250_000_000

_PNG, _TIFF = b"\x89PNG\r\n\x1a\n", (b"II", b"MM")
_HEIC = re.compile(rb"....ftyp(?:hei[cmsx]|hev[cx])", re.DOTALL)
_PNM_MAXVAL = re.compile(rb"P[2356](?:(?:\s|#[^\r\n]*+)++(\d{1,9})){3}")
_TAGS = _SUBFILE_TYPE, _ORIENTATION, _MAX_SAMPLE_VALUE = 0xFE, 0x112, 0x119  # EXIF and TIFF tags.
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
    if not data:
        raise Problem(Kind.EMPTY_IMAGE, "the file is empty", path)
    if not data.startswith(jpeg.START):
        return from_opencv(_decode_other(data, path, channels == 4), channels)
    header = jpeg.read_header(data, path)
    size = _checked_size(header.width, header.height, path)
    spare = min(min(size) / min(at_least), max(size) / max(at_least)) if at_least else 1
    reduction = next((factor for factor in (8, 4, 2) if factor <= spare), 1)
    if (rgb := jpeg.decode_strictly(data, header, path, reduction)) is None:
        rgb = from_opencv(_decode_as_stored(data, path))
    rgb = _upright(rgb, _exif_orientation(header.exif))
    return rgb if channels == 3 else from_opencv(to_opencv(rgb), channels)


def stored_size_and_orientation(path: PathName) -> tuple[tuple[int, int], object]:
    """The width and height before the image is turned upright, and the EXIF value that turns it."""
    data = image_bytes(path)
    if data.startswith(jpeg.START):
        header = jpeg.read_header(data, path)
        return (header.width, header.height), _exif_orientation(header.exif)
    if _is_plain_png(data):
        return (int.from_bytes(data[16:20]), int.from_bytes(data[20:24])), None
    height, width = decode_image(data, path).shape[:2]
    orientation = _inspect(data, path, wants_alpha=False)[0].get(_ORIENTATION)
    return (height, width) if orientation in (5, 6, 7, 8) else (width, height), orientation


def from_opencv(image: NDArray[Any], channels: int = 3) -> ImageArray:
    """Convert a grey, BGR or BGRA array, such as a video frame."""
    if channels not in _FROM_BGR:
        raise DarknetError(f"the network takes channels={channels}, but images have 1, 3 or 4")
    image = to_8_bits(image)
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


def _checked_size(width: int, height: int, path: PathName) -> tuple[int, int]:
    """From the header, so that a huge image is refused before it is decoded."""
    if width * height > MAX_PIXELS:
        raise Problem(Kind.HUGE_IMAGE, f"{width}×{height} is past the limit of {MAX_PIXELS:,} pixels", path)
    return width, height


def _decode_other(data: bytes, path: PathName, with_alpha: bool) -> ImageArray:
    """Grey, BGR or BGRA. OpenCV decodes, as it keeps 16-bit colour. Pillow knows the metadata of more formats."""
    is_png, is_tiff = data.startswith(_PNG), data.startswith(_TIFF)
    if is_png:
        _checked_size(int.from_bytes(data[16:20]), int.from_bytes(data[20:24]), path)
        if data.rfind(b"IEND") < 0:
            raise jpeg.cut_off(path)
    is_plain = _is_plain_png(data) and not with_alpha
    tags, rgba = ({}, None) if is_plain else _inspect(data, path, with_alpha or is_tiff)
    if is_tiff and tags.get(_SUBFILE_TYPE) == 1:
        raise Problem(Kind.BAD_IMAGE, "only a small preview can be read of this file, as of a camera's raw file", path)
    stored = _decode_as_stored(data, path)
    bgr = to_8_bits(stored, path, _stated_white(data, stored, tags))
    if not is_tiff:  # OpenCV always turns a TIFF.
        bgr = _upright(bgr, tags.get(_ORIENTATION))
    if rgba is None:
        return bgr
    # OpenCV darkens an 8-bit TIFF's colours by its alpha.
    return to_opencv(rgba) if stored.dtype == np.uint8 else np.dstack([to_opencv(from_opencv(bgr)), rgba[..., 3]])


def _is_plain_png(data: bytes) -> bool:
    """Most PNG files have nothing for Pillow to tell, and it would decode them to find that out."""
    return data.startswith(_PNG) and b"eXIf" not in data and b"Raw profile type exif" not in data


def _decode_as_stored(data: bytes, path: PathName) -> NDArray[Any]:
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    decoded = None
    with suppress(cv2.error):
        decoded = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if decoded is None:
        raise Problem(Kind.BAD_IMAGE, "the image is damaged, cut off or of a kind that OpenCV cannot decode", path)
    return decoded


def _inspect(data: bytes, path: PathName, wants_alpha: bool) -> tuple[dict[int, Any], ImageArray | None]:
    """The EXIF tags that we use and, if it is wanted and the image has any transparency, upright RGBA."""
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data))
            _checked_size(*image.size, path)
            tags = _tags(image)
            if not (wants_alpha and image.has_transparency_data):
                return tags, None
            return tags, np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
    except Problem:
        raise
    except Image.DecompressionBombError:
        limit = 2 * int(Image.MAX_IMAGE_PIXELS or 0)
        raise Problem(Kind.HUGE_IMAGE, f"the image is past the limit of {limit:,} pixels", path) from None
    except Exception:  # Pillow's many readers raise many kinds of error.
        detail = "HEIC images cannot be read" if _HEIC.match(data) else "the file is not an image, or is cut off"
        raise Problem(Kind.BAD_IMAGE, detail, path) from None


def _tags(image: "Image.Image") -> dict[int, Any]:
    with suppress(Exception):  # Damaged metadata does not spoil the pixels.
        return {tag: image.getexif().get(tag) for tag in _TAGS}
    return {}


def _exif_orientation(exif: bytes) -> object:
    if exif:
        from PIL import Image

        with warnings.catch_warnings(action="ignore"), suppress(Exception):
            (tags := Image.Exif()).load(exif)
            return tags.get(_ORIENTATION)
    return None


def _upright(image: ImageArray, orientation: object) -> ImageArray:
    """EXIF's orientations 5 to 8 are 1 to 4 after a transposition."""
    if orientation in (5, 6, 7, 8):
        image = np.asarray(cv2.transpose(image))
    for pair, axes in ((2, 6), 1), ((3, 7), -1), ((4, 8), 0):
        if orientation in pair:
            return np.asarray(cv2.flip(image, axes))
    return image


def _stated_white(data: bytes, samples: NDArray[Any], tags: dict[int, Any]) -> int | None:
    """The value of white, if the file gives one that OpenCV has not applied."""
    if header := _PNM_MAXVAL.match(data):
        is_applied = samples.dtype == np.uint8 and (data.startswith((b"P2", b"P3")) or int(header[1]) == 255)
        return None if is_applied else int(header[1])
    if samples.dtype != np.uint16:
        return None
    if data.startswith(_PNG) and (chunk := data.find(b"sBIT", 0, data.find(b"IDAT"))) > 0:
        return white_of_significant_bits(samples, min(data[chunk + 4], 16))
    if data.startswith(b"ftyp", 4):  # OpenCV gives an AVIF's 10 or 12 bits as they are. The `pixi` box says which.
        return (1 << data[box + 9]) - 1 if 0 < (box := data.find(b"pixi")) < len(data) - 9 else None
    # Some programs write the image's own maximum there, or leave an 8-bit image's.
    stated = int(np.max(tags.get(_MAX_SAMPLE_VALUE) or 0))
    return stated if stated >= samples.max() and (stated + 1).bit_count() == 1 else None
