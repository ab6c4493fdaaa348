"""Each task learns a small problem through the command line."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.training.projects import (
    BACKBONE,
    BEST,
    FINAL,
    LAST,
    SIDE,
    convolution,
    linear,
    numbers,
    section,
    seen,
    write_cfg,
    write_squares,
)

FILES = "net.data", "net.cfg"
UNCROPPED = {"min_crop": SIDE, "max_crop": SIDE, "flip": 0, "policy": "poly", "power": 1, "max_batches": 300}
CLASSIFIER = BACKBONE + linear(2) + section("avgpool") + section("softmax")


def test_classifier(darknet):
    write_squares(valid="images")
    write_cfg(CLASSIFIER, max_batches=200, learning_rate=0.02, max_crop=40)
    out = darknet("classifier", "train", *FILES, "-topk", "-srand", 1).out
    assert "\n200, 66.667: " in out
    assert numbers(r"top 1: ([\d.]+), top 2", out)[1:] == [1]
    assert darknet("classifier", "predict", *FILES, BEST, "images/1_green.png").out.count("\ngreen: 0.9") == 1


def test_a_classifier_without_max_batches_runs_until_stopped(darknet, ctrl_c):
    write_squares()
    write_cfg(CLASSIFIER, max_batches=0)
    ctrl_c(5)
    darknet("classifier", "train", *FILES, status=130)
    assert seen(LAST) == 5 * 8


def test_regressor(darknet):
    squares = write_squares()
    targets = np.array([(x / SIDE, y / SIDE) for _, _, x, y, _ in squares])
    for (path, *_), (x, y) in zip(squares, targets, strict=True):
        path.with_suffix(".txt").write_text(f"{x} {y}\n")
    write_cfg(BACKBONE + section("connected", output=2, activation="linear") + section("cost"), **UNCROPPED)
    darknet("regressor", "train", *FILES, "-srand", 1)
    out = darknet("regressor", "test", *FILES, FINAL, stdin="".join(f"{path}\n" for path, *_ in squares)).out
    found = np.transpose([numbers(r"Predicted: (\S+)", out), numbers(r"Predicted: \S+ (\S+)", out)])
    assert np.abs(found - targets).mean() < 0.3 * np.abs(targets - targets.mean(axis=0)).mean()


def write_masks(path, objects):
    lines = []
    for kind, mask in objects:
        runs = np.diff(np.flatnonzero(np.diff(mask.ravel(), prepend=False)), prepend=0)
        lines.append(f"{kind} {','.join(map(str, runs))}\n")
    Path("mask").mkdir(exist_ok=True)
    Path("mask", f"{path.stem}.txt").write_text("".join(lines))


def mask_of(x, y, side):
    mask = np.zeros((SIDE, SIDE), bool)
    mask[y : y + side, x : x + side] = True
    return mask


def overlap(image, mask):
    found = image.max(axis=2) > 127
    return (found & mask).sum() / (found | mask).sum()


def test_segmenter(darknet):
    squares = write_squares(folder="images")
    for path, kind, *square in squares:
        write_masks(path, [(kind, mask_of(*square))])
    write_cfg(convolution(8, 1) + linear(2) + section("logistic"), **UNCROPPED | {"learning_rate": 0.0002})
    darknet("segmenter", "train", *FILES, "-srand", 1)
    darknet("segmenter", "test", *FILES, FINAL, "images", "-out_dir", "found")
    found = [cv2.imread(f"found/{path.name}") for path, *_ in squares]
    assert min(overlap(image, mask_of(*square[2:])) for image, square in zip(found, squares, strict=True)) > 0.85
    brightest = [image.sum(axis=(0, 1)).argmax() for image in found]
    assert brightest == brightest[:2] * 12
    assert brightest[0] != brightest[1]


def test_instance_segmenter(darknet):
    """Two squares of one class must get different embeddings."""
    first, second = mask_of(2, 4, 10), mask_of(18, 16, 12)
    for path, *_ in write_squares(4, folder="images"):
        cv2.imwrite(str(path), np.dstack([first * 250, second * 250, first * 0]).astype(np.uint8))
        write_masks(path, [(0, first), (0, second)])
    layers = convolution(8, 1) + linear(4) + section("iseg", classes=1, ids=3)
    write_cfg(layers, **UNCROPPED | {"learning_rate": 0.0005, "batch": 2})
    darknet("isegmenter", "train", *FILES, "-srand", 1)
    darknet("isegmenter", "test", *FILES, FINAL, path)
    assert overlap(cv2.imread("predictions.png"), first | second) > 0.85
    one, other = (cv2.imread("predictions_instances.png")[mask].astype(float) for mask in (first, second))
    spread = max(np.linalg.norm(each.std(axis=0)) for each in (one, other))
    assert np.linalg.norm(one.mean(axis=0) - other.mean(axis=0)) > 3 * spread


@pytest.fixture
def red_detector(darknet):
    """One filter, whose output is a pixel's red value, and an image that is redder on the left."""
    write_cfg(linear(1) + section("avgpool"))
    Path("net.weights").write_bytes(np.int32([0, 2, 5, 0, 0]).tobytes() + np.float32([0, 1, 0, 0]).tobytes())
    image = np.full((48, 96, 3), 60, np.uint8)
    image[:, 16:36, 2] = 160
    cv2.imwrite("scene.png", image)


@pytest.mark.usefixtures("red_detector")
def test_nightmare_strengthens_what_a_layer_sees(darknet):
    out = darknet("nightmare", "net.cfg", "net.weights", "scene.png", 0, "-rounds", 2, "-rate", 0.001, "-srand", 1).out
    assert out == "0 scene_net_0_000000\n1 scene_net_0_000001\n"
    reds = [cv2.imread(f"scene_net_0_00000{number}.jpg")[..., 2] for number in (0, 1)]
    assert 165 < reds[0][:, 22:30].mean() < reds[1][:, 22:30].mean() - 5
    assert reds[1][:, 60:].mean() < 62
    assert "within 0 to 1" in darknet("nightmare", "net.cfg", "net.weights", "scene.png", 2, status=1).err


@pytest.mark.usefixtures("red_detector")
def test_nightmare_reconstructs_features(darknet):
    darknet("nightmare", "net.cfg", "net.weights", "scene.png", 0, "-reconstruct", "-iters", 80, "-prefix", "out")
    red = cv2.imread("out/scene_net_0_000000.jpg")[..., 2]
    assert (red[:, 20:32].mean(), red[:, 60:].mean()) == pytest.approx((160, 60), abs=8)
