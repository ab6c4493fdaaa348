"""Image lists: a text file with one path per line, or a folder."""

# Lists hold millions of paths, and `os.path` is several times as fast as `pathlib`.
# ruff: noqa: PTH110, PTH112, PTH118

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.formats.paths import locate
from darknet_cli.formats.text import PathName, read_lines

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".avif", ".gif"),
    *(".tif", ".tiff", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
)


class Entry(NamedTuple):
    image: str
    place: PathName
    line: int | None = None


def is_image_name(path: PathName) -> bool:
    return os.fspath(path).lower().endswith(IMAGE_SUFFIXES)


def read_list(path: PathName) -> list[str]:
    """The paths of a list's images, in its order. A missing image stays in, for its reader to report."""
    return [entry.image for entry in list_entries(path)]


def list_entries(path: PathName) -> Iterator[Entry]:
    entries: Iterator[Entry]
    if os.path.isdir(path):
        entries = (Entry(image, path) for image in images_under(path))
    elif is_image_name(path):
        entries = iter([Entry(os.fspath(path), path)])
    else:
        entries = (
            Entry(image, path, number) for number, line in read_lines(path) if (image := listed_path(line, path))
        )
    if (first := next(entries, None)) is None:
        raise DarknetError("there are no images in it", path)
    yield first
    yield from entries


def listed_path(line: str, named_in: PathName | None = None) -> str | None:
    """The path on one line of a list or of standard input, or None for a comment."""
    found = locate(line, named_in)
    if "#" not in line or os.path.exists(found):
        return found
    if line.startswith("#"):
        return None
    # File names may hold a # too, so a comment begins only after a whole name.
    whole = re.match(r"""(.*?\.\w{2,4}["']?)\s*#""", line)
    return locate(whole[1], named_in) if whole else found


def images_under(folder: PathName) -> Iterator[str]:
    """Every image in a folder and below it, by name. Hidden files, such as macOS's `._` files, are left out."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        yield from (os.path.join(parent, name) for name in sorted(files) if name[0] != "." and is_image_name(name))


def write_list(path: PathName, images: Iterable[PathName]) -> None:
    write_atomically(path, "".join(f"{os.fspath(image)}\n" for image in images))
