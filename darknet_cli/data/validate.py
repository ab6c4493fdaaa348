"""Data set validation: reading every image and label, in parallel, to find the mistakes before a run does."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from os.path import exists
from pathlib import Path

from darknet_cli.data.classes import ClassFinder
from darknet_cli.data.findings import Findings
from darknet_cli.data.split import DECODED_SIZE, Fingerprint
from darknet_cli.data.threads import prefetch
from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.nearby import NearbyAnnotations
from darknet_cli.formats.images import decode_image, image_bytes
from darknet_cli.formats.labels import Box, label_path, parse_box, read_records
from darknet_cli.formats.lists import Entry, list_entries
from darknet_cli.formats.orientation import read_layout
from darknet_cli.formats.problems import WARNINGS, Kind, Problem
from darknet_cli.formats.targets import tag_file, tags_of
from darknet_cli.progress import progress

NOTHING_TO_LEARN = "no usable training image has a box, so there is nothing to learn"

_IMAGES_PER_TASK = 32
# One pixel, less what rounding the label may have cost.
_PIXEL = 0.99


@dataclass
class ImageCheck:
    """One image. Its labels' classes include those out of range, from which the cause can be guessed."""

    image: str
    problems: list[Problem] = field(default_factory=list)
    classes: list[int] = field(default_factory=list)
    fingerprint: Fingerprint | None = None
    # The width and height as decoded, which may be less than the image's own.
    size: tuple[int, int] | None = None
    # Its labels that training can learn from.
    objects: int = 0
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
    objects: int = 0
    class_counts: Counter[int] = field(default_factory=Counter)
    usable: list[str] = field(default_factory=list)
    fingerprints: set[bytes] = field(default_factory=set)


def validate_lists(
    places: Sequence[Path],
    read_labels: LabelReader,
    findings: Findings,
    threads: int | None,
    training: ListStats | None = None,
) -> ListStats:
    """Check the images of these lists or folders. Any that `training` has too, under any name, gets a warning."""
    entries = chain.from_iterable(map(list_entries, places))
    return summarize(check_images(entries, read_labels, threads), findings, training)


def check_images(entries: Iterator[Entry], read_labels: LabelReader, threads: int | None) -> Iterable[ImageCheck]:
    tasks = iter(lambda: list(islice(entries, _IMAGES_PER_TASK)), [])
    done = prefetch(lambda task: [_check_image(entry, read_labels) for entry in task], tasks, threads)
    return progress(chain.from_iterable(done), label="Checking")


def summarize(checks: Iterable[ImageCheck], findings: Findings, training: ListStats | None = None) -> ListStats:
    result = ListStats()
    for each in checks:
        if training and each.fingerprint and each.fingerprint.digest in training.fingerprints:
            findings.add(Problem(Kind.IN_BOTH, "the training list has this image too", each.image))
        for problem in each.problems:
            findings.add(problem)
        result.images += 1
        result.labelled += each.has_label_file is True
        result.unlabelled += each.has_label_file is False
        result.max_labels = max(result.max_labels, len(each.classes))
        result.class_counts.update(each.classes)
        if each.fingerprint is not None and all(problem.kind in WARNINGS for problem in each.problems):
            result.usable.append(each.image)
            result.fingerprints.add(each.fingerprint.digest)
            result.objects += each.objects
    return result


def _check_image(entry: Entry, read_labels: LabelReader) -> ImageCheck:
    checked = ImageCheck(entry.image)
    try:
        data = image_bytes(entry.image)
        # A fraction of the size is enough: the decoder still reads every byte.
        image = decode_image(data, entry.image, at_least=DECODED_SIZE)
        checked.fingerprint, checked.size = Fingerprint.of(data, image), (image.shape[1], image.shape[0])
    except Problem as problem:
        if problem.kind is Kind.MISSING_IMAGE:
            checked.problems.append(
                Problem(problem.kind, f"{entry.image[:200]!r} is not there", entry.place, entry.line)
            )
            return checked
        checked.problems.append(problem.with_traceback(None))
    read_labels(checked)
    return checked


def box_reader(classes: int | None, boxless_classes: int | None = None) -> LabelReader:
    """`boxless_classes` is 0 if the network cannot learn from classification-only labels."""
    return partial(_read_boxes, classes, boxless_classes, NearbyAnnotations(quick=True))


def _read_boxes(
    classes: int | None, boxless_classes: int | None, nearby: NearbyAnnotations, checked: ImageCheck
) -> None:
    path = label_path(checked.image)
    checked.has_label_file = exists(path)  # noqa: PTH110
    if not checked.has_label_file:
        checked.problems.append(missing_labels(checked.image, nearby))
        return
    boxes = {}
    for line, fields in _records(path, checked):
        try:
            boxes[line] = box = parse_box(fields, path, line, classes, boxless_classes)
            checked.classes.append(int(box[0]))
        except Problem as problem:
            checked.problems.append(problem.with_traceback(None))
            if problem.kind is Kind.CLASS_RANGE:
                checked.classes.append(int(float(fields[0])))
    doubts = [Problem(kind, detail, path, line) for kind, detail, line in _doubts(boxes, boxless_classes, checked)]
    checked.problems += doubts
    checked.objects = len(boxes) - sum(each.kind is Kind.EMPTY_BOX for each in doubts)


def missing_labels(image: str, nearby: NearbyAnnotations) -> Problem:
    """An image without a label file is background, unless another format has its boxes."""
    if file := nearby.file_of(image, with_boxes=True):
        return Problem(Kind.UNCONVERTED, f"its boxes are in {file}, and it would count as having none", image)
    return Problem(Kind.NO_LABEL, f"there is no {label_path(image)}", image)


def _doubts(boxes: dict[int, Box], boxless_classes: int | None, checked: ImageCheck) -> Iterator[tuple[Kind, str, int]]:
    """What is odd about boxes that can be read, and the line."""
    size, is_exact = checked.size, False
    lines_at: dict[tuple[int, ...], dict[float, int]] = {}
    for line, (label, x, y, width, height) in boxes.items():
        if x == y == 0:
            if boxless_classes == 0:
                yield Kind.EMPTY_BOX, "only [region] learns from labels at 0, 0", line
            continue
        if not (width and height):
            yield Kind.EMPTY_BOX, "its width or height is 0", line
            continue
        if size and not is_exact and min(width * size[0], height * size[1]) < _PIXEL:
            layout, is_exact = read_layout(checked.image), True
            size = layout.upright_size if layout else None
        if size and min(width * size[0], height * size[1]) < _PIXEL:
            yield Kind.TINY_BOX, f"it is {width * size[0]:.3g}×{height * size[1]:.3g} pixels", line
        lines = lines_at.setdefault((round(x * 1e4), round(y * 1e4), round(width * 1e4), round(height * 1e4)), {})
        if label in lines:
            yield Kind.REPEATED_BOX, f"line {lines[label]} has the same box", line
        elif lines:
            yield Kind.TWO_CLASS_BOX, f"line {min(lines.values())} gives this box another class", line
        lines.setdefault(label, line)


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
