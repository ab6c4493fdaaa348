"""ONNX Runtime and OpenCV give our engine's results."""

import re

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_cli.formats.bundled import bundled_file
from darknet_cli.formats.cfg import parse_cfg
from darknet_cli.formats.images import read_image
from darknet_cli.graph.activation import ACTIVATIONS
from darknet_cli.inference.forward import Forward
from darknet_cli.kernels.ops.unary import FORMULAS as KERNEL_FORMULAS
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.onnx.activations import FORMULAS
from darknet_cli.onnx.export import export_model, raw_model
from darknet_cli.onnx.patterns import as_transposition
from tests.export.runtimes import (
    as_blob,
    assert_close,
    check_boxes,
    check_detections,
    in_each_runtime,
    noise,
    onnx_runtime,
    seeded,
)
from tests.layers.helpers import architecture
from tests.layers.test_against_reference import BINARY, CONV, FEED_FORWARD

NET = "width=12 height=8 channels=3"
ANCHORS = "num=2 anchors=3,4,6,5 classes=3"
YOLO = f"conv filters=16 size=3 pad=1 activation=linear | yolo {ANCHORS}"
OTHER_LAYERS = [
    "crop crop_width=3 crop_height=2",
    "maxpool size=2 stride=1",
    "local_avgpool size=5 stride=1",
    "implicit filters=4",
    "connected output=600 | connected output=500",
    f"{CONV} | softmax spatial=1",
    f"{CONV} | softmax groups=2 temperature=0.3 | cost",
    f"{CONV} | dropout | logistic",
]


def check_output(network, x):
    ours = Forward(network, len(x)).floats(x)
    for (theirs,) in in_each_runtime(raw_model(network, batch=None), np.ascontiguousarray(x.transpose(0, 3, 1, 2))):
        assert_close(theirs, ours)


@pytest.mark.parametrize("layers", FEED_FORWARD + BINARY + OTHER_LAYERS)
def test_layers(layers):
    check_output(seeded(architecture(layers)), np.random.default_rng(0).standard_normal((3, 4, 6, 4), np.float32))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name):
    x = np.append(np.linspace(-7, 7, 90), [-1000, -90, -25, 25, 90, 1000]).astype(np.float32)
    check_output(seeded(architecture(f"activation activation={name}")), x.reshape(1, 4, 6, 4))


def test_every_function_of_the_engine_has_a_form():
    assert FORMULAS.keys() == KERNEL_FORMULAS.keys()


@pytest.mark.parametrize(
    "layers",
    [
        f"{YOLO} scale_x_y=1.2 | route layers=0 | maxpool size=2 stride=2 | {YOLO}",
        f"conv filters=16 activation=logistic | yolo {ANCHORS} new_coords=1 scale_x_y=2",
        f"conv filters=24 activation=linear | Gaussian_yolo {ANCHORS} scale_x_y=1.1 yolo_point=left_top",
        f"conv filters=16 activation=linear | region {ANCHORS} softmax=1 classfix=-1",
        f"conv filters=16 activation=linear | region {ANCHORS}",
        "connected output=52 activation=linear | detection side=2 num=2 classes=3 coords=4 sqrt=1 softmax=1",
        "connected output=32 activation=logistic | detection classes=3 coords=4 rescore=1",
    ],
)
def test_heads(layers):
    network = seeded(architecture(layers, NET))
    check_boxes(network, noise(network))


@pytest.mark.parametrize("kind", ["default", "greedynms", "diounms beta_nms=0.3"])
@pytest.mark.parametrize(("thresh", "nms"), [(0.3, 0.2), (0.3, 0), (1, 0.45)])
def test_nms_keeps_the_same_boxes(kind, thresh, nms):
    network = seeded(architecture(f"{YOLO} nms_kind={kind}", NET))
    found = check_detections(network, noise(network, 3), thresh, nms)
    assert all(len(each) > 10 for each in found) == (thresh < 1)


def family(path, size, thinning):
    """With the heads' inputs brought to a deviation of 1, as a deep network's would be vast or tiny."""
    text = re.sub(
        r"(?m)^filters *= *(\d+)$",
        lambda line: line[0] if int(line[1]) % 32 else f"filters={int(line[1]) // thinning}",
        path.read_text(),
    )
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    network = seeded(Architecture(parse_cfg(lines, path)))
    flat = network.store.read_weights()
    inputs = onnx_runtime(raw_model(network, *size, batch=2), as_blob(noise(network, size=size)))
    for head, values in zip(network.architecture.heads, inputs, strict=True):
        if not getattr(head, "new_coords", False):
            (weights,) = (each for each in network.parameters if (each.layer, each.role) == (head.index - 1, "weights"))
            flat[weights.span] /= values.std()
    network.store.write_weights(flat)
    return network


@pytest.mark.parametrize("name", ["v2-tiny", "v2", "v3-tiny", "v3", "v4-tiny", "v4", "v7-tiny"])
def test_yolo_families(name):
    network = family(bundled_file(f"cfg/yolo{name}.cfg"), (96, 64), thinning=4)
    check_boxes(network, noise(network, size=(96, 64)))


def photographs(shared, network):
    paths, net = sorted((shared / "data/coco/img").glob("*.jpg"))[:3], network.architecture.net
    return np.stack([cv2.resize(read_image(path), (net.width, net.height)) for path in paths])


def trained(shared, name):
    return Network.load(shared / f"models/{name}.cfg", shared / f"models/{name}.weights", quiet=True)


@pytest.mark.parametrize("name", ["yolo-fastest-1.1", "yoloface-500k-SE", "tiny-yolov2-trial3"])
def test_real_detectors(shared, name):
    network = trained(shared, name)
    check_boxes(network, photographs(shared, network))
    assert any(map(len, check_detections(network, photographs(shared, network), thresh=0.1)))


def test_real_classifier(shared):
    network = trained(shared, "cifar_small")
    images = photographs(shared, network)
    ours = Forward(network, len(images)).floats(images / 255)[..., 0, 0]
    for (scores,) in in_each_runtime(export_model(network), as_blob(images)):
        assert_close(scores, ours)


def test_the_graph_has_only_what_runtimes_fuse():
    layers = f"{CONV} batch_normalize=1 activation=leaky | maxpool size=2 stride=2 | maxpool size=9 stride=1 | avgpool"
    nodes = raw_model(seeded(architecture(layers))).graph.node
    assert [node.op_type for node in nodes][:-1] == ["Conv", "LeakyRelu", "MaxPool", "MaxPool", "GlobalAveragePool"]
    halving, wide = ({each.name: list(each.ints) for each in node.attribute} for node in nodes[2:4])
    assert (halving["pads"], wide["kernel_shape"]) == ([0] * 4, [9, 9])


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.randoms())
def test_transpositions_are_recognised_and_nothing_else(shape, random):
    numbers = np.arange(np.prod(shape))
    order = numbers.reshape(shape).transpose(random.sample(range(len(shape)), len(shape))).ravel()
    assert as_transposition(order, len(order))
    for each in (order, np.array(random.choices(order, k=len(order))), order[::-1]):
        if found := as_transposition(each, len(each)):
            assert numbers.reshape(found[0]).transpose(found[1]).ravel().tolist() == each.tolist()
