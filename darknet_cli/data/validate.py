"""Data set validation: reading every image and label, in parallel, to find the mistakes before a run does."""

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
from darknet_cli.formats.targets import tag_file, tags_of
from darknet_cli.progress import progress

_IMAGES_PER_TASK = 32


@dataclass
class ImageCheck:
    """One image. Its labels' classes include those out of range, from which the cause can be guessed."""

    image: str
    problems: list[Problem] = field(default_factory=list)
    classes: list[int] = field(default_factory=list)
    fingerprint: int | None = None
    has_label_file: bool | None = None


LabelReader = Callable[[ImageCheck], None]


@dataclass
class ListStats:
    """What one list holds."""

    images: int = 0
    # Images with and without a label file.
    labelled: int = 0
    unlabelled: int = 0
    max_labels: int = 0
    class_counts: Counter[int] = field(default_factory=Counter)
    usable: list[str] = field(default_factory=list)
    fingerprints: set[int] = field(default_factory=set)


def validate_lists(
    places: Sequence[Path],
    read_labels: LabelReader,
    findings: Findings,
    threads: int | None,
    training: ListStats | None = None,
) -> ListStats:
    """Check the images of these lists or folders. Any that `training` has too, under any name, gets a warning."""
    entries = chain.from_iterable(map(list_entries, places))
    tasks = iter(lambda: list(islice(entries, _IMAGES_PER_TASK)), [])
    done = prefetch(lambda task: [_check_image(entry, read_labels) for entry in task], tasks, threads)
    result = ListStats()
    for each in progress(chain.from_iterable(done), label="Checking"):
        if training and each.fingerprint in training.fingerprints:
            each.problems.append(Problem(Kind.IN_BOTH, "the training list has this image too", each.image))
        for problem in each.problems:
            findings.add(problem)
        result.images += 1
        result.labelled += each.has_label_file is True
        result.unlabelled += each.has_label_file is False
        result.max_labels = max(result.max_labels, len(each.classes))
        result.class_counts.update(each.classes)
        if each.fingerprint is not None and all(problem.kind in WARNINGS for problem in each.problems):
            result.usable.append(each.image)
            result.fingerprints.add(each.fingerprint)
    return result


def _check_image(entry: Entry, read_labels: LabelReader) -> ImageCheck:
    checked = ImageCheck(entry.image)
    try:
        data = image_bytes(entry.image)
        # An eighth of the size is enough: the decoder still reads every byte.
        decode_image(data, entry.image, at_least=(1, 1))
        checked.fingerprint = zlib.crc32(data) << 32 | zlib.adler32(data)
    except Problem as problem:
        if problem.kind is Kind.MISSING_IMAGE:
            checked.problems.append(
                Problem(problem.kind, f"{entry.image[:200]!r} is not there", entry.place, entry.line)
            )
            return checked
        checked.problems.append(problem.with_traceback(None))
    read_labels(checked)
    return checked


def box_reader(classes: int | None, max_boxes: int | None = None, boxless_classes: int | None = None) -> LabelReader:
    """`boxless_classes` is 0 if the network cannot learn from classification-only labels."""
    return partial(_read_boxes, classes, max_boxes, boxless_classes)


def _read_boxes(classes: int | None, max_boxes: int | None, boxless_classes: int | None, checked: ImageCheck) -> None:
    path = label_path(checked.image)
    checked.has_label_file = exists(path)  # noqa: PTH110
    if not checked.has_label_file:
        checked.problems.append(Problem(Kind.NO_LABEL, f"there is no {path}", checked.image))
        return
    for line, fields in _records(path, checked):
        try:
            label, x, y, width, height = parse_box(fields, path, line, classes, boxless_classes)
        except Problem as problem:
            checked.problems.append(problem.with_traceback(None))
            if problem.kind is Kind.CLASS_RANGE:
                checked.classes.append(int(float(fields[0])))
            continue
        checked.classes.append(int(label))
        if x == y == 0 and boxless_classes == 0:
            checked.problems.append(Problem(Kind.EMPTY_BOX, "only [region] learns from labels at 0, 0", path, line))
        elif (x or y) and not (width and height):
            checked.problems.append(Problem(Kind.EMPTY_BOX, "its width or height is 0", path, line))
    if max_boxes is not None and len(checked.classes) > max_boxes:
        checked.problems.append(Problem(Kind.CROWDED, f"{len(checked.classes)} boxes, and max={max_boxes}", path))


def _records(path: str, checked: ImageCheck) -> Iterator[tuple[int, list[str]]]:
    try:
        yield from read_records(path)
    except DarknetError as error:
        checked.problems.append(Problem(Kind.BAD_LABEL, error.message, error.path, error.line))


def target_reader(read_targets: Callable[[str], object]) -> LabelReader:
    """For label files that are either right or of no use."""

    def read(checked: ImageCheck) -> None:
        try:
            if not checked.problems:
                read_targets(checked.image)
        except DarknetError as error:
            checked.problems.append(Problem(Kind.BAD_TARGET, error.message, error.path, error.line))

    return read


def tag_reader(count: int) -> LabelReader:
    read_tags = target_reader(partial(tags_of, count=count))

    def read(checked: ImageCheck) -> None:
        read_tags(checked)
        if not (path := tag_file(checked.image)).exists():
            checked.problems.append(Problem(Kind.NO_LABEL, f"there is no {path}", checked.image))

    return read


def class_reader(labels: Sequence[str]) -> LabelReader:
    class_of = ClassFinder(labels)

    def read(checked: ImageCheck) -> None:
        try:
            checked.classes.append(class_of(checked.image))
        except Problem as problem:
            checked.problems.append(problem.with_traceback(None))

    return read
