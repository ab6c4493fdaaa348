"""Bringing a project's converted labels and its lists up to date when the files that they came from have changed."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from darknet_cli.data.findings import Findings
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.labels import label_path, read_records
from darknet_cli.formats.lists import CONVERTED, images_under, is_project, write_list
from darknet_cli.formats.paths import locate
from darknet_cli.formats.text import read_bytes, read_lines, read_text
from darknet_cli.progress import note
from darknet_cli.tasks.project.converted import (
    Manifest,
    checksum,
    label_text,
    link_image,
    relative_path,
    source_paths,
    source_stamp,
    write_converted,
)
from darknet_cli.tasks.project.lists import checked_parts, list_lines
from darknet_cli.tasks.project.merging import NEWEST
from darknet_cli.tasks.project.sources import LabelledFolder, folder_of, read_labelled_folder

# How far to look for the images of a project that has no manifest.
_MAX_FOLDERS = 5000


def refresh_labels(data: DataFile) -> None:
    """Corrections made to a converted copy itself are kept."""
    if data.first_time("refresh"):
        for project in _projects_of(data):
            _refresh(project, data)


def _projects_of(data: DataFile) -> list[Path]:
    """The data file's own, and those whose converted images its lists name. Their readers report mistakes in those."""
    folders: set[Path] = set()
    for key in data.values.keys() & {"train", "valid"}:
        with suppress(DarknetError):
            if any(file.is_file() and CONVERTED.encode() in read_bytes(file) for file in data.files(key)):
                folders.update(Path(image).absolute().parent for image in data.images(key))
    projects = {each.parent.resolve() for each in folders if each.name == CONVERTED and each.is_dir()}
    if is_project(own := folder_of(data.path)) or (own / CONVERTED).is_dir():
        projects.add(own.resolve())
    return sorted(projects)


def _refresh(project: Path, data: DataFile) -> None:
    if (manifest := Manifest.read(project)) is None:
        if not (project / CONVERTED).is_dir():
            return
        try:
            manifest = _adopted(project, data)
        except DarknetError as error:
            note(f"warning: {project / CONVERTED} is used as it is, without corrections to its sources: {error}")
            return
    places = (Path(os.path.normpath(project.resolve() / each)) for each in manifest.sources)
    some = [*manifest.lines] or [image for image, _ in manifest.images.values()]
    path = next((each for each in places if each.exists() and any((folder_of(each) / n).exists() for n in some)), None)
    if path is None:
        note(f"{project} is used as it is, since {manifest.sources[-1]} is no longer there.")
    elif (stamp := source_stamp(folder_of(path))) != manifest.stamp:
        source = read_labelled_folder(path, manifest.names, manifest.names_are_final, [*manifest.prefer, NEWEST])
        gone, fresh = _convert_again(source, project, manifest)
        if manifest.lines:
            _update_lists(source, project, manifest)
        else:
            _tell_of_fixed_lists(gone, fresh)
        if manifest.lines or not (gone or fresh):
            manifest.stamp = stamp
        with suppress(DarknetError):  # A read-only project only costs the time.
            manifest.write(project)


def _convert_again(source: LabelledFolder, project: Path, manifest: Manifest) -> tuple[list[str], list[str]]:
    """Returns the images that the source no longer has labels to convert for, and those that are new to it."""
    labellings = {relative_path(image, source.folder): each for image, each in source.labels.to_convert.items()}
    changed, gone = [], []
    for name, (image, written) in manifest.images.items():
        link = project / CONVERTED / name
        copy = link.with_suffix(".txt")
        if (labelling := labellings.pop(image, None)) is None:
            gone.append(image)
            continue
        text = label_text(labelling, manifest.names)
        now = checksum(read_text(copy)) if copy.exists() else None
        if now is None or checksum(text) not in (written, now):
            if now not in (None, written):
                raise DarknetError(f"both this copy and {labelling.file} were changed; delete it to use that", copy)
            write_atomically(copy, text, durable=False)
            changed.append(labelling.file)
        link_image(labelling.image, link)
        manifest.images[name] = image, checksum(text)
    if changed:
        note(f"Converted the labels of {len(changed):,} images again, as {changed[0]} has changed.")
    return gone, list(labellings)


