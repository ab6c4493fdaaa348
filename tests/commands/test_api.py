import gc
import json
import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest

import darknet_cli
from darknet_cli import Classifier, DarknetError, Detector, Device, Network
from tests.commands import squares
from tests.commands.squares import BLUE, GREEN, RED, labelled, save, scene, write_lines

TWO = scene((BLUE, 0, 2, 250), (RED, 3, 0))


@pytest.fixture
def detector(darknet):
    return Detector(*squares.detector()[1:])


def test_importing_the_package_is_light():
    code = "import sys, darknet_cli; assert 'numpy' not in sys.modules; from darknet_cli import *; Detector"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_detects_in_paths_and_arrays(detector):
    detections = detector.detect(TWO)
    assert [(each.class_id, each.name, each.box) for each in detections] == [
        (0, "red", (48, 0, 64, 16)),
        (2, "blue", (0, 32, 16, 48)),
    ]
    assert (
        detections
        == detector.detect(Path(save("a.png", TWO)))
        == detector.detect(cv2.cvtColor(TWO, cv2.COLOR_BGR2BGRA))
    )
    assert detector.detect(TWO, thresh=0.98) == detector.detect(TWO, classes="red") == detections[:1]
    assert detector.detect(TWO, classes=[2]) == detections[1:]
    assert detector.detect(TWO[:, ::-1])[0].box == (0, 0, 16, 16)
    assert [each.box for each in detector.detect(scene((RED, 4, 5), size=(160, 160)), tile=True)] == [
        pytest.approx((64, 80, 80, 96))
    ]


def test_gives_the_command_lines_results(darknet, detector):
    noise = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8).repeat(20, 0).repeat(20, 1)
    darknet("detector", "test", *squares.detector(), save("a.png", noise), "-out", "out.json", "-out_dir", "out")
    (record,) = json.loads(Path("out.json").read_text())
    detections = detector.detect("a.png")
    assert len(detections) > 3
    assert sorted((each.name, round(each.score, 6)) for each in detections) == sorted(
        (each["name"], each["confidence"]) for each in record["objects"]
    )
    assert np.array_equal(detector.draw(noise, detections), cv2.imread("out/a.png"))


@pytest.mark.parametrize("size", [(90, 70), (700, 40), (500, 400)])
def test_an_array_of_any_size_and_layout_gives_its_files_results(detector, size):
    bgr = cv2.resize(np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8), size)
    expected, before = detector.detect(save("a.png", bgr)), bgr.copy()
    assert expected
    layouts = bgr, np.asfortranarray(bgr), bgr[..., ::-1].copy()[..., ::-1], bgr[::-1, ::-1].copy()[::-1, ::-1]
    for array in (*layouts, np.pad(bgr, 1)[1:-1, 1:-1, 1:-1]):
        assert detector.detect(array) == expected
    assert detector.detect(bgr, tile=True) == detector.detect("a.png", tile=True)
    assert np.array_equal(bgr, before)


def test_a_batch_may_come_from_one_reused_array(detector):
    def frames():
        frame = scene()
        for index in range(20):
            frame[:] = scene((index % 3, 1, 1))
            yield frame

    assert [detections[0].class_id for detections in detector.detect_batch(frames())] == [
        index % 3 for index in range(20)
    ]
    assert [len(detections) for detections in detector.detect_batch([save("a.png", TWO), scene()])] == [2, 0]


def test_names(darknet):
    data, *files = squares.detector()
    for names in (data, "net.names", tuple(squares.NAMES), None):
        assert Detector(*files, names).names == squares.NAMES
    Path("net.names").unlink()
    assert Detector(*files).names == ["0", "1", "2"]
    with pytest.raises(DarknetError, match="2 class names"):
        Detector(*files, ["a", "b"])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (None, "imread"),
        (TWO / 255, "float64"),
        (TWO[:0], "shape"),
        (TWO.transpose(2, 0, 1), "shape"),
        ("x.png", "no such"),
    ],
)
def test_bad_images(detector, image, message):
    with pytest.raises(DarknetError, match=message):
        detector.detect(image)


def test_threads_get_their_own_answers(detector):
    with ThreadPoolExecutor(4) as pool:
        detections = pool.map(lambda index: detector.detect(scene((index % 3, index % 4, 0))), range(200))
    assert [(each.class_id, each.box[0]) for (each,) in detections] == [
        (index % 3, index % 4 * 16) for index in range(200)
    ]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_works_after_a_fork_while_another_thread_detects(detector):
    expected, stop = detector.detect(TWO), threading.Event()

    def keep_busy():
        while not stop.is_set():
            detector.detect(scene())

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        for _ in range(5):
            if (child := os.fork()) == 0:
                try:
                    os._exit(int(detector.detect(TWO) != expected))
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        busy.join()


def test_calls_leave_nothing_behind(detector):
    detector.detect(TWO)
    tracemalloc.start()
    try:
        for _ in range(500):
            detector.detect(TWO)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 16_000
    finally:
        tracemalloc.stop()


