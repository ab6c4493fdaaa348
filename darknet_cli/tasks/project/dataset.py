"""The data side of a project: its lists, class names, data file and converted labels."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from darknet_cli.data.findings import Findings
from darknet_cli.data.split import split_by_content
from darknet_cli.data.validate import NOTHING_TO_LEARN, ImageCheck, ListStats, box_reader, check_images, summarize
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.datafile import DataFile, write_data_file
from darknet_cli.formats.dataset_layouts import MAX_UNNAMED_CLASSES
from darknet_cli.formats.lists import Entry, is_project, write_list
from darknet_cli.formats.names import read_names, write_names
from darknet_cli.formats.orientation import read_layout
from darknet_cli.formats.paths import BESIDE
from darknet_cli.integers import ceil_div
from darknet_cli.progress import note
from darknet_cli.tasks.project.converted import Manifest, source_paths, source_stamp, write_converted
from darknet_cli.tasks.project.refresh import refresh_labels
from darknet_cli.tasks.project.sources import LabelledFolder, folder_of, read_labelled_folder

# Each source image, and the check of the file that stands for it.
Part = dict[Path, ImageCheck]


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The names are those of the flags."""

    names: Path | None = None
    # The format that counts where two disagree.
    labels: str | None = None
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
    if is_project(folder_of(folder)):
        refresh_labels(DataFile.read(folder))
    stamp, prefer = source_stamp(folder_of(folder)), [options.labels] if options.labels else []
    given = read_names(options.names) if options.names else []
    source = read_labelled_folder(folder, given, bool(given), prefer)
    links = {}
    if source.labels.to_convert:
        manifest = Manifest(source_paths(folder, out), prefer, source.labels.names, bool(given), stamp)
        links = write_converted(source, out, manifest)

    findings = Findings()
    findings.warnings += source.warnings
    entries = (Entry(str(links.get(image, image)), folder) for image in source.images)
    checks = check_images(entries, box_reader(len(source.labels.names) or None), options.threads)
    parts = _split(source, dict(zip(source.images, checks, strict=True)), options.seed, findings)
    train = summarize(parts["train"].values(), findings)
    valid = summarize(parts["valid"].values(), findings, train)
    if not train.objects:
        raise DarknetError("\n".join([NOTHING_TO_LEARN, *findings.lines()]), source.folder)
    lists = {key: out / f"{key}.txt" for key, part in parts.items() if part}
    for key, path in lists.items():
        write_list(path, listed_from([links.get(image, image) for image in parts[key]], source.folder, out))
    cfg, data, names_file = (out / f"project.{suffix}" for suffix in ("cfg", "data", "names"))
    names = source.labels.names or _numbered_names(train, valid, names_file)
    write_names(names_file, names)
    places = {**lists, "names": names_file, "backup": prepare_folder(out / "backup"), "results": out / "results"}
    write_data_file(data, {"classes": len(names), **{key: BESIDE + place.name for key, place in places.items()}})
    return ProjectData(data, cfg, names, train, valid, typical_size(train.usable), findings)


def listed_from(images: Sequence[Path], folder: Path, out: Path) -> list[str]:
    """The lines of a list in `out`, for images that were found by way of `folder`."""
    real = folder.resolve()  # As `out` is, since `..` does not lead back through a link.
    return [_listed(image, folder, real, out) for image in images]


def _listed(image: Path, folder: Path, real: Path, out: Path) -> str:
    """Relative where the project would be moved with the image, as it lies in or next to the images' folder."""
    if image.is_relative_to(folder):
        image = real / image.relative_to(folder)
    together = image.is_relative_to(out) or (
        image.is_relative_to(real) and (out.is_relative_to(real) or out.parent == real.parent)
    )
    return BESIDE + Path(os.path.relpath(image, out)).as_posix() if together else str(image)


def _split(source: LabelledFolder, checks: Part, seed: int, findings: Findings) -> dict[str, Part]:
    parts: dict[str, Part] = {"train": {}, "valid": {}, "test": {}}
    for image, check in checks.items():
        parts[source.split.get(image, "train")][image] = check
    if not parts["train"]:
        # Such as COCO's val2017 alone: that is a name, not a split.
        parts = {"train": dict(checks), "valid": {}, "test": {}}
    if not parts["valid"]:
        parts["valid"], parts["test"] = parts["test"], {}
    pool = parts["train"]
    if parts["valid"]:
        held_out = {each.fingerprint.digest for each in parts["valid"].values() if each.fingerprint}
        copies = [image for image, each in pool.items() if each.fingerprint and each.fingerprint.digest in held_out]
        if 0 < len(copies) < len(pool):
            what = "training images are copies of validation images, and are left out"
            findings.warnings.append(f"{len(copies):,} {what}, such as {copies[0]}")
            for image in copies:
                del pool[image]
        return parts
    if len(pool) < 2:
        raise DarknetError("one labelled image cannot be split for training and validation", source.folder)
    # Each side needs an image with objects.
    has_objects = [True if each.objects else None for each in pool.values()]
    sides = split_by_content(list(pool), seed, None, has_objects, [each.fingerprint for each in pool.values()])
    parts["valid"] = {image: pool.pop(image) for image, is_valid in zip(list(pool), sides, strict=True) if is_valid}
    if not parts["valid"]:
        findings.warnings.append("no image is left for validation, so scores will be those of the training images")
    return parts


def _numbered_names(train: ListStats, valid: ListStats, path: Path) -> list[str]:
    count = max([*train.class_counts, *valid.class_counts], default=-1) + 1
    if not 0 < count <= MAX_UNNAMED_CLASSES:
        raise DarknetError("the labels do not show how many classes there are; give a names file with -names")
    note(f"warning: found no class names, so the classes are numbered; write their names in {path}")
    return [f"class{index}" for index in range(count)]


def typical_size(images: Sequence[str]) -> tuple[int, int]:
    sizes = [layout.upright_size for layout in map(read_layout, images[:: ceil_div(len(images), 15)]) if layout]
    return median_low(width for width, _ in sizes), median_low(height for _, height in sizes)
