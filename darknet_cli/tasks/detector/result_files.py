"""The files that the benchmarks' own scoring programs read: one writer for each value of `eval`."""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from os import fsencode
from pathlib import Path

import numpy as np

from darknet_cli.inference.boxes import Boxes, corners
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.pipeline import ImageResult
from darknet_cli.tasks.columns import joined, tabulate, to_text
from darknet_cli.tasks.file_names import FileNames
from darknet_cli.tasks.json_array import json_string, open_json_array

COCO_CATEGORIES = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


@dataclass(frozen=True)
class ResultsSpec:
    folder: Path
    name: str | None  # In place of the format's usual file name.
    paths: Sequence[str]
    classes: Sequence[str]
    are_coco_classes: bool
    files: ExitStack


class ResultWriter(ABC):
    """Opens its files in `spec.files`."""

    @abstractmethod
    def __init__(self, spec: ResultsSpec) -> None: ...

    @abstractmethod
    def write(self, result: ImageResult[Detections]) -> None: ...


class Voc(ResultWriter):
    ORIGIN = 1  # VOC counts pixels from 1.
    # A tree has more classes than a process may have open files, so lines gather in memory and are appended in turn.
    MAX_BUFFERED_BYTES = 8 << 20

    def __init__(self, spec: ResultsSpec) -> None:
        names, prefix = FileNames(), spec.name or "comp4_det_test_"
        self._paths = [spec.folder / f"{names.take(prefix + name)}.txt" for name in spec.classes]
        self._lines = [bytearray() for _ in spec.classes]
        self._held, self._image_ids = 0, voc_image_ids(spec.paths)
        spec.files.callback(self._flush)

    def write(self, result: ImageResult[Detections]) -> None:
        detections = result.output
        numbers = joined(b" ", np.column_stack([detections.scores, _clipped(result, self.ORIGIN)]))
        table = tabulate(len(detections), fsencode(self._image_ids[result.path]) + b" ", *numbers, b"\n")
        classes, starts = np.unique(detections.classes, return_index=True)
        ends = [*starts[1:].tolist(), len(table)]
        for class_id, start, end in zip(classes.tolist(), starts.tolist(), ends, strict=False):
            self._lines[class_id] += to_text(table[start:end])
        self._held += table.size
        if self._held > self.MAX_BUFFERED_BYTES:
            self._flush()

    def _flush(self) -> None:
        for path, lines in zip(self._paths, self._lines, strict=True):
            with path.open("ab") as file:
                file.write(lines)
            lines.clear()
        self._held = 0


class VocFromZero(Voc):
    """What `darknet yolo valid` writes."""

    ORIGIN = 0


class Coco(ResultWriter):
    def __init__(self, spec: ResultsSpec) -> None:
        path = spec.folder / f"{spec.name or 'coco_results'}.json"
        self._append = spec.files.enter_context(open_json_array(path, b",\n", b"\n]\n"))
        self._image_ids = coco_image_ids(spec.paths)
        categories = COCO_CATEGORIES if spec.are_coco_classes else range(1, len(spec.classes) + 1)
        self._categories = np.array([b"%d" % number for number in categories])

    def write(self, result: ImageResult[Detections]) -> None:
        detections, box = result.output, _clipped(result)
        box[:, 2:] -= box[:, :2]
        start = b'{"image_id":%d, "category_id":' % self._image_ids[result.path]
        columns = self._categories[detections.classes], b', "bbox":[', *joined(b", ", box), b'], "score":'
        self._append(to_text(tabulate(len(box), start, *columns, detections.scores, b"},\n"))[:-2])


class ImageNet(ResultWriter):
    def __init__(self, spec: ResultsSpec) -> None:
        self._file = spec.files.enter_context((spec.folder / f"{spec.name or 'imagenet-detection'}.txt").open("wb"))
        self._classes = np.array([b"%d " % (number + 1) for number in range(len(spec.classes))])

    def write(self, result: ImageResult[Detections]) -> None:
        detections = result.output
        numbers = joined(b" ", np.column_stack([detections.scores, _clipped(result)]))
        image = b"%d " % (result.position + 1)
        self._file.write(to_text(tabulate(len(detections), image, self._classes[detections.classes], *numbers, b"\n")))


