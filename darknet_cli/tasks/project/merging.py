"""One set of boxes for each image, out of all the files that label it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.base import NamedBox
from darknet_cli.tasks.project.placement import Labelling

# In place of a format to prefer: whichever file was changed last.
NEWEST = "newest"

# Converters round to whole pixels or to three decimals, and some count VOC's pixels from 1.
_ROUNDING_PIXELS, _ROUNDING_FRACTION = 1.6, 0.001


def merged(labellings: Sequence[Labelling], prefer: Sequence[str]) -> Labelling:
    """Files about many images add up within a format. Any others must agree, unless one's format is preferred."""
    versions: dict[object, Labelling] = {}
    for each in labellings:
        key = each.file if each.is_sidecar else each.format
        versions[key] = _union(versions[key], each) if key in versions else each
    # Exporters list every image, labelled or not.
    claims = [each for each in versions.values() if each.is_sidecar or each.annotation.boxes] or [*versions.values()]
    for name in prefer:
        if name == NEWEST and not all(agree(claims[0], each) for each in claims[1:]):
            return max(claims, key=lambda each: each.file.stat().st_mtime_ns)
        if chosen := [each for each in claims if each.format == name]:
            claims = chosen
            break
    first, *others = claims
    for other in others:
        if not agree(first, other):
            flags = f"Choose with -labels {first.format} or -labels {other.format}"
            remedy = "Delete one" if first.format == other.format else flags
            raise DarknetError(f"its labels in {first.file} and {other.file} disagree. {remedy}", first.image)
    return first


def agree(first: Labelling, second: Labelling) -> bool:
    """Converters differ in whether they keep difficult objects and crowds, so either is right."""
    return all(
        _same(a.boxes, b.boxes + b.ignored, a.size).any(axis=1).all()
        for a, b in ((first.annotation, second.annotation), (second.annotation, first.annotation))
    )


def paired_names(pairs: Sequence[tuple[Labelling, Labelling]]) -> dict[str, set[str]]:
    """For each class in the first of each pair, what the second calls the boxes in the same place."""
    names = defaultdict(set)
    for first, second in pairs:
        ours, theirs = first.annotation.boxes, second.annotation.boxes
        for box, row in zip(ours, _same_place(ours, theirs, first.annotation.size), strict=True):
            if row.sum() == 1:
                names[box.name].add(theirs[row.argmax()].name)
    return names


def _union(first: Labelling, second: Labelling) -> Labelling:
    ours, theirs = first.annotation, second.annotation
    matches = _same(theirs.boxes, ours.boxes, ours.size)
    boxes = ours.boxes + [box for box, row in zip(theirs.boxes, matches, strict=True) if not row.any()]
    return first._replace(annotation=replace(ours, boxes=boxes, ignored=ours.ignored + theirs.ignored))


def _same(rows: list[NamedBox], columns: list[NamedBox], size: tuple[float, float]) -> NDArray[np.bool_]:
    ours, theirs = (np.array([box.name for box in boxes], str) for boxes in (rows, columns))
    same: NDArray[np.bool_] = _same_place(rows, columns, size) & (ours[:, None] == theirs)
    return same


def _same_place(rows: list[NamedBox], columns: list[NamedBox], size: tuple[float, float]) -> NDArray[np.bool_]:
    ours, theirs = (np.reshape([box[1:] for box in boxes], (-1, 4)).clip(0, 1) for boxes in (rows, columns))
    tolerance = _ROUNDING_PIXELS / np.array(size * 2) + _ROUNDING_FRACTION
    return np.asarray((abs(ours[:, None] - theirs) <= tolerance).all(axis=2))
