"""Small data sets and networks, made on the spot."""

import zlib
from pathlib import Path

import numpy as np

from darknet_cli.formats.images import write_image
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.weights import HostWeights

BOXES = "0 0.5 0.5 0.25 0.5\n1 0.875 0.25 0.25 0.25\n"
DATA = "classes = 2\ntrain = train.txt\nvalid = valid.txt\nnames = pets.names\nbackup = backup\n"
DETECTOR = """[net]
width=16
height=16
channels=3
batch=4
max_batches=2

[convolutional]
filters=7
size=3
stride=2
pad=1
activation=linear

[yolo]
classes=2
anchors=4,8
"""
CLASSIFIER = DETECTOR.replace("filters=7", "filters=2").partition("[yolo]")[0] + "[avgpool]\n[softmax]\n"


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def save_image(path, like=None, size=(24, 32)):
    """Noise that depends on the path, or on the path that it is to be `like`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(zlib.crc32(str(like or path).encode()))
    write_image(path, random.integers(0, 256, (*size, 3), np.uint8))


def labelled(path, boxes=BOXES, label_file=None, like=None):
    save_image(path, like)
    write(label_file or Path(path).with_suffix(".txt"), boxes)


def detector_set():
    """In the working folder: img/0.png to img/3.png for training, and img/4.png for validation."""
    for index in range(5):
        labelled(f"img/{index}.png")
    write("train.txt", "".join(f"img/{index}.png\n" for index in range(4)))
    write("valid.txt", "img/4.png\n")
    write("pets.names", "cat\ndog\n")
    write("pets.data", DATA)
    write("net.cfg", DETECTOR)


def seeded(cfg="net.cfg"):
    """A weights file, for where its values do not matter."""
    HostWeights.load(Architecture.read(cfg), seed=0, quiet=True).save("seeded.weights")
    return "seeded.weights"


def trained(darknet, data="pets.data", *flags, family="detector"):
    """The weights after a seeded run: they differ if any image or label was read differently."""
    darknet(family, "train", data, "net.cfg", "-srand", 1, *flags)
    (final,) = Path().rglob("net_final.weights")
    weights = final.read_bytes()
    for file in final.parent.glob("net_*"):
        file.unlink() if file.is_file() else None
    return weights
