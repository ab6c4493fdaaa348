"""Boxes and labels on an image."""

import colorsys
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from darknet_cli.formats.images import ImageArray
from darknet_cli.inference.boxes import best_classes, corners
from darknet_cli.inference.detections import Detections
from darknet_cli.media.text import Colour, caption, line_height, put_text


class LabelledBox(NamedTuple):
    box: Sequence[float]  # Left, top, right and bottom, in pixels.
    name: str
    class_id: int
    score: float
    colour: Colour | None = None  # In the canvas's channel order, if not the class's own.


@cache
def class_colour(class_id: int) -> Colour:
    """RGB. Steps of the golden ratio round the colour wheel keep any run of classes far apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + class_id * 0.618034) % 1, 0.75, 1))
    return red, green, blue


def draw(canvas: ImageArray, detections: Detections, names: Sequence[str], bgr: bool = False) -> None:
    """Draw each box, with its best class, on a three-channel image, in place."""
    best = best_classes(detections)
    boxes, classes = corners(best.boxes, canvas.shape[1], canvas.shape[0]).tolist(), best.classes.tolist()
    draw_labelled_boxes(
        canvas, list(map(LabelledBox, boxes, [names[each] for each in classes], classes, best.scores.tolist())), bgr
    )


def draw_labelled_boxes(canvas: ImageArray, marks: Sequence[LabelledBox], bgr: bool = False) -> None:
    """Labels go over all the boxes, and the highest-scored on top."""
    (height, width), text_height = canvas.shape[:2], line_height(canvas)
    marks = sorted(marks, key=lambda mark: mark.score)
    edges = np.reshape([mark.box for mark in marks], (-1, 4)).clip(0, [width - 1, height - 1] * 2)
    boxes = edges.round().astype(int).tolist()
    colours = [mark.colour or class_colour(mark.class_id)[:: -1 if bgr else 1] for mark in marks]
    for box, colour in zip(boxes, colours, strict=True):
        cv2.rectangle(canvas, box[:2], box[2:], colour, max(1, round(text_height / 9)))
    for (left, top, _, _), colour, mark in zip(boxes, colours, marks, strict=True):
        put_text(canvas, caption(mark.name, mark.class_id, mark.score, text_height), left, top - text_height, colour)
