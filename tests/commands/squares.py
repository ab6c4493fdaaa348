"""Networks with hand-set weights, whose right answers are known: they see red, green and blue squares."""

from pathlib import Path

import cv2
import numpy as np

CELL = 16
NAMES = ["red", "green", "blue"]
RED, GREEN, BLUE = range(3)

DETECTOR = """[net]
width=64
height=64
channels=3
[convolutional]
filters={filters}
size=16
stride=16
activation=linear
[yolo]
mask=0
anchors=16,16
num=1
classes={classes}
"""
CLASSIFIER = """[net]
width=32
height=32
channels=3
[convolutional]
filters={filters}
size=1
activation=linear
[avgpool]
[softmax]
{softmax}
"""


def write_weights(path, *arrays):
    header = np.array([0, 2, 5, 0, 0], "<i4").tobytes()
    Path(path).write_bytes(header + b"".join(np.asarray(array, "<f4").tobytes() for array in arrays))


def write_lines(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_data(names, **values):
    write_lines("net.names", names)
    values = {"classes": len(names), "names": "net.names", "valid": "list.txt", "train": "list.txt", **values}
    write_lines("net.data", [f"{key}={value}" for key, value in values.items()])
    return "net.data", "net.cfg", "net.weights"


def detector(names=NAMES, class_of_colour=(0, 1, 2), **data):
    """Each of 4 × 4 cells reports itself as a box if it is bright, in the class of its colour."""
    filters = 5 + len(names)
    Path("net.cfg").write_text(DETECTOR.format(filters=filters, classes=len(names)))
    biases, weights = np.full(filters, -20.0), np.zeros((filters, 3, CELL * CELL))
    biases[:4], weights[4] = 0, 24 / CELL**2
    for colour, class_id in enumerate(class_of_colour):
        weights[5 + class_id, colour] = 40 / CELL**2
    write_weights("net.weights", biases, weights)
    return write_data(names, **data)


def classifier(names=NAMES, softmax="", weights=None, **data):
    """The softmax of 4 times the image's mean red, green and blue."""
    weights = 4 * np.eye(3) if weights is None else weights
    Path("net.cfg").write_text(CLASSIFIER.format(filters=len(weights), softmax=softmax))
    write_weights("net.weights", np.zeros(len(weights)), weights)
    return write_data(names, **{"labels": "net.names", "test": "list.txt", **data})


def scene(*squares, size=(64, 64)):
    """A BGR image from (colour, column, row) or (colour, column, row, brightness)."""
    bgr = np.zeros((size[1], size[0], 3), np.uint8)
    for colour, column, row, *brightness in squares:
        bgr[row * CELL : (row + 1) * CELL, column * CELL : (column + 1) * CELL, 2 - colour] = brightness or 255
    return bgr


def save(path, bgr):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(cv2.imencode(".png", bgr)[1].tobytes())
    return path


def label(colour, column, row):
    return f"{colour} {(column + 0.5) / 4} {(row + 0.5) / 4} 0.25 0.25"


def labelled(path, squares, labels=None):
    write_lines(Path(path).with_suffix(".txt"), [label(*each[:3]) for each in (squares if labels is None else labels)])
    return save(path, scene(*squares))
