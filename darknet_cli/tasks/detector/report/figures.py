"""The report's plots and images, as data URLs. No name is drawn into them: a browser has the better fonts."""

import base64
import io
from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from darknet_cli.formats.images import encode_image, read_image
from darknet_cli.inference.boxes import corners
from darknet_cli.tasks.detector.report.curves import RECALLS, THRESHOLDS, Floats, ThresholdCounts
from darknet_cli.tasks.detector.report.mistakes import GalleryItem

INK, FAINT = "#1c2430", "#c3cbd6"
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b5ea7", "#8c8c00")
LABELLED, DETECTED = "#19d3ff", "#ff7a1a"  # Told apart with any colour vision.
SIDE = 320  # Of an image, in pixels.


def precision_plot(curves: Sequence[Floats], colours: Sequence[str], mean: Floats) -> str:
    figure, axes = _unit_square("recall", "precision")
    for curve, colour in zip(curves, colours, strict=True):
        axes.plot(RECALLS, curve, color=colour, linewidth=0.6 if colour == FAINT else 1.5)
    axes.plot(RECALLS, mean, color=INK, linewidth=2.5)
    return _svg(figure)


def threshold_plot(counts: ThresholdCounts) -> str:
    figure, axes = _unit_square("score threshold", "")
    axes.plot(THRESHOLDS, counts.precision, color=PALETTE[0])
    axes.plot(THRESHOLDS, counts.recall, color=PALETTE[1])
    axes.plot(THRESHOLDS, counts.f1, color=INK, linewidth=2.5)
    if (best := counts.best) is not None:
        axes.axvline(float(THRESHOLDS[best]), color=INK, linewidth=0.8, linestyle="--")
        axes.plot(THRESHOLDS[best], counts.f1[best], "o", color=INK)
    return _svg(figure)


def _unit_square(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6, 4.2))
    axes = figure.add_axes((0.1, 0.12, 0.87, 0.85), xlim=(0, 1), ylim=(0, 1.01), xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def _svg(figure: Figure) -> str:
    file = io.BytesIO()
    with rc_context({"svg.hashsalt": "report"}):  # Or its ids are random, and no two pages are alike.
        figure.savefig(file, format="svg", metadata={"Date": None})
    return _data_url("image/svg+xml", file.getvalue())


def crop_around(item: GalleryItem) -> str:
    """The boxes with some of their surroundings, drawn after scaling so that the lines are alike in all images."""
    image = read_image(item.path)
    size = np.array(image.shape[1::-1])
    boxes = [(box, ink) for box, ink in ((item.label, LABELLED), (item.detection, DETECTED)) if box is not None]
    edges = corners(np.array([box for box, _ in boxes]), *size).reshape(-1, 2, 2).clip(0, size)
    low, high = edges[:, 0].min(axis=0), edges[:, 1].max(axis=0)
    extent = np.minimum(max(1.6 * (high - low).max(), SIDE / 4), size).astype(int)
    start = ((low + high - extent) / 2).clip(0, size - extent).astype(int)
    scaled = np.maximum(extent * SIDE // extent.max(), 1)
    (left, top), (right, bottom) = start, start + extent
    method = cv2.INTER_AREA if extent.max() > SIDE else cv2.INTER_CUBIC
    canvas = np.asarray(cv2.resize(image[top:bottom, left:right], scaled.tolist(), interpolation=method), np.uint8)
    for (_, ink), box in zip(boxes, ((edges - start) * scaled / extent).clip(1, scaled - 2), strict=True):
        first, last = box.round().astype(int).tolist()
        for colour, thickness in ((0, 0, 0), 4), (tuple(bytes.fromhex(ink[1:])), 2):
            cv2.rectangle(canvas, first, last, colour, thickness)
    return _data_url("image/jpeg", encode_image(canvas))


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
