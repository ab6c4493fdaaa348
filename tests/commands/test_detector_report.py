"""What `detector map` gives beyond Darknet's lines: COCO's figures and the HTML report."""

import base64
import re
import subprocess
import sys
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from darknet_cli.inference.detections import Detections
from darknet_cli.metrics import by_class
from darknet_cli.metrics.coco import CocoAccumulator
from darknet_cli.metrics.eval_image import EvalImage
from darknet_cli.tasks.report import tables
from darknet_cli.tasks.report.tables import BACKGROUND
from tests.commands import squares
from tests.commands.squares import BLUE, GREEN, RED, labelled, write_lines


def random_example(random, crowded):
    """Boxes near the labels, some past the edge or in the wrong class. Scores tie, and class 4 has no object."""
    count = random.integers(crowded, 8)
    labels = np.column_stack(
        [random.integers(0, 4, count), random.uniform(0.2, 0.8, (count, 2)), random.uniform(0.01, 0.4, (count, 2))]
    )
    near = labels[random.permutation(count * (300 if crowded else 3)) % max(count, 1)]
    boxes = near[:, 1:] + np.tile(near[:, 3:], 2) * random.normal(0, 0.12, (len(near), 4))
    classes = np.where(random.random(len(near)) < 0.8, near[:, 0], random.integers(0, 5, len(near))).astype(np.int32)
    detections = Detections(boxes.astype("f"), classes, random.random(len(near)).round(2).astype("f"), classes)
    return EvalImage("", tuple(random.integers(100, 700, 2).tolist()), detections, *np.split(labels.astype("f"), [6]))


def in_pixels(box, size):
    low, high = (np.clip(box[:2] + sign * box[2:] / 2, 0, 1) * size for sign in (-1, 1))
    return [*low, *(high - low)]


def by_pycocotools(examples):
    objects, results = [], []
    for number, (_, size, detections, truth, difficult) in enumerate(examples):
        for row, label in enumerate([*truth, *difficult]):
            box = in_pixels(label[1:], size)
            place = {"image_id": number, "category_id": int(label[0]), "bbox": box, "area": box[2] * box[3]}
            objects.append({"id": len(objects) + 1, "iscrowd": row >= len(truth), **place})
        for box, label, score in zip(
            detections.boxes, detections.classes.tolist(), detections.scores.tolist(), strict=True
        ):
            results.append({"image_id": number, "category_id": label, "bbox": in_pixels(box, size), "score": score})
    truth, images = COCO(), [{"id": number} for number in range(len(examples))]
    truth.dataset = {"images": images, "categories": [{"id": number} for number in range(5)], "annotations": objects}
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[:6].tolist()


def grid_example(random, crowded):
    """Boxes on a coarse grid: objects compete, IoUs tie or equal a threshold, and areas lie on the ranges' limits."""

    def boxes(count):
        sizes = random.choice([16, 32, 32, 48, 64, 96, 96, 128], (count, 2))
        return np.column_stack([16 * random.integers(0, 3, (count, 2)) + sizes / 2, sizes]).astype("f") / 256

    labels = np.column_stack([random.integers(0, 2, 12), boxes(12)]).astype("f")
    classes = random.integers(0, 2, 260 if crowded else 25).astype(np.int32)
    detections = Detections(boxes(len(classes)), classes, random.random(len(classes)).round(1).astype("f"), classes)
    return EvalImage("", (256, 256), detections, *np.split(labels, [random.integers(10, 13)]))


@pytest.mark.parametrize("example", [random_example, grid_example])
@pytest.mark.parametrize("seed", range(3))
def test_coco_figures_equal_pycocotools(seed, example, monkeypatch):
    monkeypatch.setattr(by_class, "_ROWS_PER_SORT", 100)
    random, accumulator = np.random.default_rng(seed), CocoAccumulator()
    examples = [example(random, crowded=number == 5) for number in range(30)]
    expected = by_pycocotools(examples)
    assert all(0 < figure < 1 for figure in expected)
    for image in examples:
        accumulator.add(image)
    assert list(accumulator.finish().figures.values()) == pytest.approx(expected, abs=1e-9)


class Page(HTMLParser):
    def __init__(self, path="out/report.html"):
        super().__init__()
        self.tags, self.addresses, self.texts, self.tables, self._in_cell = set(), [], [], [], False
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.text = "".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.texts.append(data)
        if self._in_cell:
            self.tables[-1][-1][-1] += data


@pytest.fixture
def mistaken(darknet):
    """A hit, a hit too dim for the threshold, green taken for blue, a plain miss, and a dim false alarm."""
    images = [
        labelled("a.png", [(RED, 0, 0), (BLUE, 2, 2)], [(RED, 0, 0), (GREEN, 2, 2)]),
        labelled("b.png", [(RED, 1, 1, 195)]),
        labelled("c & 'd'.png", [], [(BLUE, 3, 0)]),
        labelled("e.png", [(GREEN, 1, 2, 220)], []),
    ]
    write_lines("list.txt", images)


