"""The data side of a project: its lists, class names, data file and converted labels."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from darknet_cli.data.findings import Findings
from darknet_cli.data.split import split_by_content
from darknet_cli.data.validate import ListStats, box_reader, validate_lists
from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations import Annotation
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.datafile import write_data_file
from darknet_cli.formats.images import read_image
from darknet_cli.formats.labels import write_boxes
from darknet_cli.formats.lists import write_list
from darknet_cli.formats.names import read_names, write_names
from darknet_cli.formats.paths import BESIDE
from darknet_cli.integers import ceil_div
from darknet_cli.progress import note, progress
from darknet_cli.tasks.project.sources import CONVERTED, LabelledFolder, read_labelled_folder

_MAX_UNNAMED_CLASSES = 10_000


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The names are those of the flags."""

    names: Path | None = None
    seed: int = 0
    threads: int | None = None


class ProjectData(NamedTuple):
    """What a cfg is made from."""

    data: Path
    # Where the cfg belongs.
    cfg: Path
    names: list[str]
    train: ListStats
    valid: ListStats
    # The width and height of the typical training image.
    image_size: tuple[int, int]
    findings: Findings


@contextmanager
def new_project_folder(source: Path, out: Path | None) -> Iterator[Path]:
    """An empty folder, by default in `source`. A failure removes it, as half a project would block the next attempt."""
    if not source.exists():
        raise DarknetError("no such file or folder", source)
    out = out or (source.parent if source.is_file() else source) / "darknet"
    if os.path.lexists(out) and not (out.is_dir() and not any(out.iterdir())):
        raise DarknetError("this is there already, and is left as it is; give a new folder with -out", out)
    out = prepare_folder(out).resolve()
    try:
        yield out
    except BaseException:
        shutil.rmtree(out, ignore_errors=True)
        raise


def write_project_data(folder: Path, out: Path, options: DataOptions) -> ProjectData:
    """Write all of a detector's project but the cfg into `out`, from `new_project_folder`, and check every image."""
    source = read_labelled_folder(folder)
    if options.names:
        source.names = read_names(options.names)
    parts = _split(source, options)
    listed = _convert(source, out / CONVERTED) if source.annotations else {}
    lists = {key: out / f"{key}.txt" for key in parts}
    for key, images in parts.items():
        write_list(lists[key], (_listed(listed.get(image, image), source.folder, out) for image in images))

    findings, read_labels = Findings(), box_reader(len(source.names) or None)
    train = validate_lists([lists["train"]], read_labels, findings, options.threads)
    valid = validate_lists([lists["valid"]], read_labels, findings, options.threads, train)
    if not train.usable:
        raise DarknetError("\n".join(["no training image can be used:", *findings.lines()]), source.folder)
    cfg, data, names_file = (out / f"project.{suffix}" for suffix in ("cfg", "data", "names"))
    names = source.names or _numbered_names(train, valid, names_file)
    write_names(names_file, names)
    places = {**lists, "names": names_file, "backup": prepare_folder(out / "backup"), "results": out / "results"}
    write_data_file(data, {"classes": len(names), **{key: BESIDE + place.name for key, place in places.items()}})
    return ProjectData(data, cfg, names, train, valid, _typical_size(train.usable), findings)


def _listed(image: Path, folder: Path, out: Path) -> str:
    """Relative where the project would be moved with the image, as it lies in or next to the images' folder."""
    real = folder.resolve()  # As `out` is, since `..` does not lead back through a link.
    if image.is_relative_to(folder):
        image = real / image.relative_to(folder)
    together = image.is_relative_to(out) or (
        image.is_relative_to(real) and (out.is_relative_to(real) or out.parent == real.parent)
    )
    return BESIDE + Path(os.path.relpath(image, out)).as_posix() if together else str(image)


def _split(source: LabelledFolder, options: DataOptions) -> dict[str, list[Path]]:
    parts: dict[str, list[Path]] = {"train": [], "valid": [], "test": []}
    for image in source.images:
        parts[source.split.get(image, "train")].append(image)
    if not parts["train"]:
        # Such as COCO's val2017 alone: that is a name, not a split.
        parts = {"train": list(source.images), "valid": [], "test": []}
    if not parts["valid"]:
        parts["valid"], parts["test"] = parts["test"], []
    if not parts["valid"]:
        pool = parts["train"]
        if len(pool) < 2:
            raise DarknetError("one labelled image cannot be split for training and validation", source.folder)
        sides = split_by_content(pool, options.seed, options.threads)
        parts["train"], parts["valid"] = (
            [image for image, valid in zip(pool, sides, strict=True) if valid == side] for side in (False, True)
        )
    return {key: images for key, images in parts.items() if images}


def _convert(source: LabelledFolder, folder: Path) -> dict[Path, Path]:
    """Write Darknet labels. A label must lie by its image, so each gets a link to the image beside it."""
    ids = {name: index for index, name in enumerate(source.names)}
    prepare_folder(folder)
    links: dict[Path, Path] = {}
    stems: set[str] = set()
    for image in progress(source.images, label="Converting"):
        stem = image.stem
        while stem.casefold() in stems:
            stem = f"{len(stems)}_{stem}"
        stems.add(stem.casefold())
        links[image] = folder / f"{stem}{image.suffix}"
        try:
            links[image].hardlink_to(image.resolve())
        except OSError:
            shutil.copyfile(image, links[image])  # It lies on another disk, or one without links.
        write_boxes(folder / f"{stem}.txt", _fractions(image, source.annotations[image], ids))
    return links


def _fractions(image: Path, annotation: Annotation, ids: dict[str, int]) -> np.ndarray:
    if unknown := {box.name for box in annotation.boxes} - ids.keys():
        raise DarknetError(f"it has a box of the class {min(unknown)!r}, which the names file lacks", image)
    size = annotation.size if min(annotation.size) > 0 else read_image(image).shape[1::-1]
    corners = np.reshape([box[1:] for box in annotation.boxes], (-1, 2, 2)) / np.array(size)
    classes = [ids[box.name] for box in annotation.boxes]
    return np.column_stack((classes, corners.mean(axis=1), np.ptp(corners, axis=1)))


def _numbered_names(train: ListStats, valid: ListStats, path: Path) -> list[str]:
    count = max([*train.class_counts, *valid.class_counts], default=-1) + 1
    if not 0 < count <= _MAX_UNNAMED_CLASSES:
        raise DarknetError("the labels do not show how many classes there are; give a names file with -names")
    note(f"warning: found no class names, so the classes are numbered; write their names in {path}")
    return [f"class{index}" for index in range(count)]


def _typical_size(images: Sequence[str]) -> tuple[int, int]:
    shapes = [read_image(image).shape for image in images[:: ceil_div(len(images), 15)]]
    return median_low(shape[1] for shape in shapes), median_low(shape[0] for shape in shapes)
