import json
import re
import weakref
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_cli.backends.base import DeviceMemoryError
from darknet_cli.layers.architecture import Architecture
from darknet_cli.training import forward_backward as passes
from tests.training.projects import (
    BACKBONE,
    BEST,
    FINAL,
    TRAIN,
    convolution,
    linear,
    logged,
    numbers,
    section,
    seen,
    values,
    write_cfg,
    write_data,
    write_squares,
    yolo,
)

MAP = r"mean_average_precision \(mAP@0.50\) = ([\d.]+) \n"
SCHEDULE = {"max_batches": 400, "burn_in": 20, "policy": "poly", "power": 1}
HEADS = {
    "yolo": yolo(),
    "region": linear(7) + section("region", classes=2, anchors="1.5,1.5", softmax=1, object_scale=5, jitter=0.1),
    "recurrent": section("crnn", output=16, hidden=16, pad=1, batch_normalize=1, activation="leaky") + yolo(),
}


@pytest.mark.parametrize("head", HEADS)
def test_learns_to_find_squares(darknet, head):
    write_squares()
    sequences = {"track": 1, "time_steps": 2, "subdivisions": 2, "sequential_subdivisions": 1}
    write_cfg(BACKBONE + HEADS[head], **SCHEDULE, **sequences if head == "recurrent" else {})
    scores = numbers(MAP, darknet(*TRAIN, "-map", "-srand", 1).out)
    assert len(scores) == 4
    assert scores[-1] > 0.8
    assert f"(mAP@0.50) = {max(scores):f}" in darknet("detector", "map", "net.data", "net.cfg", BEST).out


def test_yolo9000_learns_a_class_that_has_no_boxes(darknet):
    write_squares()
    for path, *_ in write_squares(6, "images/blue"):
        cv2.imwrite(str(path), cv2.imread(str(path)).max(axis=2, keepdims=True) * np.uint8([1, 0, 0]))
        path.with_suffix(".txt").write_text("4 0 0 0 0\n")
    tree = {"warm": -1, "cool": -1, "red": 0, "green": 1, "blue": 1}
    Path("net.tree").write_text("".join(f"{name} {parent}\n" for name, parent in tree.items()))
    Path("net.names").write_text("\n".join(tree))
    Path("net.map").write_text("2\n3\n")
    write_data()
    head = section("region", classes=5, anchors="1.5,1.5", object_scale=5, jitter=0.1, tree="net.tree", map="net.map")
    write_cfg(BACKBONE + linear(10) + head, **SCHEDULE)
    assert numbers(MAP, darknet(*TRAIN, "-map", "-srand", 1).out)[-1] > 0.7
    darknet("detector", "test", "net.data", "net.cfg", FINAL, "images/blue", "-thresh", 0, "-out", "blue.json")
    named = [each["name"] for image in json.loads(Path("blue.json").read_text()) for each in image["objects"]]
    assert named.count("blue") > 0.8 * len(named)


@pytest.mark.parametrize(
    ("verb", "listing", "classes"), [("yolo", "data/voc/train.txt", 20), ("coco", "data/coco.trainval.txt", 80)]
)
def test_the_first_detector_learns(darknet, verb, listing, classes):
    squares = write_squares()
    Path(listing).parent.mkdir(parents=True)
    Path(listing).write_text("".join(f"{path}\n" for path, *_ in squares))
    head = section("detection", classes=classes, coords=4, num=1, side=2, sqrt=1, coord_scale=5, jitter=0.05)
    connected = section("connected", output=4 * (classes + 5), activation="linear")
    write_cfg(BACKBONE + connected + head, **SCHEDULE | {"max_batches": 300, "learning_rate": 0.002})
    out = darknet(verb, "train", "net.cfg", "-srand", 1).out
    assert re.search(r"^300: [\d.]+, [\d.]+ avg, [\d.]+ rate, [\d.]+ seconds, 2400 images$", out, re.M)
    assert np.mean(numbers(r"Detection Avg IOU: ([\d.]+)", out)[-20:]) > 0.6
    assert Path("backup/net_200.weights").exists()


def test_lines_and_files(darknet):
    write_squares(saveweights=2)
    write_cfg(max_batches=4, subdivisions=2, ema_alpha=0.9, burn_in=2)
    result = darknet("detector", "-dont_show", "train", "net.data", "net.cfg")
    line = r"\n (\d): ([\d.]+), ([\d.]+) avg loss, ([\d.]+) rate, [\d.]+ seconds, (\d+) images, (-?[\d.]+) hours left\n"
    iteration, loss, average, rate, images, hours = np.array(re.findall(line, result.out), float).T
    assert (iteration.tolist(), images.tolist(), hours[0]) == ([1, 2, 3, 4], [8, 16, 24, 32], -1)
    assert average == pytest.approx([loss[0], *0.9 * average[:-1] + 0.1 * loss[1:]], abs=1e-5)
    assert rate == pytest.approx([0.005 / 16, 0.005, 0.005, 0.005], abs=1e-6)
    assert (result.out.count("Loaded: "), result.err.count("v3 (mse loss")) == (4, 8)
    assert logged()["loss"] == pytest.approx(loss, abs=1e-5)
    saved = {path.stem: seen(path) for path in Path("backup").glob("*.weights")}
    assert saved == {"net_2": 16, "net_4": 32, "net_last": 32, "net_ema": 32, "net_final": 32}


