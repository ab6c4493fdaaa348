"""Tracking, counting and hiding, through the commands and the API."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_cli import Detector, Network
from darknet_cli.inference.detect_program import DetectProgram
from tests.commands import squares, videos
from tests.commands.squares import BLUE, GREEN, RED, scene


def film(*scenes):
    return videos.write("in.mov", scenes, codec="png")


def demo(darknet, video, *flags, verb="demo", status=0, files=None):
    return darknet("detector", verb, *(files or squares.detector()), video, "-dont_show", *flags, status=status)


def records():
    return json.loads(Path("out.json").read_text())


def crossing():
    """Red goes right along the top, and is missed once. Blue stands still."""
    return film(*(scene((BLUE, 1, 3), *[(RED, n, 0)] * (n != 2)) for n in range(4)))


def test_tracks_as_json_text_and_mot(darknet):
    out = demo(darknet, crossing(), "-json_file_output", "out.json", "-mot", "tracks.txt").out
    both, blue = {"red": 1, "blue": 2}, {"blue": 2}
    assert [{each["name"]: each["track_id"] for each in one["objects"]} for one in records()] == [
        both,
        both,
        blue,
        both,
    ]
    assert "red #1: 9" in out
    table = np.loadtxt("tracks.txt", delimiter=",")
    assert table[table[:, 1] == 2] == pytest.approx(
        np.array([[n, 2, 17, 49, 16, 16, 0.98, -1, -1, -1] for n in range(1, 5)]), abs=0.01
    )


def test_the_api_gives_the_same_tracks(darknet):
    demo(darknet, crossing(), "-mot", "tracks.txt")
    frames = list(Detector("net.cfg", "net.weights").track("in.mov"))
    rows = [[frame.number, each.track_id, each.box[0] + 1] for frame in frames for each in frame.objects]
    assert sorted(rows) == pytest.approx(np.loadtxt("tracks.txt", delimiter=",")[:, :3], abs=0.01)
    assert [frame.time for frame in frames] == pytest.approx([0, 0.1, 0.2, 0.3])
    assert sorted(frames[0].objects.arrays()["tracker_id"]) == [1, 2]


def test_lines_and_zones(darknet):
    flags = "-line", "0.5,0,0.5,1", "-line", "0,32,64,32", "-zone", "yard=[[0, 40], [40, 40], [40, 64], [0, 64]]"
    files = squares.detector(["=red()", "green", "blue"])
    out = demo(darknet, crossing(), *flags, "-events", "e.csv", "-json_file_output", "out.json", files=files).out
    assert out.endswith(
        "\nline 1\n  =red(): 1 right, 0 left\n\nline 2\n  nothing was counted\n"
        "\nyard\n  blue: 1 entered, 1 still inside; stayed 0.3 s on average, 0.3 s at most\n"
    )
    assert list(csv.reader(Path("e.csv").read_text("utf-8-sig").splitlines()))[1:] == [
        ["0.0", "1", "yard", "enter", "2", "2", "blue", ""],
        ["0.3", "4", "line 1", "right", "1", "0", "'=red()", ""],
    ]
    counts = {"line 1": {"right": 1, "left": 0}, "line 2": {"down": 0, "up": 0}, "yard": {"inside": 1}}
    assert records()[-1]["counts"] == counts


@pytest.mark.parametrize("point, summary", [("centre", "nothing was counted"), ("bottom", "blue: 1 entered")])
def test_the_point_that_counts(darknet, point, summary):
    assert summary in demo(darknet, crossing(), "-zone", "0,60,64,60,64,64,0,64", "-count_at", point).out


def test_trails_and_regions_are_drawn(darknet):
    video = film(*(cv2.resize(scene((RED, n, 1)), (640, 640), interpolation=cv2.INTER_NEAREST) for n in range(3)))
    demo(darknet, video, "-line", "0,600,640,600", "-prefix", "f")
    image = cv2.imread("f_00000003.jpg")
    assert image[236:244, 160].max() > 100  # The trail, where the square no longer is.
    assert image[600, 500, 1:].min() > 150


@pytest.mark.parametrize(
    "flags, status, message",
    [
        (["-line", "1,2,3"], 2, "expected two points"),
        (["-line", "5,5,5,5"], 2, "expected two points"),
        (["-zone", "0,0,9,nan,9,9"], 2, "three or more points"),
        (["-line", "a=0,0,9,9", "-zone", "a=0,0,9,9,0,9"], 2, "a name of its own"),
        (["-line", "100,0,100,50"], 1, "outside the video, which is 64 x 64"),
        (["-events", "e.csv"], 2, "needs a -line"),
        (["-mot", "in.mov"], 1, "would replace this file"),
        (["-blur", "redd"], 1, "Did you mean 'red'"),
        (["-blur", "red", "-agnostic_nms"], 2, "could suppress"),
    ],
)
def test_refusals(darknet, flags, status, message):
    assert message in demo(darknet, crossing(), *flags, status=status).err


def striped(*objects):
    """Fine stripes in each object's cell, with or without the colour that the detector looks for."""
    image = scene(*(each for each in objects if each[0] is not None))
    for _, column, row in objects:
        image[16 * row : 16 * row + 16 : 2, 16 * column : 16 * column + 16, 0] = 100
    return image


