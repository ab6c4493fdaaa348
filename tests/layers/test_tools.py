"""The commands that inspect or rewrite a network's files."""

import numpy as np
import pytest

from darknet_cli.formats.images import read_image
from darknet_cli.formats.weights import open_weights
from tests.layers.helpers import file_values, sections, write_cfg, write_weights
from tests.layers.reference import Reference

NET = "width=6 height=4 channels=3"
X = np.random.default_rng(0).random((2, 3, 4, 6))
TEMPLATE = "conv filters=4 size=3 N | conv filters=4 groups=2 N | deconv filters=2 size=2 stride=2 N | lstm output=3 N"
PLAIN, NORMALIZED = (f"{TEMPLATE} | connected output=2 N".replace("N", f"batch_normalize={n}") for n in (0, 1))


def prepare(layers):
    reference = Reference(sections(layers))
    reference(X)
    return write_cfg("net.cfg", layers, NET), write_weights("in", np.concatenate(reference.arrays), seen=640)


def read(layers, path):
    """The file's arrays, and the role of each."""
    reference = Reference(sections(layers))
    reference(X)
    *arrays, rest = np.split(file_values(path), np.cumsum([array.size for array in reference.arrays]))
    assert not rest.size
    return arrays, reference.roles


def outputs(layers, path, x=X):
    return Reference(sections(layers), read(layers, path)[0])(x)


def test_partial(darknet):
    darknet("partial", *prepare("conv filters=2 | maxpool | conv filters=3"), "out", 2)
    assert np.array_equal(file_values("out"), file_values("in")[:8])
    assert open_weights("out").header.seen == 0
    assert "there are 3" in darknet("partial", "net.cfg", "in", "more", 4, status=1).err
    assert "ends in layer 2" in darknet("partial", "net.cfg", "out", "more", 3, status=1).err


@pytest.mark.parametrize(("command", "after"), [("denormalize", PLAIN), ("reset", NORMALIZED)])
def test_folding_keeps_the_outputs(darknet, command, after):
    darknet(command, *prepare(NORMALIZED), "out")
    assert outputs(after, "out") == pytest.approx(outputs(NORMALIZED, "in"), rel=1e-4)
    for array, role in zip(*read(after, "out"), strict=True):
        assert role in ("bias", "weights") or set(array) == {role != "mean"}
    assert open_weights("out").header.seen == 640


def test_normalize_adds_fresh_arrays(darknet):
    darknet("normalize", *prepare(PLAIN), "out")
    pairs = list(zip(*read(NORMALIZED, "out"), strict=True))
    kept = [array for array, role in pairs if role in ("bias", "weights")]
    assert np.array_equal(np.concatenate(kept), file_values("in"))
    assert all(set(array) == {role == "scale"} for array, role in pairs if role not in ("bias", "weights"))


@pytest.mark.parametrize("layers", [PLAIN, NORMALIZED])
@pytest.mark.parametrize(("command", "former_input"), [("rgbgr", X[:, ::-1]), ("rescale", 2 * X - 1)])
def test_input_conversions(darknet, layers, command, former_input):
    darknet(command, *prepare(layers), "out")
    assert outputs(layers, "out") == pytest.approx(outputs(layers, "in", former_input), rel=1e-5)


def test_average(darknet):
    cfg = write_cfg("net.cfg", "conv filters=3 groups=3 | avgpool | connected output=1 batch_normalize=1", NET)
    darknet("average", cfg, "out", *(write_weights(f"w{value}", [value] * 13) for value in (1, 2, 6)))
    assert list(file_values("out")) == [3] * 10 + [1] * 3


@pytest.mark.parametrize("line", ["average net.cfg in other", "partial net.cfg in in 1", "reset net.cfg ./in in"])
def test_an_input_is_never_replaced(darknet, line):
    prepare(NORMALIZED)
    before = file_values("in")
    write_weights("other", 2 * before)
    assert "Error: in: this file" in darknet(*line.split(), status=1).err
    assert np.array_equal(file_values("in"), before)


def test_an_earlier_output_is_replaced(darknet):
    files = prepare(NORMALIZED)
    darknet("partial", *files, "out", 1)
    darknet("partial", *files, "out", 5)
    assert np.array_equal(file_values("out"), file_values("in"))


def test_statistics(darknet):
    cfg = write_cfg("net.cfg", "connected output=2 batch_normalize=1 | gru output=1 batch_normalize=1", "inputs=1")
    lines = darknet("statistics", cfg, write_weights("w", [1, 7, 0, 0, 2, 2] + [1] * 37)).out.splitlines()
    assert lines[:7] == [
        "Connected Layer 0",
        "Scales MSE: 2.000000, Mean: 2.000000, Variance: 0.000000",
        "Biases MSE: 5.000000, Mean: 4.000000, Variance: 9.000000",
        "Weights MSE: 0.000000, Mean: 0.000000, Variance: 0.000000",
        "",
        "GRU Layer 1",
        "Input Z",
    ]


def test_ops_and_the_layer_table_give_darknets_figures(darknet):
    outcome = darknet("ops", "cfg/yolov4-tiny.cfg")
    assert outcome.out == "Floating Point Operations: 6907876352\nFloating Point Operations: 6.91 Bn\n"
    assert "Total BFLOPS 6.910 \n" in outcome.err


def test_ops_counts_groups(darknet):
    out = darknet("ops", write_cfg("net.cfg", "conv filters=6 size=1 groups=3", NET)).out
    assert f"Operations: {2 * 6 * 6 * 4}\n" in out


def test_visualize(darknet):
    cfg = write_cfg("net.cfg", "conv filters=2 | maxpool", NET)
    darknet("visualize", cfg, write_weights("w", [0, 0, 5, 1, 1, -2, -2, 3]))
    image = read_image("filters.png", 3)
    assert image.shape == (50, 100, 3)
    assert image[25, [25, 75]].tolist() == [[255, 0, 0], [0, 0, 255]]
    assert "layer 1 has no convolution" in darknet("visualize", cfg, "w", "-layer", 1, status=1).err
