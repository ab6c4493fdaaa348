"""The report's plots and images."""

from collections.abc import Sequence
from functools import partial
from xml.etree.ElementTree import Element

import cv2
import numpy as np

from darknet_cli.formats.images import ImageArray, read_image
from darknet_cli.inference.boxes import corners
from darknet_cli.metrics.curves import RECALLS, THRESHOLDS, Floats, ThresholdCounts
from darknet_cli.tasks.detector.report.mistakes import GalleryItem
from darknet_cli.tasks.report.gallery import SIDE, Figure, thumbnail
from darknet_cli.tasks.report.plots import FAINT, INK, PALETTE, line, plot

LABELLED, DETECTED = "#19d3ff", "#ff7a1a"  # Told apart with any colour vision.


def precision_plot(curves: Sequence[Floats], colours: Sequence[str], mean: Floats) -> Element:
    lines = (line(RECALLS, ys, ink, 0.8 if ink == FAINT else 2) for ys, ink in zip(curves, colours, strict=True))
    return plot("recall", "precision", *lines, line(RECALLS, mean, INK, 3.5))


def threshold_plot(counts: ThresholdCounts) -> Element:
    lines = [line(THRESHOLDS, counts.precision, PALETTE[0]), line(THRESHOLDS, counts.recall, PALETTE[1])]
    if (best := counts.best) is not None:
        lines.append(line([THRESHOLDS[best]] * 2, [0, 1], INK, 1))
    return plot("score threshold", "", *lines, line(THRESHOLDS, counts.f1, INK, 3.5))


def figure_of(item: GalleryItem) -> Figure:
    return Figure(item.path, item.title, item.reason, partial(_crop_around, item))


def _crop_around(item: GalleryItem) -> ImageArray:
    """The boxes with some of their surroundings, drawn after scaling so that the lines are alike in all images."""
    image = read_image(item.path)
    size = np.array(image.shape[1::-1])
    boxes = [(box, ink) for box, ink in ((item.label, LABELLED), (item.detection, DETECTED)) if box is not None]
    edges = corners(np.array([box for box, _ in boxes]), *size).reshape(-1, 2, 2).clip(0, size)
    low, high = edges[:, 0].min(axis=0), edges[:, 1].max(axis=0)
    extent = np.minimum(max(1.6 * (high - low).max(), SIDE / 4), size).astype(int)
    start = ((low + high - extent) / 2).clip(0, size - extent).astype(int)
    (left, top), (right, bottom) = start, start + extent
    canvas = thumbnail(image[top:bottom, left:right])
    scaled = np.array(canvas.shape[1::-1])
    for (_, ink), box in zip(boxes, ((edges - start) * scaled / extent).clip(1, scaled - 2), strict=True):
        first, last = box.round().astype(int).tolist()
        for colour, thickness in ((0, 0, 0), 4), (tuple(bytes.fromhex(ink[1:])), 2):
            cv2.rectangle(canvas, first, last, colour, thickness)
    return canvas
