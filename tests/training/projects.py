"""Tiny data sets and networks, written into the working folder."""

import re
import sys
from pathlib import Path

import cv2
import numpy as np

from darknet_cli.formats.weights import open_weights

PROGRAM = sys.executable, "-c", "from darknet_cli.cli.main import main; main()"
TRAIN = ("detector", "train", "net.data", "net.cfg")
LAST, FINAL, BEST = (Path(f"backup/net_{tag}.weights") for tag in ("last", "final", "best"))
SIDE = 32
COLOURS = {"red": (40, 40, 230), "green": (40, 230, 40)}


def section(name, **keys):
    return f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items()) + "\n"


def convolution(filters, stride=2, **keys):
    return section(
        "convolutional", filters=filters, size=3, stride=stride, pad=1, batch_normalize=1, activation="leaky", **keys
    )


def linear(filters, **keys):
    return section("convolutional", filters=filters, size=1, activation="linear", **keys)


def yolo(**keys):
    return linear(7) + section("yolo", classes=2, anchors="12,12", **{"jitter": 0.1} | keys)


BACKBONE = convolution(8) + convolution(16) + convolution(16)
DETECTOR = BACKBONE + yolo()


def write_cfg(layers=DETECTOR, **net):
    usual = {"batch": 8, "width": SIDE, "height": SIDE, "channels": 3, "learning_rate": 0.005, "max_batches": 6}
    Path("net.cfg").write_text(section("net", **usual | net) + layers)


def write_squares(count=24, folder="images", **data):
    """Images of one coloured square, named after its colour, with box labels. Returns (path, class, x, y, side)."""
    random, squares = np.random.default_rng(0), []
    Path(folder).mkdir(parents=True)
    for number in range(count):
        kind, side = number % 2, int(random.integers(10, 16))
        x, y = random.integers(1, SIDE - side, 2).tolist()
        image = random.integers(0, 60, (SIDE, SIDE, 3), np.uint8)
        name = list(COLOURS)[kind]
        image[y : y + side, x : x + side] = COLOURS[name]
        path = Path(folder, f"{number}_{name}.png")
        cv2.imwrite(str(path), image)
        box = np.array([x + side / 2, y + side / 2, side, side]) / SIDE
        path.with_suffix(".txt").write_text(f"{kind} {' '.join(map(str, box))}\n")
        squares.append((path, kind, x, y, side))
    Path("net.names").write_text("\n".join(COLOURS))
    write_data(**{"train": folder} | data)
    return squares


def write_data(**keys):
    keys = {"train": "images", "names": "net.names", "backup": "backup"} | keys
    Path("net.data").write_text("".join(f"{key} = {value}\n" for key, value in keys.items()))


def values(path):
    return np.array(open_weights(path).values)


def seen(path):
    return open_weights(path).header.seen


def numbers(pattern, text):
    return [float(found) for found in re.findall(pattern, text)]


def logged(path="backup/net_log.csv"):
    return np.genfromtxt(path, delimiter=",", names=True, ndmin=1)
