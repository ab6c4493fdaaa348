"""The JSON of the labelme program, and of AnyLabeling and its other descendants."""

import math
from itertools import chain
from pathlib import Path
from typing import Any

from darknet_cli.formats.annotations.base import (
    Annotation,
    AnnotationFile,
    centred_box,
    enclosing_box,
    entry,
    is_set,
    number,
    stated_size,
)


def read_labelme(document: dict[str, Any], path: Path) -> AnnotationFile:
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    annotation = Annotation(str(document.get("imagePath") or ""), size)
    # Polygons with one label and `group_id` are the parts of one object.
    groups: dict[tuple[str, str], int] = {}
    with entry(path, "`shapes`", "to be a list"):
        shapes = list(document["shapes"])
    for count, shape in enumerate(shapes, 1):
        with entry(path, f"shape {count}", "a `label`, and two or more `points`"):
            kind, points = shape.get("shape_type") or "polygon", shape["points"]
            if kind in ("point", "points", "line", "linestrip"):
                annotation.open_shapes += 1
                continue
            if kind == "circle":
                centre, edge = ([number(x), number(y)] for x, y in points)
                radius = math.dist(centre, edge)
                box = centred_box(shape["label"], centre[0], centre[1], radius, radius)
            else:
                box = enclosing_box(shape["label"], chain.from_iterable(points))
            if box.name == "__ignore__" or is_set(shape.get("difficult")):
                annotation.ignored.append(box)
                continue
            place = len(annotation.boxes)
            if kind in ("polygon", "mask") and shape.get("group_id") is not None:
                place = groups.setdefault((box.name, str(shape["group_id"])), place)
            if place < len(annotation.boxes):
                annotation.boxes[place] = enclosing_box(box.name, (*annotation.boxes[place][1:], *box[1:]))
            else:
                annotation.boxes.append(box)
    return AnnotationFile(path, "labelme", [annotation])
