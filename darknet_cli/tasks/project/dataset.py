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
from darknet_cli.data.validate import NOTHING_TO_LEARN, ListStats, summarize
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.datafile import DataFile, write_data_file
from darknet_cli.formats.dataset_layouts import MAX_UNNAMED_CLASSES, is_yaml
from darknet_cli.formats.lists import is_project, write_list
from darknet_cli.formats.names import read_names, write_names
from darknet_cli.formats.orientation import read_layout
from darknet_cli.formats.paths import BESIDE
from darknet_cli.integers import ceil_div
from darknet_cli.progress import note
from darknet_cli.tasks.project.converted import Manifest, source_paths, source_stamp, write_converted
from darknet_cli.tasks.project.lists import checked_parts, list_lines, listed_from
from darknet_cli.tasks.project.refresh import refresh_labels
from darknet_cli.tasks.project.sources import folder_of, read_labelled_folder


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
    manifest = Manifest(source_paths(folder, out), prefer, source.labels.names, bool(given), stamp)
    links = write_converted(source, out, manifest)

    findings = Findings()
    findings.warnings += source.warnings
    parts = checked_parts(source, links, options.seed, options.threads, findings)
    train = summarize(parts["train"].values(), findings)
    valid = summarize(parts["valid"].values(), findings, train)
    if not train.objects:
        raise DarknetError("\n".join([NOTHING_TO_LEARN, *findings.lines()]), source.folder)
    lists = {key: out / f"{key}.txt" for key, part in parts.items() if part}
    for key, path in lists.items():
        write_list(path, listed_from([links.get(image, image) for image in parts[key]], source.folder, out))
    # A .data file's lists are taken as they are, and may lead elsewhere from another working folder.
    if is_yaml(folder) or (folder.is_dir() and not is_project(folder)):
        manifest.seed, manifest.lines = options.seed, list_lines(source, links, out)
    if manifest.images or manifest.lines:
        manifest.write(out)
    cfg, data, names_file = (out / f"project.{suffix}" for suffix in ("cfg", "data", "names"))
    names = source.labels.names or _numbered_names(train, valid, names_file)
    write_names(names_file, names)
    places = {**lists, "names": names_file, "backup": prepare_folder(out / "backup"), "results": out / "results"}
    write_data_file(data, {"classes": len(names), **{key: BESIDE + place.name for key, place in places.items()}})
    return ProjectData(data, cfg, names, train, valid, typical_size(train.usable), findings)


def _numbered_names(train: ListStats, valid: ListStats, path: Path) -> list[str]:
    count = max([*train.class_counts, *valid.class_counts], default=-1) + 1
    if not 0 < count <= MAX_UNNAMED_CLASSES:
        raise DarknetError("the labels do not show how many classes there are; give a names file with -names")
    note(f"warning: found no class names, so the classes are numbered; write their names in {path}")
    return [f"class{index}" for index in range(count)]


def typical_size(images: Sequence[str]) -> tuple[int, int]:
    sizes = [layout.upright_size for layout in map(read_layout, images[:: ceil_div(len(images), 15)]) if layout]
    return median_low(width for width, _ in sizes), median_low(height for _, height in sizes)
