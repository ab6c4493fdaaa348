"""From an annotation's pixels to fractions of the upright image.

Some tools show an image as its EXIF orientation says, and others as it is stored. None records which.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from darknet_cli.data.findings import Findings
from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.base import FRACTIONS, Annotation, NamedBox
from darknet_cli.formats.orientation import Layout, read_layout

Size = tuple[float, float]

# These have always applied the orientation.
_UPRIGHT_FORMATS = "labelme", "cvat"


class Labelling(NamedTuple):
    """What one file says about one image."""

    image: Path
    file: Path
    format: str
    is_sidecar: bool
    annotation: Annotation


def placed(labellings: Sequence[Labelling], findings: Findings) -> list[Labelling]:
    """The boxes in fractions, and `size` the upright image's. Where an image leaves a doubt, the others settle it."""
    layouts = {image: read_layout(image) for image in {each.image for each in labellings}}
    as_stored = [_is_as_stored(each, layouts[each.image]) for each in labellings]
    votes = Counter((each.format, vote) for each, vote in zip(labellings, as_stored, strict=True))
    swapping = {each.format for each in labellings if _swaps_sides(each.annotation, layouts[each.image])}
    result, unsure = [], []
    for each, vote in zip(labellings, as_stored, strict=True):
        annotation, layout = each.annotation, layouts[each.image]
        if vote is None and layout and layout.orientation > 1 and annotation.size != FRACTIONS:
            stored, upright = votes[each.format, True], votes[each.format, False]
            vote = stored > upright
            if bool(stored) == bool(upright) and each.format not in _UPRIGHT_FORMATS and annotation.boxes:
                unsure.append((each.image, vote))
        with findings.catching():
            size = _labelled_size(each, layout, bool(vote), each.format in swapping)
            turn = layout if vote else None
            boxes = [_fractions(box, size, turn) for box in annotation.boxes]
            ignored = [_fractions(box, size, turn) for box in annotation.ignored]
            annotation = replace(annotation, size=layout.upright_size if layout else size, boxes=boxes, ignored=ignored)
            result.append(each._replace(annotation=annotation))
    if unsure:
        findings.warnings.append(
            f"{len(unsure):,} images have an EXIF orientation, and their labels do not show whether the labelling tool "
            f"applied it. {unsure[0][0]} is taken as labelled {'as stored' if unsure[0][1] else 'upright'}; "
            "`train -show_imgs` draws the boxes"
        )
    return result


def _is_as_stored(labelling: Labelling, layout: Layout | None) -> bool | None:
    """Only a quarter turn of an oblong image shows it: in the stated size, or else in boxes that fit one way alone."""
    annotation = labelling.annotation
    if not layout or layout.stored_size == layout.upright_size or annotation.size == FRACTIONS:
        return None
    if min(annotation.size) > 0:
        (width, height), (stored_width, stored_height) = annotation.size, layout.stored_size
        return None if width == height else (width > height) == (stored_width > stored_height)
    stored, upright = _fits(annotation, layout.stored_size), _fits(annotation, layout.upright_size)
    return None if stored == upright else stored


def _fits(annotation: Annotation, size: Size) -> bool:
    return all(box.right <= size[0] + 1 and box.bottom <= size[1] + 1 for box in annotation.boxes)


def _is_transposed(annotation: Annotation, layout: Layout) -> bool:
    """Whether the width is stated as the height, with no orientation that explains it."""
    width, height = layout.stored_size
    return (
        layout.orientation <= 4 and annotation.size == (height, width) and not math.isclose(width, height, rel_tol=0.01)
    )


def _swaps_sides(annotation: Annotation, layout: Layout | None) -> bool:
    """Whether the boxes show that just the two numbers were swapped, as scripts that unpack `shape` wrongly do."""
    if not layout or not _is_transposed(annotation, layout):
        return False
    return _fits(annotation, layout.stored_size) and not _fits(annotation, annotation.size)


def _labelled_size(labelling: Labelling, layout: Layout | None, as_stored: bool, swapping: bool) -> Size:
    """The stated size counts, as the image may have been scaled since."""
    annotation = labelling.annotation
    if layout is None:
        reach = max([1, *(edge for box in annotation.boxes for edge in (box.right, box.bottom))])
        return annotation.size if min(annotation.size) > 0 else (reach, reach)
    if min(annotation.size) <= 0:
        return layout.stored_size if as_stored else layout.upright_size
    if not (annotation.boxes and _is_transposed(annotation, layout)):
        return annotation.size
    if swapping and _fits(annotation, layout.stored_size):
        return layout.stored_size
    sizes = "{:g}×{:g}, but it is {}×{}".format(*annotation.size, *layout.stored_size)
    cause = "If it was turned after labelling, turn it back; or else correct the size"
    raise DarknetError(f"it states that {labelling.image.name} is {sizes}. {cause}", labelling.file)


def _fractions(box: NamedBox, size: Size, turn: Layout | None) -> NamedBox:
    corners = [(box.left / size[0], box.top / size[1]), (box.right / size[0], box.bottom / size[1])]
    (x1, y1), (x2, y2) = (turn.upright_point(*corner) for corner in corners) if turn else corners
    return NamedBox(box.name, min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2))
