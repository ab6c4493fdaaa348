"""Other tools' box annotations: Pascal VOC XML and COCO JSON."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from darknet_cli.errors import DarknetError
from darknet_cli.formats.text import read_bytes, read_text


class NamedBox(NamedTuple):
    """In pixels."""

    name: str
    left: float
    top: float
    right: float
    bottom: float


class Annotation(NamedTuple):
    file_name: str
    # Width and height. Some tools leave them out, or write 0.
    size: tuple[float, float]
    boxes: list[NamedBox]


def read_voc(path: Path) -> Annotation | None:
    """None if it is some other XML file. Objects marked difficult are left out, as Darknet's own converter does."""
    try:
        root = ElementTree.fromstring(read_bytes(path).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DarknetError(f"this is not valid XML: {error}", path) from None
    if root.tag != "annotation":
        return None
    try:
        boxes = [
            NamedBox(
                _name(each.findtext("name")),
                *(_number(each.findtext(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")),
            )
            for each in root.iterfind("object")
            if each.findtext("difficult", "").strip().lower() not in ("1", "true")
        ]
        width, height = (_number(root.findtext(f"size/{side}", "").strip() or 0) for side in ("width", "height"))
    except (TypeError, ValueError):
        raise DarknetError("each <object> needs a <name>, and a <bndbox> of four numbers", path) from None
    return Annotation(root.findtext("filename", ""), (width, height), boxes)


def read_coco(path: Path) -> tuple[list[str], list[Annotation]] | None:
    """The class names in the order of their ids, and each image's boxes but for crowds. None for other JSON."""
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        message = f"this is not valid JSON: {getattr(error, 'msg', 'it cannot be parsed')}"
        raise DarknetError(message, path, getattr(error, "lineno", None)) from None
    if not isinstance(document, dict) or not document.keys() >= {"images", "annotations", "categories"}:
        return None
    try:
        return _coco(document)
    except KeyError as error:
        raise DarknetError(f"an entry lacks the key {error}, or refers to that id, which is unknown", path) from None
    except (TypeError, ValueError, AttributeError, OverflowError):
        raise DarknetError("each annotation needs a `bbox` of four numbers, and each category a `name`", path) from None


def _coco(document: dict[str, Any]) -> tuple[list[str], list[Annotation]]:
    names = {each["id"]: _name(each["name"]) for each in sorted(document["categories"], key=lambda each: each["id"])}
    images = {
        each["id"]: Annotation(
            str(each["file_name"]), (_number(each.get("width") or 0), _number(each.get("height") or 0)), []
        )
        for each in document["images"]
    }
    for each in document["annotations"]:
        if not each.get("iscrowd"):
            left, top, width, height = map(_number, each["bbox"])
            images[each["image_id"]].boxes.append(
                NamedBox(names[each["category_id"]], left, top, left + width, top + height)
            )
    # Roboflow lists the data set itself as a category, above the real ones.
    headings = {
        each.get("supercategory") for each in document["categories"] if each.get("supercategory") != each["name"]
    }
    headings -= {box.name for image in images.values() for box in image.boxes}
    return [name for name in names.values() if name not in headings], list(images.values())


def _name(text: object) -> str:
    if text is None or not (name := " ".join(str(text).split())):
        raise ValueError
    return name


def _number(text: Any) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number
