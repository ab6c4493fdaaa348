"""The input of the detection metrics: one image's detections beside its ground truth."""

from typing import NamedTuple

from darknet_cli.inference.boxes import Boxes
from darknet_cli.inference.detections import Detections


class EvalImage(NamedTuple):
    path: str
    size: tuple[int, int]  # Width and height.
    detections: Detections
    truth: Boxes  # Rows of class, cx, cy, w, h.
    difficult: Boxes  # Ground truth that is ignored, as VOC's `difficult` objects are.
