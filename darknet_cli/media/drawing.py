"""Boxes, labels and trails on an image."""

import colorsys
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet_cli.formats.images import ImageArray
from darknet_cli.inference.boxes import best_classes, corners
from darknet_cli.inference.detections import Detections
from darknet_cli.media.text import Colour, caption, line_height, put_text, text_window

_TRAIL_FRAMES = 40


class LabelledBox(NamedTuple):
    box: Sequence[float]  # Left, top, right and bottom, in pixels.
    name: str
    class_id: int
    score: float
    colour: Colour | None = None  # In the canvas's channel order, if not the class's own.
    track_id: int | None = None


class Legend(NamedTuple):
    """Text at a fixed place, which labels keep clear of."""

    text: NDArray[np.uint8]
    left: int
    top: int
    colour: Colour


@lru_cache(maxsize=2048)
def class_colour(class_id: int) -> Colour:
    """RGB. Steps of the golden ratio round the colour wheel keep any run of classes far apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + class_id * 0.618034) % 1, 0.75, 1))
    return red, green, blue


def line_width(canvas: ImageArray) -> int:
    return max(1, round(line_height(canvas) / 9))


def draw(
    canvas: ImageArray, detections: Detections, names: Sequence[str], bgr: bool = False, legends: Sequence[Legend] = ()
) -> None:
    """Draw each box, with its best class, on a three-channel image, in place."""
    best = best_classes(detections)
    boxes = corners(best.boxes, canvas.shape[1], canvas.shape[0]).tolist()
    ids = [None] * len(best) if best.track_ids is None else best.track_ids.tolist()
    columns = zip(boxes, best.classes.tolist(), best.scores.tolist(), ids, strict=True)
    marks = [LabelledBox(box, names[each], each, score, track_id=track_id) for box, each, score, track_id in columns]
    draw_labelled_boxes(canvas, marks, bgr, legends)


def draw_labelled_boxes(
    canvas: ImageArray, marks: Sequence[LabelledBox], bgr: bool = False, legends: Sequence[Legend] = ()
) -> None:
    """A track has a colour of its own. Labels go over all the boxes, and never over each other.

    The best-scored box chooses first among the places along its edges. A box that finds none free gets no label.
    """
    (height, width), text_height = canvas.shape[:2], line_height(canvas)
    marks = sorted(marks, key=lambda mark: -mark.score)
    edges = np.reshape([mark.box for mark in marks], (-1, 4)).clip(0, [width - 1, height - 1] * 2)
    boxes = edges.round().astype(int).tolist()
    colours = [mark.colour or class_colour(mark.track_id or mark.class_id)[:: -1 if bgr else 1] for mark in marks]
    for box, colour in zip(boxes[::-1], colours[::-1], strict=True):
        cv2.rectangle(canvas, box[:2], box[2:], colour, line_width(canvas))
    is_taken = np.zeros((height, width), bool)
    for legend in legends:
        is_taken[text_window(canvas, *legend[:3])] = True
        put_text(canvas, *legend)
    for (left, top, right, bottom), colour, mark in zip(boxes, colours, marks, strict=True):
        text = caption(mark.name, mark.class_id, mark.score, text_height, mark.track_id)
        tops = top - text_height, top, bottom, bottom - text_height, top - 2 * text_height, top + text_height
        for x, y in product((left, right - text.shape[1]), tops):
            if not is_taken[window := text_window(canvas, text, x, y)].any():
                is_taken[window] = True
                put_text(canvas, text, x, y, colour)
                break


class Trails:
    """The recent path of each track's centre."""

    def __init__(self) -> None:
        self._paths: dict[int, deque[list[int]]] = defaultdict(lambda: deque(maxlen=_TRAIL_FRAMES))

    def draw(self, bgr: ImageArray, tracks: Detections) -> None:
        """Extend the paths to these boxes, and draw them."""
        if tracks.track_ids is not None:
            centres = (tracks.boxes[:, :2].clip(0, 1) * bgr.shape[1::-1]).astype(int).tolist()
            for track_id, centre in zip(tracks.track_ids.tolist(), centres, strict=True):
                (path := self._paths[track_id]).append(centre)
                cv2.polylines(bgr, [np.array(path, np.int32)], False, class_colour(track_id)[::-1], line_width(bgr))

    def forget(self, track_ids: Iterable[int]) -> None:
        for track_id in track_ids:
            self._paths.pop(track_id, None)
