"""The labels of the tasks other than detection and classification."""

import re
import unicodedata
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.labels import label_path, parse_box, read_boxes, read_records
from darknet_cli.formats.paths import as_text
from darknet_cli.formats.text import PathName, read_lines


def values_of(image: PathName, count: int) -> NDArray[np.float32]:
    """The `count` numbers that a regressor should give for an image."""
    path = label_path(image)
    values = [value for line, fields in read_records(path, count) for value in _numbers(fields, path, line)]
    if len(values) != count:
        raise DarknetError(f"the file has {len(values)} numbers, but the network has {count} outputs", path)
    return np.array(values, np.float32)


def _numbers(fields: list[str], path: PathName, line: int) -> list[float]:
    try:
        numbers = list(map(float, fields))
    except ValueError:
        raise DarknetError(f"{' '.join(fields)[:60]!r} is not a row of numbers", path, line) from None
    if not all(abs(number) < 1e38 for number in numbers):
        raise DarknetError("a number is not finite", path, line)
    return numbers


def _class_id(number: float, classes: int, path: PathName, line: int) -> int:
    if not (number.is_integer() and 0 <= number < classes):
        raise DarknetError(f"{number:g} is not one of the network's class ids, 0 to {classes - 1}", path, line)
    return int(number)


def tag_file(image: PathName) -> Path:
    """As `label_path`, but Darknet's `tag` and `compare` also call the images' folder `imgs`."""
    usual = Path(label_path(image))
    renamed = Path(*("images" if part == "imgs" else part for part in Path(image).absolute().parts))
    return usual if usual.exists() or not (other := Path(label_path(renamed))).exists() else other


def tags_of(image: PathName, count: int) -> NDArray[np.float32]:
    """Multi-hot, from a file of class ids or of a detector's boxes. An image without a file has no tags."""
    path, tags = tag_file(image), np.zeros(count, np.float32)
    for line, fields in read_records(path, None) if path.exists() else ():
        numbers = _numbers(fields, path, line)
        if len(numbers) == 5 and not all(map(float.is_integer, numbers)):
            numbers = [parse_box(fields, path, line, None, None)[0]]
        tags[[_class_id(number, count, path, line) for number in numbers]] = 1
    return tags


def scores_of(image: PathName, classes: int) -> NDArray[np.float32]:
    """The highest score of each class, or else 0, from lines `class score`. A lone score is for class 0."""
    path, scores = tag_file(image), np.full(classes, np.nan, np.float32)
    texts = dict(read_lines(path))
    for line, fields in read_records(path, 2):
        *label, score = _numbers(fields, path, line)
        if len(label) > 1:
            raise DarknetError("expected a class id and its score, as in `0 0.8`", path, line)
        if label and "." not in (text := texts[line]) and len(text.split()) == 1 and "," in text:
            raise DarknetError(
                f"{text} could be one number or two; write a class id, a blank and the score", path, line
            )
        class_id = _class_id(label[0], classes, path, line) if label else 0
        scores[class_id] = np.fmax(scores[class_id], score)
    return np.nan_to_num(scores)


def box_of(image: PathName, classes: int | None) -> NDArray[np.float32]:
    """Class, cx, cy, w and h of the largest box in a detector's label file."""
    path = label_path(image)
    boxes = read_boxes(path, classes)
    areas = boxes[:, 3] * boxes[:, 4] * boxes[:, 1:3].any(axis=1)
    if not areas.any():
        raise DarknetError("the file holds no box", path)
    largest: NDArray[np.float32] = boxes[areas.argmax()]
    return largest


def text_of(image: PathName, alphabet: str, length: int) -> str:
    """The file's name up to its first `.` or `_`, unless the alphabet has that. Letters take the alphabet's case."""
    text = ""
    for letter in unicodedata.normalize("NFC", as_text(Path(image).stem)):
        known = next((each for each in (letter, letter.swapcase()) if len(each) == 1 and each in alphabet), None)
        if not known and letter in "._":
            break
        if not known:
            raise DarknetError(f"{letter!r} in the name is not in the alphabet, {alphabet[:100]}", image)
        text += known
    if len(text) > length:
        raise DarknetError(f"the name has {len(text)} characters, but the network reads {length}", image)
    return text


def is_label_image(path: str) -> bool:
    return Path(path).stem.endswith("-label")


def label_image(image: PathName) -> Path:
    """What `writing` should make of x.png: x-label.png, or that name with the image's own ending."""
    path = Path(image)
    png, alike = (path.with_name(f"{path.stem}-label{suffix}") for suffix in (".png", path.suffix))
    return alike if alike.exists() else png


def runs_of(image: PathName, pixels: int, classes: int) -> list[tuple[int, NDArray[np.int64]]]:
    """The class and the run lengths of each object: a line `class r1,r2,...` in a file under `mask/`.

    Runs go along the rows, outside and inside the object in turn. The one returned last reaches the image's end.
    """
    path = label_path(image, "mask")
    objects, texts = [], dict(read_lines(path))
    for line, fields in read_records(path, None):
        if re.search(r"[,;]\s*([,;]|\d+\s)\s*\d", texts[line].partition("#")[0]):  # Later runs would change sides.
            raise DarknetError("there must be one run length between each two separators", path, line)
        try:
            numbers = np.array(fields, np.int64)
        except (ValueError, OverflowError):
            raise DarknetError("expected a class and whole run lengths, as in `0 120,30,98`", path, line) from None
        label, runs = int(numbers[0]), numbers[1:]
        if not 0 <= label < classes:
            raise DarknetError(f"class {label} is not in 0 to {classes - 1}", path, line)
        if (runs < 0).any() or runs.sum(dtype=float) > pixels:
            raise DarknetError(f"the run lengths do not fit the image's {pixels:,} pixels", path, line)
        objects.append((label, np.append(runs, pixels - runs.sum())))
    return objects
