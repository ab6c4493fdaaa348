"""Reading every image and label of a data set, in parallel, to find its mistakes before a run does."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from os.path import exists
from pathlib import Path

from darknet_cli.data.classes import ClassFinder
from darknet_cli.data.findings import Findings
from darknet_cli.data.threads import prefetch
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import decode_image, image_bytes
from darknet_cli.formats.labels import label_path, parse_box, read_records
from darknet_cli.formats.lists import Entry, list_entries
from darknet_cli.formats.problems import WARNINGS, Kind, Problem
from darknet_cli.progress import progress

_IMAGES_PER_TASK = 32


@dataclass
class Inspection:
    """One image. Its labels' classes include those out of range, from which the cause can be guessed."""

    image: str
    problems: list[Problem] = field(default_factory=list)
    classes: list[int] = field(default_factory=list)
    fingerprint: int | None = None
    has_label_file: bool | None = None


LabelReader = Callable[[Inspection], None]


@dataclass
class Survey:
    """One list."""

    images: int = 0
    # Images with and without a label file.
    labelled: int = 0
    unlabelled: int = 0
    most_labels: int = 0
    examples: Counter[int] = field(default_factory=Counter)
    usable: list[str] = field(default_factory=list)
    fingerprints: set[int] = field(default_factory=set)


def survey(
    places: Sequence[Path], read_labels: LabelReader, findings: Findings, training: Survey | None = None
) -> Survey:
    """Inspect the images of these lists or folders. Any that `training` has too, under any name, gets a warning."""
    entries = chain.from_iterable(map(list_entries, places))
    tasks = iter(lambda: list(islice(entries, _IMAGES_PER_TASK)), [])
    inspections = chain.from_iterable(prefetch(lambda task: [_inspect(entry, read_labels) for entry in task], tasks))
    result = Survey()
    for each in progress(inspections, label="Checking"):
        if training and each.fingerprint in training.fingerprints:
            each.problems.append(Problem(Kind.IN_BOTH, "the training list has this image too", each.image))
        for problem in each.problems:
            findings.add(problem)
        result.images += 1
        result.labelled += each.has_label_file is True
        result.unlabelled += each.has_label_file is False
        result.most_labels = max(result.most_labels, len(each.classes))
        result.examples.update(each.classes)
        if each.fingerprint is not None and all(problem.kind in WARNINGS for problem in each.problems):
            result.usable.append(each.image)
            result.fingerprints.add(each.fingerprint)
    return result


def _inspect(entry: Entry, read_labels: LabelReader) -> Inspection:
    inspection = Inspection(entry.image)
    try:
        data = image_bytes(entry.image)
        # An eighth of the size is enough: the decoder still reads every byte.
        decode_image(data, entry.image, at_least=(1, 1))
        inspection.fingerprint = zlib.crc32(data) << 32 | zlib.adler32(data)
    except Problem as problem:
        if problem.kind is Kind.MISSING_IMAGE:
            inspection.problems.append(
                Problem(problem.kind, f"{entry.image[:200]!r} is not there", entry.place, entry.line)
            )
            return inspection
        inspection.problems.append(problem.with_traceback(None))
    read_labels(inspection)
    return inspection


def box_reader(classes: int | None, max_boxes: int | None = None, boxless_classes: int | None = None) -> LabelReader:
    """`boxless_classes` is 0 if the network cannot learn from classification-only labels."""
    return partial(_read_boxes, classes, max_boxes, boxless_classes)


def _read_boxes(classes: int | None, max_boxes: int | None, boxless_classes: int | None, found: Inspection) -> None:
    path = label_path(found.image)
    found.has_label_file = exists(path)  # noqa: PTH110
    if not found.has_label_file:
        found.problems.append(Problem(Kind.NO_LABEL, f"there is no {path}", found.image))
        return
    for line, fields in _records(path, found):
        try:
            label, x, y, width, height = parse_box(fields, path, line, classes, boxless_classes)
        except Problem as problem:
            found.problems.append(problem.with_traceback(None))
            if problem.kind is Kind.CLASS_RANGE:
                found.classes.append(int(float(fields[0])))
            continue
        found.classes.append(int(label))
        if x == y == 0 and boxless_classes == 0:
            found.problems.append(Problem(Kind.EMPTY_BOX, "only [region] learns from labels at 0, 0", path, line))
        elif (x or y) and not (width and height):
            found.problems.append(Problem(Kind.EMPTY_BOX, "its width or height is 0", path, line))
    if max_boxes is not None and len(found.classes) > max_boxes:
        found.problems.append(Problem(Kind.CROWDED, f"{len(found.classes)} boxes, and max={max_boxes}", path))


def _records(path: str, found: Inspection) -> Iterator[tuple[int, list[str]]]:
    try:
        yield from read_records(path)
    except DarknetError as error:
        found.problems.append(Problem(Kind.BAD_LABEL, error.message, error.path, error.line))


def target_reader(read_targets: Callable[[str], object]) -> LabelReader:
    """For regressors and segmenters, whose label files are either right or of no use."""

    def read(found: Inspection) -> None:
        try:
            if not found.problems:
                read_targets(found.image)
        except DarknetError as error:
            found.problems.append(Problem(Kind.BAD_TARGET, error.message, error.path, error.line))

    return read


def class_reader(labels: Sequence[str]) -> LabelReader:
    finder = ClassFinder(labels)

    def read(found: Inspection) -> None:
        try:
            found.classes.append(finder(found.image))
        except Problem as problem:
            found.problems.append(problem.with_traceback(None))

    return read
