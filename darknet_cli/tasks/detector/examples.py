"""What `detector map` saw in each picture, kept for the figures and the report that follow."""

from typing import NamedTuple

from darknet_cli.network.detections import Detections
from darknet_cli.tasks.detector.boxes import Boxes


class Example(NamedTuple):
    path: str
    size: tuple[int, int]  # Width and height.
    detections: Detections
    truth: Boxes  # Rows of class, cx, cy, w, h.
    difficult: Boxes
