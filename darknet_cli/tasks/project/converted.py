"""A project's converted labels, and keeping them true to the files that they came from.

A label file must lie by its image, so each has a link to the image beside it.
"""

import filecmp
import json
import os
import shutil
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder, write_atomically
from darknet_cli.formats.labels import boxes_text
from darknet_cli.formats.lists import CONVERTED, files_under, is_image_name
from darknet_cli.formats.text import read_text
from darknet_cli.progress import progress
from darknet_cli.tasks.project.placement import Labelling
from darknet_cli.tasks.project.sources import LabelledFolder, label_files

_MANIFEST = "sources.json"


@dataclass
class Manifest:
    """What bringing a project up to date with its source needs."""

    # The argument of `new`: from the project's folder, for when the two move together, and in full.
    sources: list[str]
    prefer: list[str]
    # The classes as the sources call them, and whether -names gave them.
    names: list[str]
    names_are_final: bool
    # A checksum of the paths, sizes and times of the label files and the images.
    stamp: int = 0
    # By the link's name: the image's path from the source folder, and a checksum of the labels that were written.
    images: dict[str, tuple[str, int]] = field(default_factory=dict)
    # By the image's path from the source folder: its line in the lists. Empty if the lists do not follow the source.
    lines: dict[str, str] = field(default_factory=dict)
    # Of the split.
    seed: int = 0

    @classmethod
    def read(cls, project: Path) -> "Manifest | None":
        if not (path := project / _MANIFEST).exists():
            return None
        try:
            return cls(**json.loads(read_text(path)))
        except (ValueError, TypeError):
            raise DarknetError("the file is damaged; delete it", path) from None

    def write(self, project: Path) -> None:
        write_atomically(project / _MANIFEST, json.dumps(asdict(self), indent=0))


def source_paths(source: Path, project: Path) -> list[str]:
    return [relative_path(source.resolve(), project.resolve()), str(source.resolve())]


def relative_path(path: Path, start: Path) -> str:
    with suppress(ValueError):  # None leads to another drive.
        return Path(os.path.relpath(path, start)).as_posix()
    return str(path)


def source_stamp(folder: Path) -> int:
    """Images count too: one that is replaced leaves its link with the old pixels."""
    images = [file for file in files_under(folder) if is_image_name(file)]
    stamps = [
        (str(file).removeprefix(str(folder)), (status := file.stat()).st_size, status.st_mtime_ns)
        for file in (*label_files(folder), *map(Path, images))
        if file.exists()
    ]
    return checksum(ascii(stamps))


def checksum(text: str) -> int:
    return zlib.crc32(" ".join(text.split()).encode())  # Git and editors change line endings.


def write_converted(source: LabelledFolder, project: Path, manifest: Manifest) -> dict[Path, Path]:
    """Convert the images that the manifest lacks, and add them to it. Returns the link that stands for each of all."""
    folder = project / CONVERTED
    known = {image: folder / name for name, (image, _) in manifest.images.items()}
    stems = {link.stem.casefold() for link in known.values()}
    links = {
        image: link for image in source.labels.to_convert if (link := known.get(relative_path(image, source.folder)))
    }
    if not (fresh := {image: each for image, each in source.labels.to_convert.items() if image not in links}):
        return links
    prepare_folder(folder)
    for image, labelling in progress(fresh.items(), label="Converting"):
        stem = image.stem
        while stem.casefold() in stems:
            stem = f"{len(stems)}_{stem}"
        stems.add(stem.casefold())
        links[image] = link = folder / f"{stem}{image.suffix}"
        link_image(image, link)
        write_atomically(folder / f"{stem}.txt", text := label_text(labelling, manifest.names), durable=False)
        manifest.images[link.name] = relative_path(image, source.folder), checksum(text)
    return links


def link_image(image: Path, link: Path) -> None:
    """Make `link` show what `image` does now."""
    if not image.exists() or (link.exists() and filecmp.cmp(image, link)):
        return
    try:
        link.unlink(missing_ok=True)
        try:
            link.hardlink_to(image.resolve())
        except OSError:
            shutil.copy2(image, link)  # It lies on another disk, or one without links.
    except OSError as error:
        raise DarknetError(f"cannot copy {image} here: {error.strerror}", link) from None


def label_text(labelling: Labelling, names: Sequence[str]) -> str:
    rows = []
    for name, left, top, right, bottom in labelling.annotation.boxes:
        if not (name in names if names else name.isdecimal()):
            message = f"{labelling.image.name} has a box of the class {name!r}, which the project's names lack"
            raise DarknetError(f"{message}; correct it, or make a project that has that class", labelling.file)
        label = names.index(name) if names else int(name)
        rows.append((label, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top))
    return boxes_text(rows)