def _update_lists(source: LabelledFolder, project: Path, manifest: Manifest) -> None:
    """Only the lines of images that have come, gone or changed format are touched, so edits of the lists are kept."""
    links = write_converted(source, project, manifest)
    old, new = manifest.lines, list_lines(source, links, project)
    added: dict[str, list[str]] = {}
    if new.keys() - old.keys():
        for key, part in checked_parts(source, links, manifest.seed, None, Findings()).items():
            added[key] = [new[name] for image in part if (name := relative_path(image, source.folder)) not in old]
    # An image that is still labelled where it lies may only have dropped out of a list that the folder holds.
    gone = {name for name in old.keys() - new.keys() if not _is_labelled(locate(old[name], project / "train.txt"))}
    successors = {line: new.get(name, "" if name in gone else line) for name, line in old.items()}
    for key in "train", "valid", "test":
        if not (file := project / f"{key}.txt").exists():
            continue
        before = [line for _, line in read_lines(file)]
        kept = list(filter(None, (successors.get(line, line) for line in before)))
        present = set(kept)
        fresh = [line for line in added.get(key, ()) if line not in present]
        if kept + fresh != before:
            write_list(file, kept + fresh)
        if fresh or len(kept) < len(before):
            counts = f"gains {len(fresh):,} newly labelled images, and loses {len(before) - len(kept):,}"
            note(f"{file} {counts} that are gone or no longer labelled.")
    manifest.lines = {name: line for name, line in (old | new).items() if name not in gone}


def _is_labelled(image: str) -> bool:
    return Path(image).parent.name != CONVERTED and Path(image).exists() and Path(label_path(image)).exists()


def _tell_of_fixed_lists(gone: list[str], fresh: list[str]) -> None:
    """The lists of a project that has no record of how it was split, or that was made from a .data file's."""
    for images, what in (gone, "no longer have their labels, and keep the old ones"), (fresh, "were labelled since"):
        if images:
            advice = "`darknet detector new` makes a project of the folder as it is now"
            note(f"warning: {len(images):,} images {what}, such as {min(images)}. {advice}")


def _adopted(project: Path, data: DataFile) -> Manifest:
    """A manifest for a project from before there were any, which read VOC XML or else COCO JSON."""
    if (own := project / "project.data").exists():
        data = DataFile.read(own)
    originals = _originals(project)
    source = _source_of(originals, project)
    names = data.names()
    if len(source.labels.names) == len(names) and not set(source.labels.names) <= set(names):
        names = source.labels.names  # The project's were reworded.
    manifest = Manifest(source_paths(source.folder, project), ["voc", "coco"], names, False)
    made = data.file("train").stat().st_mtime_ns  # It was written right after the labels.
    for link, image in originals.items():
        if (labelling := source.labels.to_convert.get(image)) is None:
            continue
        text, copy = label_text(labelling, names), link.with_suffix(".txt")
        if copy.exists() and not _same_rows(copy, text):
            if copy.stat().st_mtime_ns > max(made, labelling.file.stat().st_mtime_ns):
                note(f"warning: {copy} differs from {labelling.file}, and is kept as the newer; delete it to use that")
            else:
                # Copying a folder loses its times, so this may have been corrected by hand after all.
                write_atomically(copy.with_suffix(".bak"), read_text(copy))
                write_atomically(copy, text)
                note(f"Converted {labelling.file} again. The old labels are in {copy.with_suffix('.bak')}.")
        manifest.images[link.name] = relative_path(image, source.folder), checksum(text)
    return manifest


def _same_rows(copy: Path, text: str) -> bool:
    with suppress(ValueError):
        old = np.array([field for _, fields in read_records(copy) for field in fields], float)
        return old.size == len(text.split()) and np.allclose(old, np.array(text.split(), float), atol=2e-6)
    return False


def _originals(project: Path) -> dict[Path, Path]:
    """For each link, the image around the project that is the same file, or else a copy of it."""
    links = defaultdict(list)
    for link in map(Path, images_under(project / CONVERTED)):
        # Equal names were told apart by a number before them.
        for name in {link.name, re.sub(r"^\d+_", "", link.name)}:
            links[name].append(link)
    candidates: defaultdict[Path, list[Path]] = defaultdict(list)
    for folder, files in islice(_folders_around(project), _MAX_FOLDERS):
        for name in links.keys() & files:
            for link in links[name]:
                with suppress(OSError):
                    candidates[link] += [folder / name] * filecmp.cmp(link, folder / name)

    def rank(link: Path, image: Path) -> tuple[bool, bool]:
        return link.samefile(image), link.name == image.name

    return {link: max(found, key=lambda image: rank(link, image)) for link, found in candidates.items() if found}


def _folders_around(project: Path) -> Iterator[tuple[Path, list[str]]]:
    for parent, folders, files in os.walk(project.parent, followlinks=True):
        folders[:] = sorted(name for name in folders if name[0] != "." and name != CONVERTED)
        yield Path(parent), files


def _source_of(originals: dict[Path, Path], project: Path) -> LabelledFolder:
    """The folder that the project was made in by default, or else the one next to it that holds the images."""
    tops = {image.relative_to(project.parent).parts[0] for image in originals.values()}
    if not tops:
        raise DarknetError("they are neither around the project nor next to it")
    if len(tops) == 1 and project.name != "darknet" and (beside := project.parent / min(tops)).is_dir():
        with suppress(DarknetError):
            return read_labelled_folder(beside, prefer=["voc", "coco"])
    return read_labelled_folder(project.parent, prefer=["voc", "coco"])