def test_evaluating(darknet, detector):
    write_lines("list.txt", [labelled("a.png", [(RED, 0, 0)]), labelled("b.png", [(GREEN, 1, 0)])])
    heard = []
    precision = detector.evaluate("net.data", progress=lambda *counts: heard.append(counts))
    assert precision.mean == pytest.approx(2 / 3)
    assert heard == [(1, 2), (2, 2)]
    printed = darknet("detector", "map", *squares.detector(), "-report", "theirs").out
    assert precision.report() in printed
    assert f"AP50 = {100 * precision.coco['AP50']:.2f} %" in printed
    assert precision.coco["AP large"] is precision.page is None
    assert detector.evaluate("net.data", report="ours").page.read_text() == Path("theirs/report.html").read_text()


def test_letter_box_holds_for_evaluating_too(darknet):
    files = squares.detector()[1:]
    write_lines("list.txt", [save("a.png", scene((RED, 0, 0), size=(64, 32)))])
    write_lines("a.txt", ["0 0.125 0.25 0.25 0.5"])
    assert [Detector(*files, letter_box=fit).evaluate("net.data", iou_thresh=0.7).mean for fit in (True, False)] == [
        pytest.approx(1 / 3),
        0,
    ]


@pytest.mark.parametrize(("kind", "options"), [(Detector, {}), (Detector, {"nms": 0.3, "batch": 2}), (Classifier, {})])
def test_exports_the_command_lines_model(darknet, kind, options):
    data, *files = getattr(squares, kind.__name__.lower())()
    flags = [word for key, value in options.items() for word in (f"-{key}", value)]
    darknet("export", *files, "theirs.onnx", "-names", data, *flags)
    assert kind(*files).export("ours.onnx", **options).read_bytes() == Path("theirs.onnx").read_bytes()
    with pytest.raises(DarknetError, match="must end in"):
        kind(*files).export("net.weights")


def test_classifier(darknet):
    data, *files = squares.classifier()
    classifier, image = Classifier(*files, data), save("green.png", scene((GREEN, 1, 1)))
    (best,) = classifier.classify(image, top=1)
    assert f"\n{best.name}: {best.score:f}\n" in darknet("classifier", "predict", data, *files, image).out
    assert [ranked[0].name for ranked in classifier.classify_batch([image, scene((BLUE, 1, 1))])] == ["green", "blue"]
    write_lines("list.txt", [image, save("red.png", scene((BLUE, 1, 1)))])
    assert classifier.evaluate(data).top1 == 0.5


def test_raw_outputs(darknet):
    network = Network(*squares.classifier()[1:])
    assert network.layers == ["convolutional", "avgpool", "softmax"]
    inputs = np.random.default_rng(0).random((2, 3, 5, 7), np.float32)
    assert network.forward(inputs, layer=0) == pytest.approx(4 * inputs, abs=1e-5)
    assert network.forward(inputs, layer=-2)[..., 0, 0] == pytest.approx(4 * inputs.mean(axis=(2, 3)), abs=1e-5)
    assert network.predict(np.full((9, 9, 3), (255, 0, 0), np.uint8), 1).ravel() == pytest.approx([0, 0, 4])
    with pytest.raises(DarknetError, match=r"\(batch, 3, height, width\)"):
        network.forward(inputs.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("kind", ["detector", "classifier"])
def test_training_gives_the_command_lines_weights(darknet, kind):
    data, cfg, weights = getattr(squares, kind)()
    Path(cfg).write_text(Path(cfg).read_text().replace("[net]", "[net]\nbatch=2\nmax_batches=3\nlearning_rate=0.001"))
    write_lines("list.txt", [labelled("red.png", [(RED, 0, 0)]), labelled("green.png", [(GREEN, 1, 0)])])
    heard = []
    final = getattr(darknet_cli, f"train_{kind}")(data, cfg, weights, seed=1, progress=heard.append)
    assert [progress.iteration for progress in heard] == [1, 2, 3]
    ours = final.read_bytes()
    assert ours[20:] != Path(weights).read_bytes()[20:]
    final.unlink()
    darknet(kind, "train", data, cfg, weights, "-srand", "1")
    assert Path("backup/net_final.weights").read_bytes() == ours


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Device(threads=-1), "threads lies between 1 and"),
        (lambda _: Device(threads=1.5), "threads lies between 1 and"),
        (lambda _: Device(precision="fp16"), "'half'"),
        (lambda _: Device(gpu="cuda"), "gpu is a GPU's number"),
        (lambda _: Device(gpu=True), "gpu is a GPU's number"),
        (lambda _: Detector("net.cfg", "net.weights", device="cpu"), "device is a Device"),
        (lambda detector: detector.detect_batch(TWO), "not one image"),
        (lambda detector: detector.detect_batch(TWO[..., 0]), "not one image"),
        (lambda detector: detector.detect_batch(None), "expected a list"),
        (lambda detector: detector.detect(TWO, "0.5"), "thresh lies between"),
    ],
)
def test_wrong_arguments_are_named(detector, call, message):
    with pytest.raises(DarknetError, match=message):
        call(detector)
