"""What all annotation formats are read into."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from darknet_cli.errors import DarknetError


class NamedBox(NamedTuple):
    name: str
    left: float
    top: float
    right: float
    bottom: float


@dataclass
class Annotation:
    """One image's boxes, in pixels of `size`."""

    file_name: str
    # Width and height. Some tools leave them out, or write 0. With FRACTIONS, the boxes are of the upright image.
    size: tuple[float, float] = (0, 0)
    boxes: list[NamedBox] = field(default_factory=list)
    # What its format says not to learn from: difficult objects, crowds and DontCare regions.
    ignored: list[NamedBox] = field(default_factory=list)
    # Points and lines, which enclose nothing.
    open_shapes: int = 0
    subset: str = ""


FRACTIONS = (1.0, 1.0)


class AnnotationFile(NamedTuple):
    path: Path
    # As `-labels` names it.
    format: str
    annotations: list[Annotation]
    # The classes that it declares, in their order.
    names: Sequence[str] = ()

    @property
    def is_sidecar(self) -> bool:
        """Whether it is about one image, and named after it."""
        return self.format in ("darknet", "voc", "labelme", "kitti")


@contextmanager
def entry(path: Path, what: str, needs: str, line: int | None = None) -> Iterator[None]:
    """Turn whatever a malformed entry raises into a message that names it."""
    try:
        yield
    except (TypeError, ValueError, AttributeError, LookupError, OverflowError):
        raise DarknetError(f"{what} needs {needs}", path, line) from None


def class_name(text: object) -> str:
    if text is None or not (name := " ".join(str(text).replace("\0", "").split())):
        raise ValueError
    return unicodedata.normalize("NFC", name)


def number(text: Any) -> float:
    # Tools that format numbers by the locale write decimal commas.
    if not math.isfinite(value := float(text.replace(",", ".") if isinstance(text, str) else text)):
        raise ValueError
    return value


def stated_size(width: Any, height: Any) -> tuple[float, float]:
    try:
        return number(width), number(height)
    except (TypeError, ValueError):
        return 0, 0


def enclosing_box(name: object, coordinates: Iterable[Any], degrees: Any = 0) -> NamedBox:
    """The box around the points x1, y1, x2, y2, ..., after a rotation about its centre, as CVAT states one."""
    values = list(map(number, coordinates))
    if len(values) < 4 or len(values) % 2:
        raise ValueError
    left, top, right, bottom = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    if angle := math.radians(number(degrees or 0)):
        cos, sin, width, height = abs(math.cos(angle)), abs(math.sin(angle)), right - left, bottom - top
        half_sides = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
        return centred_box(name, (left + right) / 2, (top + bottom) / 2, *half_sides)
    return NamedBox(class_name(name), left, top, right, bottom)


def centred_box(name: object, x: float, y: float, half_width: float, half_height: float) -> NamedBox:
    return NamedBox(class_name(name), x - half_width, y - half_height, x + half_width, y + half_height)


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true")
