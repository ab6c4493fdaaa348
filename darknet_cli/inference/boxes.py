"""Geometry on arrays of boxes, which are centre x, centre y, width and height unless they are called corners."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknet_cli.inference.detections import Detections

Boxes = NDArray[np.float32]


def rows(detections: Detections, which: NDArray[Any]) -> Detections:
    return Detections(**{name: column[which] for name, column in vars(detections).items() if column is not None})


def corners(boxes: Boxes, width: int = 1, height: int = 1) -> Boxes:
    """Left, top, right and bottom, in pixels of an image of that size."""
    scaled = boxes * np.array([width, height, width, height], np.float32)
    centre, half = scaled[:, :2], scaled[:, 2:] / np.float32(2)
    return np.concatenate([centre - half, centre + half], axis=1)


def pixel_windows(edges: ArrayLike, width: int, height: int) -> list[tuple[slice, slice]]:
    """For corners in pixels, the rows and columns of an image that each box covers. Outside it they are empty."""
    clipped = np.reshape(edges, (-1, 4)).clip(0, [width, height] * 2).round().astype(int).tolist()
    return [(slice(top, bottom), slice(left, right)) for left, top, right, bottom in clipped]


def intersections(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """The area that each of `first`, down the rows, shares with each of `second`. Both are corners."""
    a, b = first.T[:, :, None], second.T[:, None]
    width, height = (np.maximum(np.minimum(a[i + 2], b[i + 2]) - np.maximum(a[i], b[i]), 0) for i in (0, 1))
    shared: NDArray[Any] = width * height
    return shared


def iou(first: Boxes, second: Boxes) -> NDArray[np.float32]:
    """Intersection over union (IoU) of each of `first`, down the rows, with each of `second`."""
    shared = intersections(corners(first), corners(second))
    union = (first[:, 2] * first[:, 3])[:, None] + second[:, 2] * second[:, 3] - shared
    overlap: NDArray[np.float32] = np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)
    return overlap


def classes_by_box(detections: Detections) -> list[NDArray[np.intp]]:
    """The rows of each box, best class first, with the boxes from left to right."""
    order = np.lexsort((-detections.scores, detections.predictions, corners(detections.boxes)[:, 0]))
    return np.split(order, np.flatnonzero(np.diff(detections.predictions[order])) + 1) if len(detections) else []


def best_classes(detections: Detections) -> Detections:
    """One row for each box."""
    order = np.argsort(-detections.scores, kind="stable")
    return rows(detections, order[np.sort(np.unique(detections.predictions[order], return_index=True)[1])])
