"""Pascal VOC XML, and the XML of MIT's LabelMe, which has the same root and is what CVAT exports under that name."""

from pathlib import Path
from xml.etree.ElementTree import Element

from darknet_cli.formats.annotations.base import Annotation, AnnotationFile, enclosing_box, entry, is_set, stated_size

_EDGES = "xmin", "ymin", "xmax", "ymax"


def read_voc(root: Element, path: Path) -> AnnotationFile:
    size = stated_size(
        root.findtext("size/width") or root.findtext("imagesize/ncols"),
        root.findtext("size/height") or root.findtext("imagesize/nrows"),
    )
    annotation = Annotation(root.findtext("filename", "").strip(), size)
    for count, each in enumerate(root.iterfind("object"), 1):
        if is_set(each.findtext("deleted")):
            continue
        with entry(path, f"<object> {count}", "a <name>, and a <bndbox> of four numbers"):
            rotation = each.findtext("attributes/attribute[name='rotation']/value")
            box = enclosing_box(each.findtext("name"), _coordinates(each), rotation)
        (annotation.ignored if is_set(each.findtext("difficult")) else annotation.boxes).append(box)
    return AnnotationFile(path, "voc", [annotation])


def _coordinates(shape: Element) -> list[str | None]:
    for tag in "bndbox", "segm/box":
        if (box := shape.find(tag)) is not None:
            return [box.findtext(edge) for edge in _EDGES]
    return [point.findtext(axis) for point in shape.iterfind("polygon/pt") for axis in "xy"]
