"""`regressor demo` and `segmenter demo`, with networks whose outputs are the image's own colours."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_cli.media.drawing import class_colour
from tests.commands import videos
from tests.training.projects import linear, section, write_cfg, write_data

DEMO = "demo", "net.data", "net.cfg", "net.weights", "in.avi", "-json_file_output", "out.json", "-prefix", "f"


def prepare(layers):
    """The left quarter of the first frame is red, and the left half of the second."""
    write_cfg(linear(2) + layers)
    write_data()
    Path("net.names").write_text('red\n"grün"\n', encoding="utf-8")
    weights = np.float32([0, 0, 1, 0, 0, 0, 1, 0])
    Path("net.weights").write_bytes(np.int32([0, 2, 5, 0, 0]).tobytes() + weights.tobytes())
    frames = np.zeros((2, 64, 128, 3), np.uint8)
    frames[0, :, :32, 2] = frames[1, :, :64, 2] = 255
    videos.write("in.avi", list(frames), codec="mjpeg")


def values(key):
    frames = json.loads(Path("out.json").read_text())
    assert [entry["name"] for entry in frames[0][key]] == ["red", '"grün"']
    return np.array([[entry["value"] for entry in frame[key]] for frame in frames])


def test_regressor(darknet):
    prepare(section("avgpool"))
    assert darknet("regressor", *DEMO).out.startswith("red: 0.3")
    # Half of the letterbox is grey.
    assert values("outputs") == pytest.approx(np.array([[0.375, 0.25], [0.5, 0.25]]), abs=0.02)
    assert cv2.imread("f_00000001.jpg")[:28, 40:].max() > 150


def test_segmenter(darknet):
    prepare("")
    darknet("segmenter", *DEMO)
    assert values("coverage") == pytest.approx(np.array([[0.25, 0], [0.5, 0]]), abs=0.04)
    painted = cv2.imread("f_00000002.jpg")[32, :, ::-1]
    assert painted[20] == pytest.approx(np.add(class_colour(0), (255, 0, 0)) / 2, abs=8)
    assert painted[100].max() < 8
