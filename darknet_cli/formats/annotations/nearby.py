"""Finding an image's annotations where their tools keep them, without being told the data set's folder."""

import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.reading import SUFFIXES, read_annotations
from darknet_cli.formats.dataset_layouts import split_named
from darknet_cli.formats.labels import holds_boxes, read_records
from darknet_cli.formats.lists import files_under, image_stem
from darknet_cli.formats.text import PathName

IMAGE_FOLDER = re.compile(r"(jpeg)?images?(_2)?|imgs?", re.IGNORECASE)

# Any other word in the name, and it may as well be another data set.
_QUALIFIER = r"(train(ing)?|val(id(ation)?)?|test|yolo|darknet|(pascal)?[ _-]?voc|coco|kitti|xml|json|txt|box|\d+)"
_ANNOTATION_FOLDER = re.compile(
    rf"({_QUALIFIER}[ _-]?)?(annotations?|annots?|anns?|labels?|labelme|xmls?|jsons?)([ _-]?{_QUALIFIER})?",
    re.IGNORECASE,
)


def files_beside(folder: Path) -> Iterator[Path]:
    """The files that may hold annotations in this folder, and in those of its subfolders that are named for them."""
    with suppress(OSError):
        for each in sorted(folder.iterdir()):
            if _ANNOTATION_FOLDER.fullmatch(each.name) and each.is_dir():
                yield from (Path(file) for file in files_under(each) if file.lower().endswith(SUFFIXES))
            elif each.suffix.lower() in SUFFIXES and each.name[0] != "." and each.is_file():
                yield each


class NearbyAnnotations:
    """Each folder is read once. With `quick`, files that take seconds to parse, such as COCO's own, are passed over."""

    def __init__(self, quick: bool = False) -> None:
        self._max_bytes, self._lock = 16 << 20 if quick else float("inf"), threading.Lock()
        # For each folder and image stem: the files, and whether each has boxes for it. None until that is read.
        self._folders: dict[Path, dict[str, list[tuple[Path, bool | None]]]] = {}

    def file_of(self, image: PathName, with_boxes: bool = False) -> Path | None:
        """A file that labels this image, and that training does not read. It may say that there is no object."""
        path = Path(os.path.abspath(image))  # noqa: PTH100
        depths = [index for index, each in enumerate(path.parents[:4]) if IMAGE_FOLDER.fullmatch(each.name)]
        for folder in path.parents[: max(depths, default=0) + 2]:
            with self._lock:
                if folder not in self._folders:
                    self._folders[folder] = self._index(folder)
            for file, has_boxes in self._folders[folder].get(image_stem(path.name), ()):
                # Training and validation images are often numbered alike.
                if len({split_named(each.parts[len(folder.parts) : -1]) for each in (path, file)} - {None}) > 1:
                    continue
                if file.parent != path.parent and file.with_name(path.name).exists():
                    continue  # It is about the image beside it.
                found = _text_has_boxes(file, path) if has_boxes is None else has_boxes
                if found or (found is not None and not with_boxes):
                    return file
        return None

    def _index(self, folder: Path) -> dict[str, list[tuple[Path, bool | None]]]:
        index: defaultdict[str, list[tuple[Path, bool | None]]] = defaultdict(list)
        for path in files_beside(folder):
            try:
                if path.suffix.lower() == ".txt":
                    index[image_stem(path.stem)].append((path, None))
                elif path.stat().st_size <= self._max_bytes and (file := read_annotations(path)):
                    for each in file.annotations:
                        name = path.stem if file.is_sidecar else each.file_name
                        index[image_stem(name)].append((path, bool(each.boxes)))
            except (DarknetError, OSError):
                index[image_stem(path.stem)].append((path, True))  # Broken, but somebody's work all the same.
        return index


def _text_has_boxes(path: Path, image: Path) -> bool | None:
    """None if it is not such a file: training reads it, for this image or another, or it holds no labels."""
    try:
        if kitti := read_annotations(path):
            return bool(kitti.annotations[0].boxes)
    except DarknetError:
        return True
    in_layout = "labels" in map(str.lower, path.parts) and {"images", "jpegimages"} & set(map(str.lower, image.parts))
    if in_layout or not _ANNOTATION_FOLDER.fullmatch(path.parent.name) or path.parent == image.parent:
        return None
    return any(read_records(path)) if holds_boxes(path) else None
