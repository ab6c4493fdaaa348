"""Image lists: a text file with one path per line, or a folder."""

# Lists hold millions of paths, and `os.path` is several times as fast as `pathlib`.
# ruff: noqa: PTH110, PTH112, PTH118, PTH122

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.formats.labels import label_path
from darknet_cli.formats.paths import BESIDE, as_text, locate
from darknet_cli.formats.text import PathName, read_bytes, read_lines
from darknet_cli.progress import note

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".avif", ".gif"),
    *(".tif", ".tiff", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
)
# Cameras' formats that OpenCV cannot decode. They are listed with the rest, so that the reader names each one.
_CAMERA_SUFFIXES = ".heic", ".heif", ".hif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"
# Where a project keeps the images whose labels it converted.
CONVERTED = "converted-labels"
DARKMARK_CACHE = "darkmark_image_cache"


class Entry(NamedTuple):
    image: str
    place: PathName
    line: int | None = None


def is_image_name(path: PathName) -> bool:
    return os.fspath(path).lower().endswith(IMAGE_SUFFIXES + _CAMERA_SUFFIXES)


def image_stem(name: str) -> str:
    """What stays of an image's path in another tool's file, on another system and after a change of format."""
    name = unicodedata.normalize("NFC", as_text(name)).replace("\\", "/").rpartition("/")[2].casefold()
    return name.rpartition(".")[0] if is_image_name(name) else name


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
    """Every original image in a folder and below it, by name."""
    for parent, files in _walk(folder):
        images = list(filter(is_image_name, files))
        stems = {image_stem(name) for name in images if name.lower().endswith(IMAGE_SUFFIXES)}
        twins = {name for name in images if name.lower().endswith(_CAMERA_SUFFIXES) and image_stem(name) in stems}
        if drawn := _drawn_by_darknet(parent, files):
            note(f"Left out of {parent}, as Darknet's own output: {', '.join(drawn)}")
        yield from (os.path.join(parent, name) for name in images if name not in twins and name not in drawn)


def files_under(folder: PathName) -> Iterator[str]:
    return (os.path.join(parent, name) for parent, files in _walk(folder) for name in files)


def _walk(folder: PathName) -> Iterator[tuple[str, list[str]]]:
    """Without hidden files, such as macOS's `._` files, and without the subfolders that hold derived copies."""
    visited: set[str] = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (visited and "project.data" in files and is_project(parent)) or (
            real := os.path.realpath(parent)
        ) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(
            name for name in folders if name[0] != "." and name not in ("__MACOSX", DARKMARK_CACHE, CONVERTED)
        )
        yield parent, sorted(name for name in files if name[0] != ".")


def is_project(folder: PathName) -> bool:
    """Whether `new` wrote this folder. A hand-written data file may have the same name, but not such paths."""
    try:
        return BESIDE.encode() in read_bytes(os.path.join(folder, "project.data"))
    except DarknetError:
        return False


def _drawn_by_darknet(parent: str, files: list[str]) -> list[str]:
    """The charts and predictions that commands leave in the working folder. One that has labels is a user's image."""
    names = set(files)

    def is_drawn(name: str) -> bool:
        if chart := re.fullmatch(r"chart_(.*[^\d].*)\.png", name):
            return "chart.png" in names or f"{chart[1]}.cfg" in names
        return name in ("chart.png", "predictions.jpg") or (name == "cloud.png" and "anchors.txt" in names)

    return [
        name
        for name in files
        if name.startswith(("chart", "predictions", "cloud"))
        and is_drawn(name)
        and names.isdisjoint(os.path.splitext(name)[0] + suffix for suffix in (".xml", ".json"))
        and not os.path.exists(label_path(os.path.join(parent, name)))
    ]


def write_list(path: PathName, images: Iterable[PathName]) -> None:
    write_atomically(path, "".join(f"{os.fspath(image)}\n" for image in images))
