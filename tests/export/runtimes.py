"""Running an exported model in other programs, and comparing it with our engine."""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from darknet_cli.inference.detect_program import DetectProgram
from darknet_cli.network.network import Network
from darknet_cli.onnx import ExportOptions, NmsOptions
from darknet_cli.onnx.export import export_model

TOLERANCE = 1e-4


def onnx_runtime(model, blob):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"images": blob})


def opencv(model, blob):
    if int(cv2.__version__.split(".")[0]) < 5:
        pytest.skip("needs OpenCV 5")
    net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    net.setInput(blob)
    return net.forward([output.name for output in model.graph.output])


def in_each_runtime(model, blob):
    onnx.checker.check_model(model, full_check=True)
    return (run(model, blob) for run in (onnx_runtime, opencv))


def as_blob(images):
    return np.ascontiguousarray(np.transpose(images, (0, 3, 1, 2)) / np.float32(255))


def assert_close(theirs, ours):
    """To 1e-4, or to that share of a value above 1."""
    assert theirs.shape == ours.shape
    error = np.max(np.abs(theirs - ours) / np.maximum(np.abs(ours), 1), initial=0)
    assert error <= TOLERANCE
    return error


def seeded(architecture, seed=0):
    """Weights that keep a signal's strength from layer to layer, and batch norms that all do something."""
    random, flat = np.random.default_rng(seed), np.empty(architecture.parameter_count, np.float32)
    for parameter in architecture.parameters:
        values = random.standard_normal(parameter.shape.size, np.float32)
        if parameter.role == "weights":
            flat[parameter.span] = parameter.initial + values * (parameter.spread or 0.3)
        else:
            flat[parameter.span] = 0.1 * values + (parameter.role in ("scale", "variance"))
    return Network(architecture, flat)


def noise(network, count=2, size=None):
    shape = network.architecture.net.input_shape(count, *size or ())
    brightness = np.linspace(256, 64, count).reshape(-1, 1, 1, 1)  # Or a deep network would see them all alike.
    return (np.random.default_rng(1).random(shape) * brightness).astype(np.uint8)


def check_boxes(network, images):
    """Every box and score, for images of the size at which the network is to run."""
    _, height, width, _ = images.shape
    ours = DetectProgram(network, len(images), width=width, height=height).detect(list(images), thresh=0, nms=0)
    errors = []
    for all_boxes, all_scores in in_each_runtime(
        export_model(network, None, ExportOptions(width=width, height=height)), as_blob(images)
    ):
        assert np.abs(all_scores[0] - all_scores[1]).max() > 100 * TOLERANCE  # The image matters.
        for found, boxes, scores in zip(ours, all_boxes, all_scores, strict=True):
            expected = np.zeros_like(scores)
            expected[found.predictions, found.classes] = found.scores
            errors += assert_close(scores.clip(0), expected), assert_close(boxes[found.predictions], found.boxes)
    return max(errors)


def check_detections(network, images, thresh, nms=0.45):
    ours = DetectProgram(network, len(images)).detect(list(images), thresh, nms)
    for (tables,) in in_each_runtime(
        export_model(network, None, ExportOptions(suppression=NmsOptions(nms, thresh))), as_blob(images)
    ):
        for found, table in zip(ours, tables, strict=True):
            kept, rest = table[: len(found)], table[len(found) :]
            assert not rest.any()
            assert (np.diff(kept[:, 4]) <= 0).all()
            by_class = kept[np.argsort(kept[:, 5], kind="stable")]
            assert_close(by_class, np.column_stack([found.boxes, found.scores, found.classes]))
    return ours