def test_the_seed_decides_the_weights(darknet):
    write_squares()
    write_cfg(BACKBONE + section("dropout") + yolo(), mosaic=1, hue=0.1)
    results = []
    for seed in 1, 1, 2:
        darknet(*TRAIN, "-srand", seed)
        results.append(FINAL.read_bytes())
    assert results[0] == results[1] != results[2]


def test_subdivisions_only_split_the_work(darknet):
    write_squares()
    results = []
    for subdivisions in 1, 4:
        write_cfg(BACKBONE.replace("batch_normalize=1", "") + yolo(), subdivisions=subdivisions, learning_rate=0.001)
        darknet(*TRAIN, "-srand", 1)
        results.append(values(FINAL))
    np.testing.assert_allclose(*results, atol=1e-5)


def test_random_sizes_keep_one_plan_in_memory(darknet, monkeypatch):
    write_squares()
    write_cfg(BACKBONE + yolo(random=1), max_batches=180, batch=2, resize_step=8, learning_rate=0.001)
    programs = []

    class WatchedProgram(passes.Program):
        def __init__(self, *arguments):
            assert not any(program() for program in programs)
            super().__init__(*arguments)
            programs.append(weakref.ref(self))

    monkeypatch.setattr(passes, "Program", WatchedProgram)
    sizes = numbers(r"Resizing to (\d+)", darknet(*TRAIN, "-srand", 1).err)
    assert len(set(sizes)) > 2
    assert sizes[-1] == 56


def test_random_sizes_that_break_a_route_are_found_first(darknet):
    write_squares()
    write_cfg(BACKBONE + section("upsample") + section("route", layers="-1,1") + yolo(random=1), resize_step=4)
    assert "set resize_step=" in darknet(*TRAIN, status=1).err


def changed_layers(before, after):
    moved = values(after)[: len(values(before))] != values(before)
    return {parameter.layer for parameter in Architecture.read("net.cfg").parameters if moved[parameter.span].any()}


def test_a_frozen_backbone_stays_as_loaded(darknet):
    write_squares()
    write_cfg()
    darknet(*TRAIN)
    darknet("partial", "net.cfg", FINAL, "net.conv.3", 3)
    write_cfg(convolution(8) + convolution(16) + convolution(16, stopbackward=1) + yolo(), learning_rate=1e-5)
    darknet(*TRAIN, "net.conv.3")
    assert changed_layers("net.conv.3", FINAL) == {2}  # Its rolling statistics still move.


def test_stopbackward_may_last_for_some_iterations(darknet):
    write_squares(saveweights=1)
    write_cfg(linear(8) + linear(8, stopbackward=4) + yolo(), decay=0, learning_rate=1e-5, max_batches=4)
    darknet(*TRAIN)
    assert changed_layers("backup/net_1.weights", "backup/net_3.weights") == {2}
    assert changed_layers("backup/net_3.weights", "backup/net_4.weights") == {0, 1, 2}


@pytest.mark.parametrize(("free", "advice"), [(40, "subdivisions=8 should fit"), (1, "Lower width=")])
def test_a_lack_of_memory_names_the_subdivisions_that_fit(darknet, monkeypatch, free, advice):
    def refuse(*_):
        raise DeviceMemoryError("The GPU is out of memory", 100, free)

    write_squares()
    write_cfg(batch=16, subdivisions=2)
    monkeypatch.setattr(passes, "Program", refuse)
    assert advice in darknet(*TRAIN, status=1).err


def test_show_imgs(darknet):
    write_squares()
    write_cfg(max_batches=2)
    darknet(*TRAIN, "-show_imgs")
    assert [cv2.imread(str(path)).shape for path in Path().glob("aug_*.jpg")] == [(32, 32, 3)] * 16


def test_chart_and_log_survive_a_resume(darknet):
    write_squares()
    write_cfg(max_batches=30)
    darknet(*TRAIN, "-map")
    write_cfg(max_batches=60)
    darknet(*TRAIN, FINAL, "-map")
    assert logged()["iteration"].tolist() == list(range(1, 61))
    assert np.flatnonzero(~np.isnan(logged()["score"])).tolist() == [29, 59]
    blue, _, red = cv2.imread("chart.png")[60:640, 90:480].astype(int).transpose(2, 0, 1)
    assert (blue - red > 100).any(axis=0).mean() > 0.5  # The first run's curve, in the left half.
    assert Path("chart_net.png").read_bytes() == Path("chart.png").read_bytes()


@pytest.mark.parametrize(
    ("layers", "keys", "message"),
    [
        (BACKBONE + yolo(), {"max_batches": 0}, "needs max_batches="),
        (BACKBONE + yolo(), {"adam": 1, "B1": 1}, "B1 and B2 below 1"),
        (BACKBONE, {}, "no [yolo]"),
        (BACKBONE + yolo() + section("cost"), {}, "data does not give"),
    ],
)
def test_a_cfg_that_cannot_train(darknet, layers, keys, message):
    write_squares()
    write_cfg(layers, **keys)
    assert message in darknet(*TRAIN, status=1).err