class Kitti(ResultWriter):
    def __init__(self, spec: ResultsSpec) -> None:
        self._folder = spec.folder / (spec.name or "kitti_results") / "data"
        self._folder.mkdir(parents=True)
        self._stems = FileNames()
        self._classes = np.array(
            ["_".join(name.split()).encode() for name in spec.classes]
        )  # Blanks separate the fields.

    def write(self, result: ImageResult[Detections]) -> None:
        detections = result.output
        # Truncation, occlusion, angles and the 3D box take KITTI's values for "unknown".
        box = b" -1 -1 -10 ", *joined(b" ", _clipped(result)), b" -1 -1 -1 -1000 -1000 -1000 -10 "
        table = tabulate(len(detections), self._classes[detections.classes], *box, detections.scores, b"\n")
        (self._folder / f"{self._stems.take(Path(result.path).stem)}.txt").write_bytes(to_text(table))


class Bdd(ResultWriter):
    def __init__(self, spec: ResultsSpec) -> None:
        path = spec.folder / f"{spec.name or 'bdd_results'}.json"
        self._append = spec.files.enter_context(open_json_array(path, b",\n", b"\n]\n"))
        self._classes = np.array([json_string(name) for name in spec.classes])

    def write(self, result: ImageResult[Detections]) -> None:
        detections = result.output
        start = b'\t{\n\t\t"name":%s,\n\t\t"category":' % json_string(Path(result.path).stem)
        columns = self._classes[detections.classes], b',\n\t\t"bbox":[', *joined(b", ", _clipped(result))
        table = tabulate(len(detections), start, *columns, b'],\n\t\t"score":', detections.scores, b"\n\t},\n")
        self._append(to_text(table)[:-2])


WRITERS: dict[str, type[ResultWriter]] = {"voc": Voc, "coco": Coco, "imagenet": ImageNet, "kitti": Kitti, "bdd": Bdd}


def _clipped(result: ImageResult[Detections], origin: int = 0) -> Boxes:
    height, width = result.image.shape[:2]
    edges = corners(result.output.boxes, width, height) + np.float32(origin)
    return edges.clip(
        np.array([origin, origin, -np.inf, -np.inf], np.float32), np.array([np.inf, np.inf, width, height], np.float32)
    )


def voc_image_ids(paths: Sequence[str]) -> dict[str, str]:
    """A different word for each image: its name, with `_` for the blanks that would part the fields."""
    stems = {path: Path(path).stem for path in paths}
    owners = {stem: path for path, stem in reversed(stems.items()) if stem.split() == [stem]}
    ids, numbers = {path: stem for stem, path in owners.items()}, defaultdict[str, Iterator[int]](lambda: count(2))
    for path in (path for path in stems if path not in ids):
        name = word = re.sub(r"\s", "_", stems[path])
        while owners.setdefault(name, path) != path:
            name = f"{word}-{next(numbers[word])}"
        ids[path] = name
    return ids


def coco_image_ids(paths: Sequence[str]) -> dict[str, int]:
    """A different id for each image: the number that ends its name if it can be, else the next unused."""
    stems = {path: Path(path).stem for path in paths}
    ids: dict[str, int] = {}
    for pattern in (r"(?:COCO_\w+_)?(\d{1,15})", r".*_(\d{1,15})"):  # COCO's own names choose first.
        claims = {path: int(match[1]) for path, stem in stems.items() if (match := re.fullmatch(pattern, stem))}
        claims = {path: number for path, number in claims.items() if path not in ids}
        claimants = Counter([*claims.values(), *ids.values()])
        ids |= {path: number for path, number in claims.items() if claimants[number] == 1}
    unused = count(max(ids.values(), default=0) + 1)
    return {path: ids[path] if path in ids else next(unused) for path in stems}