def stripes(image, column, row):
    return np.abs(np.diff(image[16 * row + 2 : 16 * row + 14, 16 * column + 8].sum(axis=1, dtype=int))).mean() > 15


def test_blur_hides_a_class_in_every_saved_image(darknet):
    squares.save("a.png", striped((RED, 0, 0), (GREEN, 2, 2)))
    flags = "-blur", "blue", "-blur", "red", "-classes", "green", "-out_dir", "seen", "-dontdraw_bbox"
    assert "red" not in darknet("detector", "test", *squares.detector(), "a.png", *flags).out.split("seconds")[1]
    for image in map(cv2.imread, ("seen/a.png", "predictions.jpg")):
        assert (stripes(image, 0, 0), stripes(image, 2, 2)) == (False, True)


@pytest.mark.parametrize("verb, flags, leaks", [("demo", ["-blur", "0", "-dontdraw_bbox"], [2]), ("censor", [], [])])
def test_with_tracking_blur_covers_missed_frames(darknet, verb, flags, leaks):
    video = film(scene(), striped((RED, 1, 1)), striped((None, 1, 1)), striped((RED, 1, 1)))
    demo(darknet, video, *flags, "-prefix", "f", verb=verb)
    assert [n for n in range(4) if stripes(cv2.imread(f"f_{n + 1:08d}.jpg"), 1, 1)] == leaks


def test_extract(darknet):
    demo(darknet, crossing(), "-class", "blue", "-track", verb="extract")
    crops = sorted(Path("crops").rglob("*.jpg"))
    assert crops == [Path(f"crops/blue/in_{n:08d}_1.jpg") for n in range(1, 5)]
    assert cv2.imread(str(crops[0])) == pytest.approx(np.full((16, 16, 3), (255, 0, 0)), abs=3)


@pytest.mark.parametrize("key", ["", "embedding_layer=0\nsim_thresh=0.99"])
def test_a_head_with_embeddings_follows_by_appearance(darknet, key):
    """A red and a yellow object of one class swap places. The convolution's own outputs tell them apart."""
    files = squares.detector(["thing", "other"], class_of_colour=(0, 0, 1))
    Path("net.cfg").write_text(Path("net.cfg").read_text() + key)
    frames = [scene((RED, 0, 0), (RED, 3, 3), (GREEN, cell, cell)) for cell in (0, 3)]
    demo(darknet, film(*frames), "-track", "-json_file_output", "out.json", files=files)
    left = [min(one["objects"], key=lambda each: each["relative_coordinates"]["center_x"]) for one in records()]
    assert (left[0]["track_id"] == left[1]["track_id"]) == (not key)


def test_each_box_gets_its_own_anchors_embedding(darknet):
    """The second of two heads has two anchors, and takes its own input for embeddings."""
    first = squares.DETECTOR.format(filters=8, classes=3)
    second = "[convolutional]\nfilters=16\nsize=1\nactivation=linear\n[yolo]\nclasses=3\nnum=2\nanchors=8,8,9,9\n"
    Path("net.cfg").write_text(first + second + "embedding_layer=-1\n")
    random = np.random.default_rng(0)
    squares.write_weights("net.weights", random.normal(0, 0.05, 8 * 769 + 16 * 9))
    images, network = list(random.integers(0, 256, (2, 64, 64, 3), np.uint8)), Network("net.cfg", "net.weights")
    outputs = DetectProgram(network._network, batch=2, embeddings=True).detect(images, thresh=0, nms=0)
    for image, found in zip(images, outputs, strict=True):
        cells = network.predict(image[..., ::-1], layer=2).transpose(1, 2, 0).reshape(32, 8)
        assert len(set(found.predictions)) == 48
        assert found.embeddings == pytest.approx(np.vstack([np.zeros((16, 8)), cells])[found.predictions], abs=1e-5)
