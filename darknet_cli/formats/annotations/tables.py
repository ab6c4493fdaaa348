"""CSV with a box in each row: Open Images' in fractions, and the TensorFlow Object Detection one in pixels."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.base import (
    FRACTIONS,
    Annotation,
    AnnotationFile,
    enclosing_box,
    entry,
    is_set,
    number,
    stated_size,
)
from darknet_cli.formats.text import read_lines

_EDGES = "xmin", "ymin", "xmax", "ymax"
_MAX_TITLE_ROWS = 10
_GROUPED = re.compile(r"[1-9]([.,])\d{3}(?:[.,]\d+)?")


def read_table(path: Path) -> AnnotationFile | None:
    """None for a table of something else."""
    rows = _rows(path)
    headers = ([_key(cell) for cell in row] for _, row in islice(rows, _MAX_TITLE_ROWS))
    header = next((each for each in headers if set(each) >= set(_EDGES)), [])
    open_images = "imageid" in header and "labelname" in header
    if not open_images and not ("filename" in header and "class" in header):
        return None
    image_key, class_key = ("imageid", "labelname") if open_images else ("filename", "class")
    shown = _display_names(path) if open_images else {}
    images: dict[str, Annotation] = {}
    for line, cells in rows:
        row = dict(zip(header, cells, strict=False))
        name = row.get(image_key, "")
        if _key(name) == image_key:
            continue  # Tables that were joined repeat their header.
        with entry(path, f"the row of {name!r}", "an image, a class and four numbers", line):
            if not open_images:
                row |= _without_thousands_separators(row, path, line)
            size = FRACTIONS if open_images else stated_size(row.get("width"), row.get("height"))
            image = images.setdefault(name, Annotation(name, size))
            if number(row.get("confidence") or 1) == 0 or not any(map(row.get, (class_key, *_EDGES))):
                continue  # It says that the class, or any object, is absent.
            box = enclosing_box(shown.get(row[class_key], row[class_key]), (row[edge] for edge in _EDGES))
        (image.ignored if is_set(row.get("isgroupof")) else image.boxes).append(box)
    return AnnotationFile(path, "csv", list(images.values()))


def _without_thousands_separators(row: dict[str, str], path: Path, line: int) -> dict[str, str]:
    """1,920 is as a rule a decimal comma. But no image is under ten pixels wide, so its size shows a separator."""
    cells = {key: "".join(row.get(key, "").split()) for key in ("width", "height", *_EDGES)}
    if grouped := _GROUPED.fullmatch(cells["width"]) or _GROUPED.fullmatch(cells["height"]):
        return {key: re.sub(rf"[{grouped[1]}](?=\d{{3}}(?!\d))", "", cell) for key, cell in cells.items()}
    for low, high in ("xmin", "xmax"), ("ymin", "ymax"):
        if _GROUPED.fullmatch(cells[high]) and number(cells[high]) < number(cells[low]):
            message = f"{high} is {cells[high]}, which is less than {low}; save the table without thousands separators"
            raise DarknetError(message, path, line)
    return cells


def _key(heading: str) -> str:
    return heading.lower().replace(" ", "").replace("_", "")


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Spreadsheets part the cells with semicolons or tabs in many locales."""
    lines = list(read_lines(path))
    sample = "".join(line for _, line in lines[:_MAX_TITLE_ROWS] if "xmin" in _key(line)) or str(lines[:1])
    delimiter = max(",;\t", key=sample.count)
    reader = csv.reader((f"{line}\n" for _, line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]) and not cells[0].startswith("# "):
                yield lines[reader.line_num - 1][0], cells
    except csv.Error as error:
        raise DarknetError(f"this is not valid CSV: {error}", path, lines[reader.line_num - 1][0]) from None


def _display_names(path: Path) -> dict[str, str]:
    """Open Images calls a cat /m/01yrx. FiftyOne keeps the table of names in metadata/classes.csv."""
    folders = path.parent, path.parent.parent, path.parent.parent / "metadata"
    patterns = "*class-descriptions*.csv", "classes.csv"
    files = [file for folder in reversed(folders) for pattern in patterns for file in sorted(folder.glob(pattern))]
    return {row[0]: row[1] for file in files if file.name[0] != "." for _, row in _rows(file) if len(row) > 1}
