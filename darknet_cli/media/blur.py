"""Hiding objects."""

import cv2
import numpy as np

from darknet_cli.formats.images import ImageArray, as_image
from darknet_cli.inference.boxes import Boxes, corners, pixel_windows

_MOST_CELLS, _FEWEST_PIXELS = 4, 8  # Along a box's side, and along a cell's.


def blur(image: ImageArray, boxes: Boxes, scale: float = 1.1) -> None:
    """Enlarge each box by `scale` and blur it, in place. Only a few mean colours remain, so no filter can undo it."""
    height, width = image.shape[:2]
    for window in pixel_windows(
        corners(boxes * np.array([1, 1, scale, scale], np.float32), width, height), width, height
    ):
        if (patch := image[window]).size:
            size = patch.shape[1], patch.shape[0]
            cells = np.clip(np.floor_divide(size, _FEWEST_PIXELS), 1, _MOST_CELLS).tolist()
            patch[:] = as_image(cv2.resize(cv2.resize(patch, cells, interpolation=cv2.INTER_AREA), size))
