"""CIFAR-10's binary batches: records of one class byte and three planes of 32 × 32 bytes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.lists import is_image_name, listed_path
from darknet_cli.formats.text import read_bytes, read_lines

_RECORD = np.dtype([("class", np.uint8), ("planes", np.uint8, (3, 32, 32))])


class Batch(NamedTuple):
    path: Path
    classes: NDArray[np.uint8]
    # RGB, (count, 32, 32, 3).
    images: NDArray[np.uint8]


def read_batches(path: Path, training: bool, classes: int) -> list[Batch]:
    """The batches at `path`: a .bin file, a list of them, or the unpacked archive. None, if it holds something else."""
    return [_read_batch(file, classes) for file in batch_files(path, training)]


def batch_files(path: Path, training: bool) -> list[Path]:
    if path.is_dir():
        return sorted(path.glob("data_batch_*.bin" if training else "test_batch.bin"))
    if _is_batch(str(path)):
        return [path]
    files = []
    for _, line in () if is_image_name(path) else read_lines(path):
        if listed := listed_path(line, path):
            if not _is_batch(listed):
                return []
            files.append(Path(listed))
    return files


def _is_batch(name: str) -> bool:
    return name.lower().endswith(".bin")


def _read_batch(path: Path, classes: int) -> Batch:
    data = read_bytes(path)
    if not data or len(data) % _RECORD.itemsize:
        message = f"{len(data):,} bytes are not whole CIFAR-10 records of {_RECORD.itemsize:,}; the file may be cut off"
        raise DarknetError(message, path)
    records = np.frombuffer(data, _RECORD)
    if (highest := records["class"].max()) >= classes:
        raise DarknetError(f"a record has class {highest}, but there are only {classes} labels", path)
    return Batch(path, records["class"], records["planes"].transpose(0, 2, 3, 1))
