"""Boxes and labels on a picture."""

import colorsys
from collections.abc import Sequence
from functools import cache

import cv2

from darknet_cli.formats.images import Picture
from darknet_cli.network.detections import Detections
from darknet_cli.tasks.detector.boxes import best_classes, corners
from darknet_cli.tasks.lettering import Colour, caption, line_height, stamp


@cache
def class_colour(class_id: int) -> Colour:
    """RGB. Steps of the golden ratio round the colour wheel keep any run of classes far apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + class_id * 0.618034) % 1, 0.75, 1))
    return red, green, blue


def draw(canvas: Picture, found: Detections, names: Sequence[str], bgr: bool = False) -> None:
    """Draw on a three-channel picture, in place. The surest labels end up on top."""
    height, width = canvas.shape[:2]
    best, text_height = best_classes(found), line_height(canvas)
    edges = corners(best.boxes, width, height).clip(0, [width - 1, height - 1] * 2).round().astype(int)
    colours = {class_id: class_colour(class_id)[:: -1 if bgr else 1] for class_id in set(best.classes.tolist())}
    boxes = list(zip(edges.tolist(), best.classes.tolist(), best.scores.tolist(), strict=True))[::-1]
    for box, class_id, _ in boxes:
        cv2.rectangle(canvas, box[:2], box[2:], colours[class_id], max(1, round(text_height / 9)))
    for (left, top, _, _), class_id, score in boxes:
        stamp(canvas, caption(names, class_id, score, text_height), left, top - text_height, colours[class_id])
