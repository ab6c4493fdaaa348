"""`-save_labels`: writing detections as label files, with the class names that give their ids a meaning."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.nearby import NearbyAnnotations
from darknet_cli.formats.dataset_layouts import describe_yaml, folders_above_labels, names_file
from darknet_cli.formats.labels import label_path, write_boxes
from darknet_cli.formats.names import KEPT_CLASSES, read_names, write_names
from darknet_cli.inference.boxes import best_classes, corners
from darknet_cli.inference.detections import Detections
from darknet_cli.progress import note


class _FolderNames(NamedTuple):
    file: Path
    # The folder's id for each of the network's classes, or -1.
    ids: list[int]


class PseudoLabels:
    def __init__(self, names: Sequence[str], shown: Sequence[int] | None, overwrite: bool) -> None:
        self._names, self._shown, self._overwrite = list(names), shown, overwrite
        self._nearby, self._lock = NearbyAnnotations(), threading.Lock()
        self._folders: dict[Path, _FolderNames] = {}

    def save(self, image: str, detections: Detections) -> None:
        path = Path(label_path(image))
        if path.exists() and not self._overwrite:
            note(f"Kept {path}. -overwrite_labels replaces label files.")
            return
        if file := self._nearby.file_of(image):
            note(f"Kept {file}, which has the labels of {image}.")
            return
        with self._lock:
            if (folder := path.absolute().parent) not in self._folders:
                self._folders[folder] = self._names_of(folder, Path(image).parent)
        file, ids = self._folders[folder]
        best = best_classes(detections)
        if unknown := [self._names[each] for each in best.classes if ids[each] < 0]:
            message = f"it names this folder's classes, but lacks {unknown[0]!r}, which was found in {image}"
            raise DarknetError(f"{message}; add that, or choose classes with -classes", file)
        # Training expects boxes that lie within the image.
        edges = corners(best.boxes).clip(0, 1)
        centres, sizes = (edges[:, :2] + edges[:, 2:]) / 2, edges[:, 2:] - edges[:, :2]
        rows = np.column_stack([np.array(ids)[best.classes], centres, sizes])
        write_boxes(path, rows[(sizes > 0).all(axis=1)], decimals=4)

    def _names_of(self, folder: Path, images: Path) -> _FolderNames:
        """Labels that are there already set the ids. Otherwise the network does."""
        descriptions = (each / "data.yaml" for each in folders_above_labels(folder))
        if file := next(filter(Path.exists, descriptions), None):
            names = describe_yaml(file).names
        elif file := names_file(folder) or names_file(images):
            names = read_names(file)
        else:
            write_names(file := folder / "classes.txt", names := self._names)
            if self._shown is not None:
                write_names(folder / KEPT_CLASSES, [name for each, name in enumerate(names) if each in self._shown])
        if names[: len(self._names)] == self._names:
            return _FolderNames(file, list(range(len(self._names))))
        ids = {name.casefold(): index for index, name in reversed(list(enumerate(names)))}
        return _FolderNames(file, [ids.get(name.casefold(), -1) for name in self._names])
