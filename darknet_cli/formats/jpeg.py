"""Decoding JPEG strictly. OpenCV fills a damaged image's rest with grey, and only prints libjpeg's warning."""

import re
import struct
from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from darknet_cli.formats.problems import Kind, Problem
from darknet_cli.formats.text import PathName
from darknet_cli.integers import ceil_div

START, END = b"\xff\xd8", b"\xff\xd9"

_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_APP1, _EXIF = 0xE1, b"Exif\0\0"
# The warnings after which pixels are wrong. The others are about headers, or about bytes that were stepped over.
_LOST_DATA = re.compile(
    "premature end|bad Huffman code|bad arithmetic code|instead of RST|Unsupported marker", re.IGNORECASE
)
_LOST_SECTOR = bytes(512)
# Some encoders leave a few bytes over. Many mean that the decoder has lost its place, and finished early.
_STRAY = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_MAX_STRAY, _MAX_STRAY_AT_END = 64, 4096


class Header(NamedTuple):
    width: int
    height: int
    exif: bytes
    frame: int  # Where the image itself starts, after any thumbnail.


def read_header(data: bytes, path: PathName) -> Header:
    position, exif = len(START), b""
    try:
        while True:
            position = data.index(0xFF, position)
            marker, length = struct.unpack_from(">xBH", data, position)
            if marker in _FRAMES:
                height, width = struct.unpack_from(">HH", data, position + 5)
                return Header(width, height, exif, position)
            if marker == _APP1 and not exif and data.startswith(_EXIF, position + 4):
                exif = data[position + 4 : position + 2 + length]
            position += 1 if marker in (0, 0xFF) else 2 + length
    except (struct.error, ValueError):
        raise cut_off(path) from None


def cut_off(path: PathName) -> Problem:
    return Problem(Kind.CUT_IMAGE, "the file ends before the image does", path)


def decode_strictly(data: bytes, header: Header, path: PathName, reduction: int) -> NDArray[np.uint8] | None:
    """RGB, as stored. None if the image is sound but irregular, and so a matter for a lenient decoder."""
    has_end = data.rfind(END, header.frame) > 0
    decoded = _attempt(data if has_end else data + END, header, reduction)
    if not isinstance(decoded, str):
        return decoded
    is_damaged = bool(_LOST_DATA.search(decoded))
    if (stray := _STRAY.search(decoded)) and _has_regular_header(data):
        # Zeros are harmless after the image's last block, where cameras put them. Elsewhere they stand for lost data.
        body = data[: data.index(END, header.frame)] if has_end else data
        unpadded = body.rstrip(b"\0")
        for count in range(min(len(body) - len(unpadded), 3)):  # The last block may itself end in zeros.
            if not isinstance(decoded := _attempt(unpadded + bytes(count) + END, header, reduction), str):
                return decoded
        limit = _MAX_STRAY_AT_END if stray[2] == "d9" else _MAX_STRAY
        is_damaged = int(stray[1]) > limit or body.find(_LOST_SECTOR, header.frame) > 0
    if not has_end:
        raise cut_off(path)
    if is_damaged:
        raise Problem(Kind.DAMAGED_IMAGE, "part of the image's data is lost or overwritten", path)
    return None


def _has_regular_header(data: bytes) -> bool:
    try:
        simplejpeg.decode_jpeg_header(data, strict=True)
    except ValueError:
        return False
    return True


def _attempt(data: bytes, header: Header, reduction: int) -> NDArray[np.uint8] | str:
    """The pixels, or else libjpeg's first complaint."""
    width, height = (ceil_div(side, reduction) if reduction > 1 else 0 for side in (header.width, header.height))
    try:
        pixels: NDArray[np.uint8] = simplejpeg.decode_jpeg(data, min_width=width, min_height=height, strict=True)
    except ValueError as error:
        return str(error)
    return pixels
