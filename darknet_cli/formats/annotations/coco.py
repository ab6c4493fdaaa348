"""COCO JSON."""

from itertools import chain
from pathlib import Path
from typing import Any

from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.base import (
    Annotation,
    AnnotationFile,
    NamedBox,
    class_name,
    enclosing_box,
    entry,
    is_set,
    number,
    stated_size,
)


def read_coco(document: dict[str, Any], path: Path) -> AnnotationFile:
    with entry(path, "each category", "an `id` and a `name`"):
        # Shorter first puts numbers in order, be they written as text or not.
        categories = sorted(document["categories"], key=lambda each: (len(_id(each["id"])), _id(each["id"])))
        names = {_id(each["id"]): class_name(each["name"]) for each in categories}
    images = _images(document, path)
    with entry(path, "`annotations`", "to be a list of entries"):
        for count, each in enumerate(document["annotations"], 1):
            what = f"annotation {each['id']}" if "id" in each else f"annotation number {count}"
            with entry(path, what, f"the `image_id` of one of `images`, not {each.get('image_id')!r}"):
                image = images[_id(each["image_id"])]
            what += f" of {image.file_name}"
            with entry(path, what, f"the `category_id` of one of `categories`, not {each.get('category_id')!r}"):
                name = names[_id(each["category_id"])]
            with entry(path, what, f"a `bbox` of four numbers, not {str(each.get('bbox'))[:60]}"):
                box = _box(name, each)
            with entry(path, what, "a number of degrees as its `rotation`"):
                attributes = each.get("attributes")
                if each.get("bbox") and isinstance(attributes, dict) and attributes.get("rotation"):
                    box = enclosing_box(name, box[1:], attributes["rotation"])
            (image.ignored if _is_crowd(each) else image.boxes).append(box)
    # Roboflow lists the data set itself as a category, above the real ones.
    headings = {str(each.get("supercategory")) for each in categories if each.get("supercategory") != each["name"]}
    headings -= {box.name for image in images.values() for box in image.boxes}
    return AnnotationFile(path, "coco", list(images.values()), [n for n in names.values() if n not in headings])


def _images(document: dict[str, Any], path: Path) -> dict[str, Annotation]:
    images: dict[str, Annotation] = {}
    with entry(path, "each image", "an `id` and a `file_name`"):
        for each in document["images"]:
            name = str(each.get("file_name") or each["coco_url"])  # LVIS has only the latter.
            image = Annotation(name, stated_size(each.get("width"), each.get("height")))
            if (first := images.setdefault(_id(each["id"]), image)).file_name != name:
                raise DarknetError(f"{first.file_name} and {name} have the same id, {each['id']}", path)
    return images


def _id(value: object) -> str:
    """One file may spell an id as 7, 7.0 and "7"."""
    return str(value).removesuffix(".0")


def _is_crowd(annotation: dict[str, Any]) -> bool:
    # CVAT, which alone writes `attributes`, sets the flag on every single object that was drawn as a mask.
    is_mask = "attributes" in annotation and isinstance(annotation.get("segmentation"), dict)
    return is_set(annotation.get("iscrowd")) and not is_mask


def _box(name: str, annotation: dict[str, Any]) -> NamedBox:
    if not annotation.get("bbox"):
        return enclosing_box(name, chain.from_iterable(annotation["segmentation"]))
    left, top, width, height = map(number, annotation["bbox"])
    return enclosing_box(name, (left, top, left + width, top + height))
