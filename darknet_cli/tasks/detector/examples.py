"""What `detector map` saw in each image, kept for the figures and the report that follow."""

from typing import NamedTuple

from darknet_cli.inference.boxes import Boxes
from darknet_cli.inference.detections import Detections


class Example(NamedTuple):
    path: str
    size: tuple[int, int]  # Width and height.
    detections: Detections
    truth: Boxes  # Rows of class, cx, cy, w, h.
    difficult: Boxes
