"""Which image each label file and each annotation is about."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from darknet_cli.data.findings import Findings
from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.base import AnnotationFile
from darknet_cli.formats.annotations.reading import read_annotations, why_unread
from darknet_cli.formats.dataset_layouts import split_named
from darknet_cli.formats.labels import holds_boxes, label_path
from darknet_cli.formats.lists import image_stem
from darknet_cli.formats.text import read_bytes
from darknet_cli.tasks.project.placement import Labelling

# VOC's, KITTI's and others' folders of masks and second views, which have the photographs' names.
_NOT_PHOTOGRAPHS = re.compile(r"Segmentation\w+|semantic(_rgb)?|instance|image_3|masks?", re.IGNORECASE)
# COCO's own download has these for the same images as its `instances` files.
_OTHER_COCO_TASKS = "person_keypoints", "captions", "stuff", "panoptic"
_SHOWN_UNREAD = 3


class Matches:
    """The labels that some files hold for some images."""

    def __init__(self, images: Sequence[Path], files: Sequence[Path], findings: Findings) -> None:
        self.labellings: list[Labelling] = []
        # Each image's file of Darknet labels, be it where training looks or elsewhere.
        self.darknet: dict[Path, Path] = {}
        self.declared_names: list[str] = []
        self._by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        for image in images:
            self._by_stem[image_stem(image.name)].append(image)
        self._owners: defaultdict[Path, list[Path]] = defaultdict(list)
        for image in images:
            if (file := Path(label_path(image))).exists():
                self._owners[file].append(image)
        self._owned = {image for owners in self._owners.values() for image in owners}
        self._strays: list[str] = []
        self._unread: list[str] = []
        self._renamed: list[Labelling] = []
        for file in dict.fromkeys([*self._owners, *_without_other_tasks(files)]):
            with findings.catching():
                self._add(file)
        # A file that names another image than its own name does is often a leftover, so it yields to any other.
        labelled = {each.image for each in self.labellings} | self.darknet.keys()
        self.labellings += [each for each in self._renamed if each.image not in labelled]
        findings.warnings += self._unread[:_SHOWN_UNREAD]
        if self._strays:
            findings.warnings.append(f"{len(self._strays):,} labelled images are not there, such as {self._strays[0]}")

    def _add(self, path: Path) -> None:
        namesakes, suffix = self._by_stem.get(image_stem(path.stem), []), path.suffix.lower()
        if suffix == ".txt" and not namesakes:
            return
        if (file := read_annotations(path)) and file.annotations:
            self.declared_names += file.names
            self.labellings += self._match(file, namesakes)
        elif path in self._owners:
            self.darknet.update(dict.fromkeys(self._owners[path], path))
        elif suffix == ".txt" and not self._owned.issuperset(namesakes) and _may_be_labels(path):
            image = _nearest(namesakes, path)
            first = self.darknet.setdefault(image, path)
            if image not in self._owned and read_bytes(first).split() != read_bytes(path).split():
                raise DarknetError(f"its labels in {first} and {path} disagree. Delete one", image)
        elif namesakes and suffix in (".xml", ".json") and not read_bytes(path).strip():
            raise DarknetError("the file is empty; save the image's labels again", path)
        else:
            with suppress(DarknetError):  # It cannot be opened, so nothing says that it holds labels.
                self._unread += [f"{path} is not read, as {cause}"] if (cause := why_unread(path)) else []

    def _match(self, file: AnnotationFile, namesakes: list[Path]) -> Iterator[Labelling]:
        for annotation in file.annotations:
            name, by_own_name = annotation.file_name, file.is_sidecar and namesakes
            stems = image_stem(name), image_stem(unquote(name))
            candidates = namesakes if by_own_name else next(filter(None, map(self._by_stem.get, stems)), [])
            if not candidates:
                self._strays += [f"{name or file.path.stem} of {file.path}"] * bool(annotation.boxes)
                continue
            image = _nearest(candidates, file.path, name, annotation.subset)
            labelling = Labelling(image, file.path, file.format, file.is_sidecar, annotation)
            if file.is_sidecar and not by_own_name:
                self._renamed.append(labelling)
            else:
                yield labelling


def _without_other_tasks(files: Sequence[Path]) -> list[Path]:
    folders = {file.parent for file in files if file.name.startswith("instances")}
    return [file for file in files if not (file.name.startswith(_OTHER_COCO_TASKS) and file.parent in folders)]


def _may_be_labels(path: Path) -> bool:
    # Ultralytics saves its predictions in runs/detect/predict/labels.
    return "runs" not in path.parts[-5:-2] and holds_boxes(path)


def _nearest(candidates: list[Path], file: Path, name: str = "", subset: str = "") -> Path:
    """Of several images of one stem, the one whose path has most in common with the stated one, and with the file's."""
    if len(candidates) == 1:
        return candidates[0]
    stated = name.replace("\\", "/").split("/")[::-1]
    part = split_named([subset, file.stem, *file.parent.parts[:-3:-1]])

    def likeness(image: Path) -> tuple[int, ...]:
        ending = [*(a == b for a, b in zip(image.parts[::-1], stated, strict=False)), False].index(False)
        return (
            not _NOT_PHOTOGRAPHS.fullmatch(image.parent.name),
            ending == len(stated) > 1,
            image.parent == file.parent,
            len(set(image.parent.parts) & {*file.parent.parts, subset}),
            image.parent.name in file.stem,
            part is not None and part == split_named(image.parent.parts[:-3:-1]),
            ending,
        )

    first, second, *_ = sorted(candidates, key=likeness, reverse=True)
    if likeness(first) == likeness(second):
        raise DarknetError(f"it may describe either {first} or {second}; rename or move one", file)
    return first
