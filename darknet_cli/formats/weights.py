"""The .weights file: a header, and then float32 arrays with no names or shapes."""

import mmap
import struct
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import open_atomically
from darknet_cli.formats.text import PathName

Floats = NDArray[np.float32]

_LONGEST_HEADER = 20
_SIGNATURES = {
    b"<": "a web page, which a failed download leaves behind; download the raw file again",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
    b"PK\x03\x04": "a zip archive or a PyTorch model",
    b"\x89HDF": "a Keras model",
    b"\xff\xd8\xff": "an image",
    b"\x89PNG": "an image",
}


class Header(NamedTuple):
    version: tuple[int, int, int] = (0, 2, 5)
    seen: int = 0  # Training images so far.

    @property
    def transposed(self) -> bool:
        """Until the end of 2015 the header began with three floats, and connected weights were (inputs, outputs)."""
        return max(self.version[:2]) > 1000

    @property
    def pjreddie(self) -> bool:
        """Whether it was probably written by the original project, which orders recurrent gates its own way."""
        return self.version == (0, 2, 0)

    @property
    def has_batchnorm_bias(self) -> bool:
        """Only AlexeyAB's later versions store a bias for a [batchnorm] layer."""
        return not self.transposed and self.version > (0, 2, 0)


class StoredArray(NamedTuple):
    """An array of the file, and its place in a network's flat buffer."""

    layer: int
    role: str
    offset: int
    size: int
    rows: int = 1  # The file holds the transpose of the buffer's matrix with so many rows.

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)


class WeightsFile(NamedTuple):
    path: Path
    header: Header
    values: Floats  # Read-only, and mapped rather than copied.
    size: int  # In bytes, with the header.

    def size_for(self, values: int) -> int:
        """How many bytes the file would have with so many values."""
        return _header_format(self.header).size + 4 * values


def open_weights(path: PathName) -> WeightsFile:
    path = Path(path)
    try:
        with path.open("rb") as file:
            header = _parse_header(file.read(64), path)
            file.seek(0)
            # Windows cannot replace a mapped file, so a program that had it open would block training's checkpoints.
            mapped = file.read() if sys.platform == "win32" else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise DarknetError(f"cannot read the weights: {error.strerror}", path) from None
    start = _header_format(header).size
    return WeightsFile(path, header, np.frombuffer(mapped, "<f4", (len(mapped) - start) // 4, start), len(mapped))


def _header_format(header: Header) -> struct.Struct:
    major, minor, _ = header.version
    return struct.Struct("<3iQ" if 10 * major + minor >= 2 and not header.transposed else "<3iI")


def _parse_header(start: bytes, path: Path) -> Header:
    padded = start.ljust(_LONGEST_HEADER, b"\0")
    header = Header(struct.unpack_from("<3i", padded))
    if header.transposed:
        plausible = all(0 <= number <= 1 for number in struct.unpack_from("<3f", padded))
    else:
        plausible = min(header.version) >= 0 and header.version[2] <= 1000
    if not plausible or _is_text(start) or start.startswith(b"PK\x03\x04"):
        raise DarknetError(f"this is not a weights file: it seems to be {_guess_kind(start)}", path)
    if len(start) < _header_format(header).size:
        raise DarknetError(f"this weights file is cut short: it has only {len(start)} bytes", path)
    return header._replace(seen=_header_format(header).unpack_from(start)[3])


def _is_text(start: bytes) -> bool:
    return bool(start) and all(byte >= 32 or byte in b"\t\r\n" for byte in start)


def _guess_kind(start: bytes) -> str:
    for signature, kind in _SIGNATURES.items():
        if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(signature):
            return kind
    return "text; the cfg comes before the weights on the command line" if _is_text(start) else "in another format"


def is_flat(arrays: Sequence[StoredArray], size: int) -> bool:
    """Whether these arrays, one after the other, are the flat buffer of this size as it stands."""
    ends = [0, *(array.span.stop for array in arrays)]
    return ends[-1] == size and all(a.offset == end and a.rows == 1 for a, end in zip(arrays, ends, strict=False))


def unpack(values: Floats, arrays: Sequence[StoredArray], flat: Floats) -> None:
    """Put a file's leading values in their places."""
    start = 0
    for array in arrays:
        flat[array.span].reshape(array.rows, -1)[:] = values[start : start + array.size].reshape(-1, array.rows).T
        start += array.size


def write_weights(path: PathName, flat: Floats, arrays: Sequence[StoredArray], seen: int = 0) -> None:
    """`arrays` are those for the default `Header`."""
    header = Header(seen=seen)
    with open_atomically(path) as file:
        file.write(_header_format(header).pack(*header.version, seen))
        for array in arrays:
            file.write(np.ascontiguousarray(flat[array.span].reshape(array.rows, -1).T, "<f4").data)
