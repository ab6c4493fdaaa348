"""CVAT's own XML, for images and for video."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.base import (
    Annotation,
    AnnotationFile,
    centred_box,
    class_name,
    enclosing_box,
    entry,
    is_set,
    number,
    stated_size,
)


def read_cvat(root: Element, path: Path) -> AnnotationFile:
    images = []
    for image in root.iterfind("image"):
        size = stated_size(image.get("width"), image.get("height"))
        images.append(Annotation(image.get("name", ""), size, subset=image.get("subset", "")))
        for shape in image:
            _add(images[-1], shape, shape.get("label"), path)
    images += _frames(root, path)
    with entry(path, "each <label>", "a <name>"):
        # A skeleton's points are labels too, with a parent.
        labels = [label for label in root.iterfind("meta//labels/label") if not label.findtext("parent")]
        return AnnotationFile(path, "cvat", images, [class_name(label.findtext("name")) for label in labels])


def _frames(root: Element, path: Path) -> list[Annotation]:
    """The export holds a track's shape in every frame, with those between key frames already interpolated."""
    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise DarknetError("its tracks are of several videos; export the project as `CVAT for images`", path)
    size = stated_size(*(root.findtext(f"meta//original_size/{side}") for side in ("width", "height")))
    frames: dict[str, Annotation] = {}
    for track in root.iterfind("track"):
        for shape in track.iterfind("*[@frame]"):
            name = f"frame_{shape.attrib['frame']:0>6}"
            _add(frames.setdefault(name, Annotation(name, size)), shape, track.get("label"), path)
    return list(frames.values())


def _add(annotation: Annotation, shape: Element, name: str | None, path: Path) -> None:
    if is_set(shape.get("outside")):
        return
    values, boxes = shape.attrib, annotation.boxes
    with entry(path, f"a <{shape.tag}> of {annotation.file_name}", "a label, and numbers for its place"):
        if shape.tag == "box":
            corners = (values[key] for key in ("xtl", "ytl", "xbr", "ybr"))
            boxes.append(enclosing_box(name, corners, values.get("rotation")))
        elif shape.tag == "polygon":
            boxes.append(enclosing_box(name, re.split("[,;]", values["points"])))
        elif shape.tag == "cuboid":
            corners = (values[axis + key[1:]] for key in values if re.fullmatch("x[tb][lr][12]", key) for axis in "xy")
            boxes.append(enclosing_box(name, corners))
        elif shape.tag == "mask":
            left, top, width, height = (number(values[key]) for key in ("left", "top", "width", "height"))
            boxes.append(enclosing_box(name, (left, top, left + width, top + height)))
        elif shape.tag == "ellipse":
            x, y, rx, ry = (number(values[key]) for key in ("cx", "cy", "rx", "ry"))
            angle = math.radians(number(values.get("rotation", 0)))
            cos, sin = math.cos(angle), math.sin(angle)
            boxes.append(centred_box(name, x, y, math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)))
        elif shape.tag != "tag":
            annotation.open_shapes += 1
