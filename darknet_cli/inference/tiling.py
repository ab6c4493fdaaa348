"""Tiled (sliced) inference, as in SAHI (Akyon and others, 2022): small objects are found in overlapping tiles."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from darknet_cli.inference.boxes import corners, rows
from darknet_cli.inference.detections import Detections

OVERLAP = 0.25
_EDGE = 0.02  # A box this near to a cut, as a share of the tile, is taken for part of an object.


class ImageTile(NamedTuple):
    left: int
    top: int
    width: int
    height: int


def tile_pyramid(width: int, height: int, tile_width: int, tile_height: int) -> Iterator[ImageTile]:
    """Tiles of that size, then of twice that size, and so on up to the whole image.

    An object that is too large for the overlap of one size lies whole in a larger tile, and is large enough there.
    """
    while tile_width < width or tile_height < height:
        for top in _starts(height, tile_height):
            for left in _starts(width, tile_width):
                yield ImageTile(left, top, min(tile_width, width), min(tile_height, height))
        tile_width, tile_height = 2 * tile_width, 2 * tile_height
    yield ImageTile(0, 0, width, height)


def _starts(length: int, tile: int) -> list[int]:
    spare = max(length - tile, 0)
    steps = math.ceil(spare / (tile * (1 - OVERLAP)))
    return [step * spare // max(steps, 1) for step in range(steps + 1)]


def merge_tiles(tiles: Sequence[ImageTile], outputs: Sequence[Detections], width: int, height: int) -> Detections:
    """The tiles' boxes as boxes of the image, without those that a tile cuts. Duplicates are left for NMS."""
    boxes, classes, scores, predictions, numbered = [], [], [], [], 0
    size = np.array([width, height, width, height], np.float32)
    for tile, part in zip(tiles, outputs, strict=True):
        cuts = [tile.left > 0, tile.top > 0, tile.left + tile.width < width, tile.top + tile.height < height]
        clear = np.abs(corners(part.boxes).clip(0, 1) - [0, 0, 1, 1]) > _EDGE
        whole = rows(part, clear[:, cuts].all(axis=1))
        boxes.append(
            (whole.boxes * np.array(tile[2:] * 2, np.float32) + np.array([tile.left, tile.top, 0, 0], np.float32))
            / size
        )
        classes.append(whole.classes)
        scores.append(whole.scores)
        distinct, numbers = np.unique(whole.predictions, return_inverse=True)
        predictions.append((numbers + numbered).astype(np.int32))
        numbered += len(distinct)
    return Detections(
        np.concatenate(boxes), np.concatenate(classes), np.concatenate(scores), np.concatenate(predictions)
    )
