"""Finding a folder's images, their labels in whatever format, and any split that it already has."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations import Annotation, read_coco, read_voc
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.dataset_layouts import SPLITS
from darknet_cli.formats.labels import label_path
from darknet_cli.formats.lists import images_under
from darknet_cli.formats.text import read_lines
from darknet_cli.progress import note

# Where a project keeps the images whose labels it converted.
CONVERTED = "converted-labels"


@dataclass
class LabelledFolder:
    folder: Path
    images: list[Path]
    # Empty if only class ids are known.
    names: list[str] = field(default_factory=list)
    # "train", "valid" or "test", for the images that already belong to one.
    split: dict[Path, str] = field(default_factory=dict)
    # Empty if the labels are Darknet's.
    annotations: dict[Path, Annotation] = field(default_factory=dict)


def read_labelled_folder(path: Path) -> LabelledFolder:
    """`path` is a folder, or the data.yaml or .data file in one."""
    data = DataFile.read(path)
    folder = Path(os.path.abspath(data.path if data.path.is_dir() else data.path.parent))  # noqa: PTH100
    split = _listed_split(data)
    images = list(split) or [image for image in map(Path, images_under(folder)) if CONVERTED not in image.parts]
    if not images:
        raise DarknetError("there are no images in this folder or below it", path)
    # Subfolders name a classifier's classes, not a detector's.
    named = data.has_names() and not (data.path.is_dir() and data.own_names)
    source = LabelledFolder(folder, images, data.names() if named else [], split)
    labelled = [image for image in images if Path(label_path(image)).exists()]
    if not labelled:
        _read_voc(source)
        if not source.annotations:
            _read_coco(source)
        labelled = [image for image in images if image in source.annotations]
    if not labelled:
        raise DarknetError("found no labels for its images: no Darknet .txt files, VOC XML or COCO JSON", path)
    # In a list or a data.yaml, an image without labels is meant as background. Elsewhere it is not labelled yet.
    if len(labelled) < len(images) and (source.annotations or data.path.is_dir()):
        note(f"warning: {len(images) - len(labelled):,} images have no labels, and are left out")
        source.images = labelled
    for image in source.images:
        if (
            image not in split
            and image.is_relative_to(folder)
            and (part := _split_named(image.relative_to(folder).parent.parts))
        ):
            split[image] = part
    return source


def _listed_split(data: DataFile) -> dict[Path, str]:
    """The lists that a description or the folder's layout gives. An image in both is kept for validation."""
    if data.path.is_dir() and not ("valid" in data.values or "test" in data.values):
        return {}
    keys = [key for key in ("test", "train", "valid") if key in data.values and _readable(data, key)]
    if "valid" in keys and data.files("valid") == data.files("train"):
        keys.remove("valid")
    return {Path(os.path.abspath(image)): key for key in keys for image in data.images(key)}  # noqa: PTH100


def _readable(data: DataFile, key: str) -> bool:
    """Descriptions often name lists that were never made. Only the training list is indispensable."""
    try:
        return bool(data.images(key))
    except DarknetError as error:
        if key == "train":
            raise
        note(f"warning: {error}")
        return False


def _split_named(texts: Iterable[str]) -> str | None:
    words = [word for text in texts for word in re.findall(r"[a-z]+", text.lower())]
    return next((key for word in words for key, spellings in SPLITS.items() if word in spellings), None)


def _files(folder: Path, suffix: str) -> list[Path]:
    files = (file for file in folder.rglob("*") if file.suffix.lower() == suffix)
    return sorted(file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts))


def _nearest(candidates: list[Path], file: Path) -> Path | None:
    """Of several images of one name, the one whose path has most in common with the annotation file's."""

    def likeness(image: Path) -> tuple[int, bool]:
        return len(set(image.parent.parts) & set(file.parent.parts)), image.parent.name in file.stem

    best = sorted(candidates, key=likeness, reverse=True)
    if len(best) > 1 and likeness(best[0]) == likeness(best[1]):
        raise DarknetError(f"it may describe either {best[0]} or {best[1]}; rename or move one", file)
    return best[0] if best else None


def _read_voc(source: LabelledFolder) -> None:
    by_stem = defaultdict(list)
    for image in source.images:
        by_stem[image.stem].append(image)
    for file in _files(source.folder, ".xml"):
        # VOC's own sets hold a mask of the same name for some photographs; <filename> tells them apart.
        if file.stem in by_stem and (annotation := read_voc(file)):
            candidates = [image for image in by_stem[file.stem] if image.name == annotation.file_name]
            if match := _nearest(candidates or by_stem[file.stem], file):
                source.annotations[match] = annotation
    names = {box.name for annotation in source.annotations.values() for box in annotation.boxes}
    source.names += sorted(names - set(source.names))
    for file in _files(source.folder, ".txt"):
        if file.parent.parts[-2:] == ("ImageSets", "Main") and file.stem in ("train", "val", "test"):
            part = "valid" if file.stem == "val" else file.stem
            source.split.update({image: part for _, stem in read_lines(file) for image in by_stem.get(stem, ())})


def _read_coco(source: LabelledFolder) -> None:
    by_name = defaultdict(list)
    for image in source.images:
        by_name[image.name].append(image)
    files = _files(source.folder, ".json")
    # COCO's own download also has key points and captions for the same images.
    for file in [file for file in files if file.name.startswith("instances")] or files:
        names, annotations = read_coco(file) or ([], [])
        source.names += [name for name in dict.fromkeys(names) if name not in source.names]
        for annotation in annotations:
            parts = tuple(annotation.file_name.replace("\\", "/").split("/"))
            named = by_name.get(parts[-1], [])
            if match := _nearest([image for image in named if image.parts[-len(parts) :] == parts] or named, file):
                source.annotations[match] = annotation
                if part := _split_named([file.stem]):
                    source.split[match] = part