def test_report(darknet, mistaken):
    plain = darknet("detector", "map", *squares.detector()).out
    assert "TP = 1, FP = 2, FN = 3" in plain
    assert darknet("detector", "map", *squares.detector(), "-report", "out").out == plain
    page = Page()
    classes, matrix = page.tables
    assert classes[1][:7] == ["red", "100.0%", "", "", "2", "1", "0"]
    assert matrix == [
        ["", "red", "green", "blue", "(nothing)"],
        ["red", "1", "", "", "1"],
        ["green", "", "", "1", ""],
        ["blue", "", "", "", "1"],
        ["(nothing)", "", "1", "", ""],
    ]
    for caption in (
        *("green: taken for blue, at 0.98a.png", "red: scored only 0.16b.png", "blue: not seenc & 'd'.png"),
        *("blue 0.98: labelled as greena.png", "green 0.67: no such label heree.png"),
    ):
        assert caption in page.text
    assert [url.split(";")[0] for url in page.addresses] == ["data:image/jpeg"] * 5
    assert "polyline" in page.tags
    bgr = cv2.imdecode(np.frombuffer(base64.b64decode(page.addresses[-1].split(",")[1]), np.uint8), cv2.IMREAD_COLOR)
    assert np.median(bgr[..., 1] > 200) == 0 < np.mean(bgr[..., 1] > 200)  # The green square, with its surroundings.


def test_the_best_threshold_gives_its_f1(darknet, mistaken):
    darknet("detector", "map", *squares.detector(), "-report", "out")
    f1, thresh = re.search(r"F1 is best, (\S+), with -thresh (\S+):", Page().text).groups()
    assert f1 == "0.50"
    assert "F1-score = 0.50" in darknet("detector", "map", *squares.detector(), "-thresh", thresh).out


def test_names_stay_text(darknet, mistaken):
    names = ["<script>x()</script>", '"><u a="', r"猫 $\x{0}$ &amp;"]
    darknet("detector", "map", *squares.detector(names), "-report", "out")
    page = Page()
    assert page.tags.isdisjoint({"script", "u"})
    assert page.tables[1][0][1:4] == names


@pytest.mark.parametrize(
    ("shown", "labels", "coco", "text"),
    [
        ([], [(RED, 0, 0)], "0.00 %", "No object is found at any threshold"),
        ([(RED, 0, 0)], [], "n/a", "no such label here"),
        ([], [], "n/a", "There are none"),
        ([(RED, 0, 0)], [(RED, 0, 0)], "100.00 %", "There are none"),
    ],
)
def test_without_detections_objects_or_mistakes(darknet, shown, labels, coco, text):
    write_lines("list.txt", [labelled("a.png", shown, labels)])
    assert f"COCO AP = {coco}," in darknet("detector", "map", *squares.detector(), "-report", "out").out
    assert text in Page().text


def test_difficult_objects_are_no_mistakes(darknet):
    write_lines("list.txt", [labelled("a.png", [(RED, 0, 0, 230), (RED, 2, 2)], [(RED, 0, 0)])])
    write_lines("hard.txt", [labelled("hard/a.png", [(RED, 2, 2)])])
    outcome = darknet("detector", "map", *squares.detector(difficult="hard.txt"), "-report", "out")
    assert "COCO AP = 100.00 %" in outcome.out
    assert Page().text.count("There are none") == 2


def test_unusable_images_are_counted(darknet, mistaken):
    Path("e.png").write_text("")
    darknet("detector", "map", *squares.detector(), "-report", "out", status=1)
    assert "Images: 3, and 1 that could not be used" in Page().text


def test_a_folder_that_cannot_be_written_fails_before_the_work(darknet, mistaken):
    outcome = darknet("detector", "map", *squares.detector(), "-report", "a.png", status=1)
    assert (outcome.out, "cannot write in this folder" in outcome.err) == ("", True)


def test_rare_classes_share_a_row_of_a_large_matrix(monkeypatch):
    monkeypatch.setattr(tables, "MAX_IN_MATRIX", 1)
    (table,) = tables.confusion_table(
        Counter({(1, 1): 9, (0, 1): 2, (2, BACKGROUND): 1, (0, BACKGROUND): 3}), "abc", True
    )
    rows = [["".join(cell.itertext()) for cell in row] for row in table]
    assert rows[1:3] == [["b", "9", "", ""], ["(other classes)", "2", "", "4"]]


def test_the_report_does_not_wait_for_matplotlib():
    code = "import sys, darknet_cli.tasks.detector.report.page; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
