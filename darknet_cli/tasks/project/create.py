"""Writing a project. All of it goes into one new folder, so that no file that was there changes."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import median_low
from typing import NamedTuple

import numpy as np

from darknet_cli.data.findings import Findings
from darknet_cli.data.validate import ListStats, box_reader, validate_lists
from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations import Annotation
from darknet_cli.formats.atomic import prepare_folder, write_atomically
from darknet_cli.formats.datafile import write_data_file
from darknet_cli.formats.images import read_image
from darknet_cli.formats.labels import write_boxes
from darknet_cli.formats.lists import write_list
from darknet_cli.formats.names import read_names, write_names
from darknet_cli.formats.paths import BESIDE
from darknet_cli.integers import ceil_div
from darknet_cli.layers.architecture import Architecture
from darknet_cli.progress import note, progress
from darknet_cli.tasks.project.model import CfgChanges, adapted_cfg, read_model
from darknet_cli.tasks.project.sources import CONVERTED, LabelledFolder, read_labelled_folder

_VALID_SHARE = 0.2
_MAX_UNNAMED_CLASSES = 10_000


@dataclass(frozen=True)
class ProjectOptions:
    """The names are those of the flags."""

    model: str
    out: Path | None
    names: Path | None
    seed: int
    max_batches: int | None
    batch: int | None
    width: int | None
    height: int | None
    threads: int | None


class Project(NamedTuple):
    data: Path
    cfg: Path
    model: str
    names: list[str]
    train: int
    valid: int
    findings: Findings


def create_project(folder: Path, options: ProjectOptions) -> Project:
    model = read_model(options.model)
    out = options.out or (folder.parent if folder.is_file() else folder) / "darknet"
    if os.path.lexists(out) and not (out.is_dir() and not any(out.iterdir())):
        raise DarknetError("this is there already, and is left as it is; give a new folder with -out", out)
    source = read_labelled_folder(folder)
    if options.names:
        source.names = read_names(options.names)
    out = prepare_folder(out).resolve()
    try:
        return _write(source, model, options, out)
    except BaseException:
        # It was empty or absent, and half a project would block the next attempt.
        shutil.rmtree(out, ignore_errors=True)
        raise


def _write(source: LabelledFolder, model: Architecture, options: ProjectOptions, out: Path) -> Project:
    parts = _split(source, options.seed)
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

    # The usual rule: 2,000 iterations for each class, but at least 6,000, and no fewer than there are images.
    max_batches = options.max_batches or max(6000, 2000 * len(names), train.images)
    chosen = options.width, options.height, options.batch
    changes = CfgChanges(len(names), max_batches, train.max_labels, _typical_size(train.usable), *chosen)
    write_atomically(cfg, adapted_cfg(model, changes))
    places = {**lists, "names": names_file, "backup": prepare_folder(out / "backup"), "results": out / "results"}
    write_data_file(data, {"classes": len(names), **{key: BESIDE + place.name for key, place in places.items()}})
    return Project(data, cfg, model.path.stem, names, train.images, valid.images, findings)


def _listed(image: Path, folder: Path, out: Path) -> str:
    """Relative where the project would be moved with the image, as it lies in or next to the images' folder."""
    real = folder.resolve()  # As `out` is, since `..` does not lead back through a link.
    if image.is_relative_to(folder):
        image = real / image.relative_to(folder)
    together = image.is_relative_to(out) or (
        image.is_relative_to(real) and (out.is_relative_to(real) or out.parent == real.parent)
    )
    return BESIDE + Path(os.path.relpath(image, out)).as_posix() if together else str(image)


def _split(source: LabelledFolder, seed: int) -> dict[str, list[Path]]:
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
        chosen = set(Random(seed).sample(pool, max(1, round(len(pool) * _VALID_SHARE))))
        parts["train"], parts["valid"] = (
            [image for image in pool if (image in chosen) == side] for side in (False, True)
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
