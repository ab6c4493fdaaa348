"""Scores that say what they rest on, the flags of `map`, JSON, and rankings of several models."""

import json
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from darknet_cli.inference.detections import Detections
from darknet_cli.metrics.coco import CocoAccumulator
from darknet_cli.metrics.eval_image import EvalImage
from darknet_cli.metrics.map import MapAccumulator, MapOptions
from darknet_cli.metrics.significance import mcnemar, paired_bootstrap, resampled_means
from tests.commands import squares
from tests.commands.squares import BLUE, GREEN, RED, labelled, save, scene, write_lines
from tests.commands.test_classifier import plain
from tests.commands.test_detector_report import Page, random_example

MARK = "These are the training images"


def scores(darknet, *arguments, command=("detector", "map")):
    darknet(*command, *arguments, "-out", "new/scores.json")
    return json.loads(Path("new/scores.json").read_text())


def test_a_score_of_the_training_list_says_so(darknet):
    write_lines("list.txt", [labelled("red.png", [(RED, 0, 0)])])
    write_lines("other.txt", [labelled("blue.png", [(BLUE, 0, 0)])])
    for command, files in (("detector", "map"), squares.detector), (("classifier", "valid"), squares.classifier):
        for data, is_marked in ({"valid": ""}, True), ({}, True), ({"train": "other.txt"}, False):
            outcome = darknet(*command, *files(**data), "-report", "out")
            assert (MARK in outcome.out + outcome.err) == (MARK in Page().text) == is_marked
            assert scores(darknet, *files(**data), command=command)[0]["training_share"] == is_marked
        write_lines("both.txt", ["red.png", "./blue.png"])
        outcome = darknet(*command, *files(valid="both.txt", train="other.txt"))
        assert "50% of these images are training images too" in outcome.out + outcome.err


def test_missing_label_files_are_counted_and_scored_both_ways(darknet):
    images = [labelled("a.png", [(RED, 0, 0, 230)]), save("b.png", scene((RED, 1, 1))), labelled("c.png", [])]
    write_lines("list.txt", images)
    out = darknet("detector", "map", *squares.detector(), "-classes", "red").out
    assert "(mAP@0.50) = 0.500000" in out
    assert "1 of 3, such as b.png. Without them, mAP is 100.00 %" in out


def test_json_and_classes(darknet):
    write_lines("list.txt", [labelled("a.png", [(RED, 0, 0), (BLUE, 2, 2)], [(GREEN, 0, 0), (BLUE, 2, 2)])])
    (everything,) = scores(darknet, *squares.detector())
    assert (everything["weights"], everything["mAP"], everything["coco"]["AP"]) == ("net.weights", 1 / 3, 0.5)
    assert everything["best_threshold"] == {"thresh": 0.5, "f1": 0.5, "precision": 0.5, "recall": 0.5}
    (blue,) = scores(darknet, *squares.detector(), "-classes", "blue", "-report", "out")
    assert (blue["mAP"], blue["coco"]["AP"]) == (1, 1)
    assert [(each["class_id"], each["name"], each["objects"]) for each in blue["classes"]] == [(2, "blue", 1)]
    assert Page().text.count("There are none") == 2
    assert scores(darknet, *squares.detector(), "-skip_classes", "0-1") == [blue]
    assert "would replace" in darknet("detector", "map", *squares.detector(), "-out", "net.cfg", status=1).err


def test_letter_box(darknet):
    write_lines("list.txt", [save("a.png", scene((RED, 1, 0), size=(64, 32)))])
    write_lines("a.txt", ["0 0.375 0.25 0.25 0.5"])
    files = (*squares.detector(eval="imagenet"), "-iou_thresh", "0.9", "-classes", "red")
    assert [scores(darknet, *files, *flags)[0]["mAP"] for flags in ([], ["-letter_box"])] == [0, 1]
    darknet("detector", "valid", *files[:3], "-letter_box")
    assert "16.000000 0.000000 32.000000 16.000000" in Path("results/imagenet-detection.txt").read_text()


def test_tile(darknet):
    write_lines("list.txt", [save("a.png", scene((RED, 1, 1), size=(256, 256)))])
    write_lines("a.txt", [f"0 {24 / 256} {24 / 256} {16 / 256} {16 / 256}"])
    files = (*squares.detector(), "-classes", "red")
    assert [scores(darknet, *files, *flags)[0]["mAP"] for flags in ([], ["-tile"])] == [0, 1]


def test_nms(darknet):
    write_lines("list.txt", [labelled("a.png", [(RED, 0, 0), (RED, 1, 0)])])
    files = squares.detector()
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("anchors=16,16", "anchors=32,16"))  # IoU 1/3.
    kept = [scores(darknet, *files, *flags)[0]["classes"][0] for flags in ([], ["-nms", "0.3"])]
    assert [each["true_positives"] + each["false_positives"] for each in kept] == [2, 1]


