"""KITTI's text: type, truncation, occlusion, angle, left, top, right, bottom, seven 3D values and perhaps a score."""

import re
from pathlib import Path

from darknet_cli.formats.annotations.base import Annotation, AnnotationFile, enclosing_box, entry
from darknet_cli.formats.text import read_lines

# CVAT leaves the blanks in a type.
_ROW = re.compile(r"(\S+(?:\s+[^\s\d.+-]\S*)*?)((?:\s+[-+]?\.?\d[\d.eE+-]*){14,15})")


def read_kitti(path: Path) -> AnnotationFile | None:
    """None for other text. A row of numbers alone is a YOLO polygon, unless it lies in KITTI's own folder."""
    lines = [(number, line) for number, line in read_lines(path) if line[0] != "#"]
    if "label_2" not in path.parts[-3:-1] and not any(line[0].isalpha() and _ROW.fullmatch(line) for _, line in lines):
        return None
    annotation = Annotation("")
    for number, line in lines:
        with entry(path, "a KITTI row", "a type and 14 numbers", number):
            name, values = _ROW.fullmatch(line).groups()  # type: ignore[union-attr]
            box = enclosing_box(name, values.split()[3:7])
        (annotation.ignored if name.lower() == "dontcare" else annotation.boxes).append(box)
    return AnnotationFile(path, "kitti", [annotation])
