import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.commands import squares
from tests.commands.squares import BLUE, RED, scene, write_lines
from tests.export.runtimes import as_blob, onnx_runtime, seeded
from tests.layers.helpers import architecture, write_cfg

FILES = "net.cfg", "net.weights", "net.onnx"


def metadata(model):
    return {entry.key: entry.value for entry in model.metadata_props}


@pytest.mark.parametrize("source", ["net.names", "net.data"])
def test_detector(darknet, source):
    squares.detector(names := ["rot", 'a "b"', "猫"])
    assert "scores     batch x 16 x 3" in darknet("export", *FILES, "-names", source).out
    model = onnx.load("net.onnx")
    assert json.loads(metadata(model)["names"]) == names
    assert (metadata(model)["task"], metadata(model)["resize"]) == ("detect", "stretch")
    for batch in (1, 5):
        boxes, scores = onnx_runtime(model, as_blob([scene((BLUE, 3, 1))[..., ::-1]] * batch))
        assert np.argwhere(scores > 0.5).tolist() == [[image, 7, BLUE] for image in range(batch)]
        assert boxes[-1, 7].tolist() == [0.875, 0.375, 0.25, 0.25]


def test_nms_at_another_size_and_a_fixed_batch(darknet):
    squares.detector()
    outcome = darknet("export", *FILES, "-nms", 0.45, "-candidates", 2, "-batch", 1, "-width", 128)
    assert "images     1 x 3 x 64 x 128" in outcome.out
    assert "-names" in outcome.err
    image = scene((RED, 0, 0, 230), (RED, 6, 2), (BLUE, 3, 1, 240), size=(128, 64))[..., ::-1]
    ((rows,),) = onnx_runtime(onnx.load("net.onnx"), as_blob([image]))
    assert rows[:, [0, 1, 2, 3, 5]].tolist() == [
        [6.5 / 8, 0.625, 0.125, 0.25, RED],
        [3.5 / 8, 0.375, 0.125, 0.25, BLUE],
    ]


def test_classifier(darknet):
    squares.classifier()
    darknet("export", *FILES, "-names", "net.data")
    model = onnx.load("net.onnx")
    assert metadata(model) == {"task": "classify", "resize": "centre_crop", "names": '["red", "green", "blue"]'}
    ((scores,),) = onnx_runtime(model, as_blob([np.full((32, 32, 3), (0, 255, 0), np.uint8)]))
    assert scores == pytest.approx(np.exp([0, 4, 0]) / np.exp([0, 4, 0]).sum(), abs=1e-5)


@pytest.mark.parametrize(
    ("layers", "flags", "message"),
    [
        ("conv | lstm output=2", (), "layer 1, [lstm], cannot be exported"),
        ("crnn pad=1", (), "layer 0, [crnn], cannot be exported"),
        ("connected output=2 | softmax tree=net.tree", (), "layer 1, [softmax], cannot be exported"),
        ("connected output=2", ("-nms", 0.45), "NMS is for detectors"),
        ("connected output=2", ("-width", 12), "cannot be resized"),
        ("connected output=2", ("-names", "data/voc.names"), "there are 20 class names, but the network has 2"),
    ],
)
def test_refusals(darknet, layers, flags, message):
    write_lines("net.tree", ["a -1", "b 0"])
    write_cfg("net.cfg", layers)
    seeded(architecture(layers)).save("net.weights")
    assert message in darknet("export", *FILES, *flags, status=1).err
    assert not Path("net.onnx").exists()


def test_mistyped_lines_change_nothing(darknet):
    squares.detector()
    weights = Path("net.weights").read_bytes()
    assert ".onnx" in darknet("export", "net.data", "net.cfg", "net.weights", status=1).err
    assert "-thresh needs -nms" in darknet("export", *FILES, "-thresh", 0.5, status=2).err
    assert Path("net.weights").read_bytes() == weights


def test_says_what_to_install_where_onnx_is_missing(darknet, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert 'pip install "onnx' in darknet("export", *FILES, status=1).err


@pytest.mark.parametrize("layout, name", [("ultralytics", "output0"), ("deepstream", "output")])
def test_layouts_are_one_tensor_in_pixels(darknet, layout, name):
    squares.detector()
    darknet("export", *FILES, "-layout", layout, "-names", "net.names", "-width", 128)
    model = onnx.load("net.onnx")
    assert [output.name for output in model.graph.output] == [name]
    ((table,),) = onnx_runtime(model, as_blob([scene((BLUE, 3, 1), size=(128, 64))[..., ::-1]]))
    if layout == "ultralytics":
        assert table.T[11] == pytest.approx([56, 24, 16, 16, 0, 0, 0.982], abs=1e-3)
        assert metadata(model)["names"] == "{0: 'red', 1: 'green', 2: 'blue'}"
    else:
        assert table[11] == pytest.approx([48, 16, 64, 32, 0.982, BLUE], abs=1e-3)
    assert "leaves NMS" in darknet("export", *FILES, "-layout", layout, "-nms", 0.45, status=1).err


@pytest.mark.parametrize("precision, stored, tolerance", [("half", "float16", 0.002), ("int8", "int8", 0.02)])
def test_precisions(darknet, precision, stored, tolerance):
    hidden = "[convolutional]\nfilters=32\nsize=3\npad=1\nstride=2\nactivation=leaky\n"
    head = "[upsample]\n[convolutional]\nfilters=8\nsize=1\nactivation=linear\n[yolo]\nclasses=3\nanchors=8,8\n"
    Path("net.cfg").write_text("[net]\nwidth=32\nheight=32\nchannels=3\n" + 2 * hidden + head)
    random = np.random.default_rng(0)
    squares.write_weights("net.weights", random.normal(0, 0.08, 32 * (28 + 289) + 8 * 33))
    images = list(random.integers(0, 256, (4, 32, 32, 3), np.uint8))
    for number, image in enumerate(images):
        squares.save(f"images/{number}.png", image[..., ::-1])
    darknet("export", *FILES[:2], "float.onnx")
    darknet("export", *FILES, "-precision", precision, *["-calibration", "images"] * (precision == "int8"))
    model, reference = onnx.load("net.onnx"), onnx.load("float.onnx")
    weights = max(map(onnx.numpy_helper.to_array, model.graph.initializer), key=np.size)
    assert weights.dtype == stored
    for ours, theirs in zip(*(onnx_runtime(each, as_blob(images)) for each in (model, reference)), strict=True):
        assert ours.dtype == np.float32
        assert ours == pytest.approx(theirs, abs=tolerance)
    assert "calibration images" in darknet("export", *FILES, "-precision", "int8", status=1).err
