"""What goes into a detector, and what comes out for other tools."""

import csv
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

from darknet_cli import DarknetError, Detection, Detector
from darknet_cli.media.drawing import LabelledBox, draw_labelled_boxes
from tests.commands import squares
from tests.commands.squares import BLUE, GREEN, RED, scene

IMAGE = scene((RED, 0, 0), (BLUE, 3, 1, 240))


@pytest.fixture
def detector(darknet):
    squares.detector()
    return Detector("net.cfg", "net.weights")


def test_every_kind_of_image_gives_the_same(detector):
    rgb, turned = PIL.Image.fromarray(IMAGE[..., ::-1]), PIL.Image.fromarray(np.rot90(IMAGE[..., ::-1]))
    turned.getexif()[0x112] = 6
    encoded = cv2.imencode(".png", IMAGE)[1].tobytes()
    kinds = [rgb, rgb.quantize(), turned, encoded, bytearray(encoded), IMAGE.astype(np.uint16) * 257]
    expected = detector.detect(IMAGE)
    assert [each.name for each in expected] == ["red", "blue"]
    assert [detector.detect(each) for each in kinds] == [expected] * len(kinds)
    assert np.array([each.boxes for each in detector.detect_batch(kinds)]) == pytest.approx(
        np.array([expected.boxes] * 6)
    )


def test_arrays_and_clipped_crops(detector):
    found, nothing = detector.detect(IMAGE), detector.detect(scene())
    assert found.boxes.tolist() == [[0, 0, 16, 16], [48, 16, 64, 32]]
    assert (found.class_ids.tolist(), found.scores.shape) == ([RED, BLUE], (2,))
    assert found.arrays()["data"]["class_name"].tolist() == ["red", "blue"]
    assert nothing.arrays()["xyxy"].shape == (0, 4)
    crops = detector.crops(IMAGE, [found[1], Detection(0, "red", 1, (-5, -5, 8, 9))])
    assert np.array_equal(crops[0], IMAGE[16:32, 48:])
    assert np.array_equal(crops[1], IMAGE[:9, :8])


def test_one_bad_image_need_not_end_a_batch(detector):
    images = ["gone.jpg", squares.save("a.png", IMAGE), None, b"text", IMAGE]
    results = detector.detect_batch(images, skip_bad=True)
    assert [(len(each), bool(each.error)) for each in results] == [(0, 1), (2, 0), (0, 1), (0, 1), (2, 0)]
    with pytest.raises(DarknetError):
        detector.detect_batch(images[:2])


def test_another_input_size(darknet):
    squares.detector()
    wide = Detector("net.cfg", "net.weights", width=128)
    assert (wide.width, wide.height) == (128, 64)
    assert wide.detect(scene((GREEN, 6, 2), size=(128, 64))).boxes.tolist() == [[96, 32, 112, 48]]


def test_class_agnostic_nms(darknet):
    files = squares.detector()
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("anchors=16,16", "anchors=60,60"))
    squares.save("a.png", scene((RED, 1, 1), (BLUE, 2, 1, 240), (GREEN, 3, 3, 230)))
    assert "blue" in darknet("detector", "test", *files, "a.png").out
    assert "blue" not in darknet("detector", "test", *files, "a.png", "-agnostic_nms").out
    detector = Detector("net.cfg", "net.weights")
    assert detector.detect("a.png", agnostic_nms=True).class_ids.tolist() == [RED, GREEN]
    assert detector.detect("a.png", agnostic_nms=True, classes=["blue"]).class_ids.tolist() == [BLUE]


def test_labels_do_not_hide_each_other():
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    marks = [LabelledBox((100, 100, 200, 200), "name", 0, 0.5, colour) for colour in colours]
    alone, together = np.zeros((2, 300, 300, 3), np.uint8)
    draw_labelled_boxes(together, marks)
    for channel in (1, 2):  # The first has the box's outline too.
        alone[:] = 0
        draw_labelled_boxes(alone, [marks[channel]._replace(box=(100, 100, 100, 100))])
        assert (together == colours[channel]).all(axis=2).sum() >= (alone == colours[channel]).all(axis=2).sum() - 20


def test_csv_keeps_text_as_text(darknet):
    files = squares.detector(['=1+1, "猫"', "green", "blue"])
    darknet("detector", "test", *files, squares.save("@a.png", IMAGE), "-out", "out.csv")
    first, second = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert (first["filename"], first["name"]) == ("'@a.png", '\'=1+1, "猫"')
    assert [float(second[key]) for key in ("class_id", "left", "top", "right", "bottom")] == [BLUE, 48, 16, 64, 32]


@pytest.mark.parametrize(
    "command", [["detector", "test", data] for data in ("net.names", "classes.txt", ".")] + [["detect"]]
)
def test_names_come_from_a_names_file_a_folder_or_beside_the_cfg(darknet, command):
    squares.detector()
    squares.write_lines("classes.txt", squares.NAMES)
    assert "blue: " in darknet(*command, "net.cfg", "net.weights", squares.save("a.png", IMAGE)).out


def test_a_names_file_has_no_lists(darknet):
    assert "names file has no `valid`" in darknet("detector", "map", "net.names", *squares.detector()[1:], status=1).err
