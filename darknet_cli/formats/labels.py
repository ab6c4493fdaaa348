"""Label files: where an image's file lies, and the boxes in it."""

# This runs once for each image of a list, and `os.path` is several times as fast as `pathlib`.
# ruff: noqa: PTH100, PTH110, PTH112, PTH120, PTH122

import math
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.formats.problems import Kind, Problem
from darknet_cli.formats.text import PathName, read_lines

Box = tuple[float, float, float, float, float]

# A fraction may overshoot the edge, but a value above this is no fraction.
_LARGEST_FRACTION = 2.0
# Class ids are held as float32.
_MAX_CLASSES = 1 << 24
# In these layouts Darknet never looks beside the image.
_LABELS_APART = re.compile(r"JPEGImages|images[/\\](train|val)201[47]")
# A spreadsheet's #N/A or #DIV/0! stands for a value, and begins no comment.
_COMMENT = re.compile(r"#(?!N/?[AV]\b|[A-Z/0]+[!?])")


def label_path(image: PathName, folder_name: str = "labels") -> str:
    """The image's label file: beside it, or under `labels/` in place of `images/` or `JPEGImages/`.

    Under any other `folder_name`, such as `mask`, that folder comes first, as the file beside may hold boxes.
    If there is no file, this is where a new one belongs.
    """
    stem = os.path.splitext(image)[0]
    if folder_name == "labels" and not _LABELS_APART.search(stem) and os.path.exists(stem + ".txt"):
        return stem + ".txt"
    stems = [*_under(folder_name, stem), stem]
    found = next(filter(os.path.exists, (each + suffix for suffix in (".txt", ".TXT") for each in stems)), None)
    return found or next((each for each in stems if os.path.isdir(os.path.dirname(each))), stem) + ".txt"


def _under(folder_name: str, stem: str) -> Iterator[str]:
    for spelling in (stem, os.path.abspath(stem)):
        parts = spelling.replace(os.sep, "/").split("/")
        for index in reversed(range(len(parts) - 1)):
            if parts[index].lower() in ("images", "jpegimages"):
                for name in (folder_name, folder_name.capitalize()):
                    yield "/".join([*parts[:index], name, *parts[index + 1 :]])


def boxes_of(image: PathName, classes: int | None = None, boxless_classes: int | None = None) -> NDArray[np.float32]:
    """The boxes of an image. One without a label file has none."""
    path = label_path(image)
    return read_boxes(path, classes, boxless_classes) if os.path.exists(path) else np.zeros((0, 5), np.float32)


def read_boxes(path: PathName, classes: int | None = None, boxless_classes: int | None = None) -> NDArray[np.float32]:
    """Rows of class, cx, cy, w, h, as fractions of the image and clipped to it.

    A row with cx = cy = 0 is a classification-only label, and comes through as written. A head's map does not apply
    to those, so they may have a count of their own, `boxless_classes`.
    """
    boxes = [parse_box(fields, path, number, classes, boxless_classes) for number, fields in read_records(path)]
    return np.array(boxes, np.float32).reshape(-1, 5)


def holds_boxes(path: PathName) -> bool:
    """Whether this is a label file, even a mistaken one. Text named after an image may also be a caption or a list."""
    try:
        first = next(read_records(path), None)
    except DarknetError:
        return False
    return first is None or bool(re.fullmatch(r"\d+(\.0*)?( [\d.eE+-]+){4,}", " ".join(first[1])))


def read_records(path: PathName, columns: int | None = 5) -> Iterator[tuple[int, list[str]]]:
    """The number and the fields of each line. Blanks, commas and semicolons part the fields."""
    for number, line in read_lines(path):
        text = (_COMMENT.split(line, maxsplit=1)[0] if "#" in line else line).replace(";", " ")
        fields = text.split()
        if "," in text:
            # If the columns are all there without the help of commas, those are decimal commas.
            inside = all(field.count(",") < 2 and "," not in (field[0], field[-1]) for field in fields)
            decimal = columns and len(fields) >= columns and "." not in text and inside
            fields = text.replace(",", "." if decimal else " ").split()
        if fields:
            yield number, fields


def parse_box(fields: list[str], path: PathName, line: int, classes: int | None, boxless_classes: int | None) -> Box:
    try:
        label, x, y, width, height = map(float, fields) if len(fields) <= 5 else _long_row(fields)
    except ValueError:
        raise _misshapen(fields, path, line) from None
    if not math.isfinite(label + x + y + width + height) or not label.is_integer():
        raise _misshapen(fields, path, line)
    count = (boxless_classes if x == y == 0 else None) or classes or _MAX_CLASSES
    if not 0 <= label < count:
        raise Problem(Kind.CLASS_RANGE, f"class {label:g} is not in 0 to {count - 1}", path, line)
    if x == y == 0 and max(abs(width), abs(height)) <= _LARGEST_FRACTION:
        return label, x, y, width, height
    if max(x, y, width, height) > _LARGEST_FRACTION:
        raise Problem(Kind.PIXELS, f"{_quoted(fields)} looks like pixels", path, line)
    if width < 0 or height < 0:
        raise Problem(Kind.BAD_LABEL, f"{_quoted(fields)} has a negative size", path, line)
    left, top, right, bottom = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if left >= 0 and top >= 0 and right <= 1 and bottom <= 1:
        return label, x, y, width, height
    left, top, right, bottom = max(left, 0), max(top, 0), min(right, 1), min(bottom, 1)
    if left > right or top > bottom:
        raise Problem(Kind.OUTSIDE, f"{_quoted(fields)} lies outside the image", path, line)
    return label, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def _long_row(fields: list[str]) -> Sequence[float]:
    """Ultralytics' other rows: a box with key points, or a polygon or oriented box, which gives the box around it."""
    values = list(map(float, fields))
    if not math.isfinite(sum(values)):
        raise ValueError
    if len(values) % 3 == 2 and set(values[7::3]) <= {0, 1, 2} and 0 < min(values[1:3]) <= max(values[1:3]) < 1:
        return values[:5]
    is_several_boxes = len(fields) % 5 == 0 and all(map(str.isdigit, fields[::5]))
    has_score_and_track = len(fields) == 7 and fields[6].isdigit() and values[6] > 0
    if len(fields) % 2 == 0 or is_several_boxes or has_score_and_track:
        raise ValueError
    left, top, right, bottom = min(values[1::2]), min(values[2::2]), max(values[1::2]), max(values[2::2])
    return values[0], (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def _misshapen(fields: list[str], path: PathName, line: int) -> Problem:
    if len(fields) > 5:
        return Problem(Kind.EXTRA_COLUMNS, f"the line has {len(fields)} columns, not 5", path, line)
    return Problem(Kind.BAD_LABEL, f"{_quoted(fields)} is not a class id and four numbers", path, line)


def _quoted(fields: list[str]) -> str:
    return repr(" ".join(fields)[:60])


def write_boxes(path: PathName, boxes: ArrayLike, decimals: int = 6) -> None:
    """Write rows of class, cx, cy, w, h."""
    write_atomically(path, boxes_text(boxes, decimals), durable=False)


def boxes_text(boxes: ArrayLike, decimals: int = 6) -> str:
    values = np.asarray(boxes, float).reshape(-1, 5)
    return ("%d" + f" %.{decimals}f" * 4 + "\n") * len(values) % tuple(values.ravel().tolist())
