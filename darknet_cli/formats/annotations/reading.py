"""Telling an annotation file's format from its content."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.base import AnnotationFile
from darknet_cli.formats.annotations.coco import read_coco
from darknet_cli.formats.annotations.cvat import read_cvat
from darknet_cli.formats.annotations.kitti import read_kitti
from darknet_cli.formats.annotations.labelme import read_labelme
from darknet_cli.formats.annotations.tables import read_table
from darknet_cli.formats.annotations.voc import read_voc
from darknet_cli.formats.text import read_bytes, read_text

SUFFIXES = ".txt", ".xml", ".json", ".csv"

_KEYWORD = re.compile(rb'<annotation|"(?:annotations|categories|file_name|shapes)"|\b[xX][mM]in\b')
_NEEDS = {
    ".xml": "an <annotation> at its root, or <annotations> with an <image> or a <track>",
    ".json": "COCO's `images`, `annotations` and `categories`, or LabelMe's `shapes`",
    ".csv": "rows under the headings xmin, ymin, xmax and ymax, with filename and class or with ImageID and LabelName",
}


def read_annotations(path: Path) -> AnnotationFile | None:
    """None if it is a file of some other kind, even a broken one, or holds Darknet's labels."""
    suffix = path.suffix.lower()
    try:
        return {".txt": read_kitti, ".xml": _read_xml, ".json": _read_json, ".csv": read_table}[suffix](path)
    except DarknetError as error:
        if error.line if suffix == ".txt" else _has_keyword(path):
            raise
        return None


def why_unread(path: Path) -> str | None:
    """What a file lacks that gave no annotation, if it may have been meant to."""
    if not (needs := _NEEDS.get(path.suffix.lower())):
        return None
    if not read_bytes(path).strip():
        return "it is empty"
    return f"it needs {needs}" if _has_keyword(path) else None


def _has_keyword(path: Path) -> bool:
    # Without its zero bytes, UTF-16 can be searched like ASCII.
    return bool(_KEYWORD.search(read_bytes(path).replace(b"\0", b"")))


def _read_xml(path: Path) -> AnnotationFile | None:
    try:
        root = ElementTree.fromstring(read_bytes(path).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DarknetError(f"this is not valid XML: {error}", path) from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]  # Without its namespace.
    if root.tag == "annotations":
        return read_cvat(root, path)
    return read_voc(root, path) if root.tag == "annotation" else None


def _read_json(path: Path) -> AnnotationFile | None:
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        message = f"this is not valid JSON: {getattr(error, 'msg', 'it cannot be parsed')}"
        raise DarknetError(message, path, getattr(error, "lineno", None)) from None
    if not isinstance(document, dict):
        return None
    if document.keys() >= {"images", "annotations", "categories"}:
        return read_coco(document, path)
    return read_labelme(document, path) if "shapes" in document else None