def test_detectors_are_ranked(darknet):
    images = [labelled(f"{n}.png", [(RED, n % 4, 0), (GREEN, 1, 1), (BLUE, 2, 2)]) for n in range(12)]
    write_lines("list.txt", images)
    squares.detector(class_of_colour=(1, 0, 2))
    shutil.copy("net.weights", "poor.weights")
    data, cfg, weights = squares.detector()
    files = data, cfg, "poor.weights", weights, shutil.copy(cfg, "other.cfg"), shutil.copy(weights, "same.weights")
    lines = darknet("detector", "map", *files, "-report", "out").out.splitlines()
    assert lines[-3:] == [
        "  1. net.weights   100.00 %",
        "  2. same.weights  100.00 %   +0.00  p = 1.000  within chance of the best",
        "  3. poor.weights   33.33 %  -66.67  p = 0.001  worse than the best",
    ]
    assert "net.weights on net.data" in Page().text
    assert [each["p_value"] for each in scores(darknet, *files)] == [None, 1, 3 / 2**11]
    write_lines("list.txt", images[:3])
    assert "worse" not in darknet("detector", "map", *files).out
    outcome = darknet("detector", "map", *files, "gone.weights", status=1)
    assert (outcome.out, "gone.weights: no such file" in outcome.err) == ("", True)


def map_of(images, points=0):
    accumulator = MapAccumulator(MapOptions(points=points))
    for image in images:
        accumulator.add(image)
    return accumulator.finish(dict(enumerate("abcde")))


@pytest.mark.parametrize("points", [0, 11])
def test_weights_stand_for_repeated_images(points):
    random = np.random.default_rng(0)
    images, weights = [random_example(random, False) for _ in range(12)], random.integers(0, 3, 12)
    for image in images:
        image.detections.scores[:] = np.sort(random.random(len(image.detections)))[::-1]
    repeated = [image for image, count in zip(images, weights, strict=True) for _ in range(count)]
    assert map_of(images, points).weighted_mean(weights) == pytest.approx(map_of(repeated, points).mean)


def test_the_bootstrap_tells_luck_from_skill():
    random = np.random.default_rng(0)
    label, nothing = np.array([[0, 0.5, 0.5, 0.2, 0.2]], "f"), np.zeros((0, 5), "f")

    def model(skill):
        boxes = label[:, 1:] + 0.3 * (random.random((60, 1, 1)) > skill)
        zero = np.zeros(1, np.int32)
        found = (Detections(each.astype("f"), zero, random.random(1, "f"), zero) for each in boxes)
        scores = map_of(EvalImage("", (9, 9), each, label, nothing) for each in found)
        return scores.mean, resampled_means(scores)

    def significant(first, second):
        return sum(paired_bootstrap(a[0] - b[0], a[1] - b[1], 60) < 0.05 for a in first for b in second if a is not b)

    equals = [model(0.5) for _ in range(12)]
    assert significant(equals, equals) < 0.15 * 12 * 11
    assert significant([model(0.9)], equals) >= 11


def test_a_detection_costs_a_few_bytes():
    random, count = np.random.default_rng(0), 4000
    classes, label = np.arange(count, dtype=np.int32) // 100, np.array([[0, 0.5, 0.5, 0.2, 0.2]], "f")
    voc, coco = MapAccumulator(MapOptions()), CocoAccumulator()
    tracemalloc.start()
    for _ in range(200):
        detections = Detections(random.random((count, 4), "f"), classes, random.random(count, "f"), classes)
        for accumulator in voc, coco:
            accumulator.add(EvalImage("", (99, 99), detections, label, label[:0]))
    assert voc.finish(dict.fromkeys(range(40), "")).detections == 200 * count
    coco.finish()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * 200 * count


@pytest.mark.parametrize(("first", "second", "p_value"), [(0, 0, 1), (5, 5, 1), (6, 0, 1 / 32), (2, 10, 158 / 4096)])
def test_mcnemar(first, second, p_value):
    right = np.repeat([[1, 0], [0, 1], [1, 1], [0, 0]], [first, second, 7, 3], axis=0).astype(bool)
    assert mcnemar(*right.T) == pytest.approx(p_value)


def test_classifiers_are_ranked_and_reported(darknet):
    images = [save(f"red_{n}.png", plain(255, 0, 0)) for n in range(7)]
    write_lines("list.txt", [*images, save("green_<b>.png", plain(0, 0, 255)), save("blue.png", plain(0, 0, 255))])
    squares.classifier(weights=4 * np.eye(3)[[1, 0, 2]])
    shutil.copy("net.weights", "poor.weights")
    data, cfg, weights = squares.classifier()
    out = darknet("classifier", "valid", data, cfg, "poor.weights", weights, "-report", "out").out
    assert re.search(r"1\. net.weights +88.89 %\n +2\. poor.weights +11.11 % +-77.78 +p = 0.016 +worse", out)
    page = Page()
    classes, matrix = page.tables
    assert classes[2] == ["blue", "100.0%", "", "50.0%", "1"]
    assert matrix == [["", "red", "green", "blue"], ["red", "7", "", ""], ["green", "", "", "1"], ["blue", "", "", "1"]]
    assert "green: taken for blue, at 0.96green_<b>.png" in page.text
    (record,) = scores(darknet, data, cfg, weights, command=("classifier", "valid"))
    assert (record["top1"], record["confusion"][1]) == (8 / 9, {"label": 1, "answer": 2, "images": 1})
