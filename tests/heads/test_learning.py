"""Each head trains a small network, by plain SGD with momentum, to read images that it has not seen."""

import numpy as np
import pytest

from darknet_cli.backends.program import Program
from darknet_cli.inference.detect_program import DetectProgram
from darknet_cli.inference.forward import Forward
from darknet_cli.planner.differentiate import differentiate
from tests.heads.geometry import overlap, write_tree
from tests.heads.harness import lowered, section, write_inputs

BATCH, SIZE = 16, 16
BODY = section("convolutional", filters=32, size=8, stride=4, padding=2, activation="leaky")


def linear(filters):
    return section("convolutional", filters=filters, activation="linear")


def squares(rng, count=BATCH):
    """Images with one square each, red (class 0) or green (class 1), and its box."""
    images, ground_truth = np.zeros((count, SIZE, SIZE, 3), np.float32), []
    for image in images:
        label, side = rng.integers(2), rng.choice([5, 7])
        left, top = rng.integers(SIZE - side + 1, size=2)
        image[top : top + side, left : left + side, label] = 1
        ground_truth.append([(label, (left + side / 2) / SIZE, (top + side / 2) / SIZE, side / SIZE, side / SIZE)])
    return images, ground_truth


def trained(layers, make_inputs, rate, steps=400):
    network, scope = lowered(layers, (BATCH, SIZE, SIZE, 3), True)
    differentiate(scope.graph)
    program, store, rng = Program(scope.graph, [], network.store), network.store, np.random.default_rng(0)
    velocity = summed = 0
    for step in range(steps):
        write_inputs(program, **make_inputs(rng))
        program.run()
        summed, before = store.read_gradients(), summed
        velocity = 0.9 * velocity + summed - before
        store.write_weights(store.read_weights() + rate * (1 - step / steps) / BATCH * velocity)
    return network


def with_boxes(rng):
    return dict(zip(("input", "boxes"), squares(rng), strict=True))


DETECTORS = {
    "yolo": (linear(7) + section("yolo", classes=2, anchors=[6, 6]), 0.02),
    "yolo-ciou": (linear(7) + section("yolo", classes=2, anchors=[6, 6], iou_loss="ciou", iou_normalizer=0.07), 0.02),
    "gaussian": (linear(11) + section("Gaussian_yolo", classes=2, anchors=[6, 6], max_delta=0.3), 0.02),
    "region": (linear(7) + section("region", classes=2, anchors=[1.5, 1.5], softmax=1, object_scale=5), 0.02),
    "detection": (
        section("connected", output=16 * 12, activation="linear")
        + section("detection", classes=2, coords=4, side=4, num=2, sqrt=1, noobject_scale=0.5),
        0.01,
    ),
    "2015": (
        section("connected", output=16 * 7, activation="linear")
        + section("detection", classes=3, coords=4, rescore=0)
        + "[cost]\n",
        0.003,
    ),
}


@pytest.mark.parametrize("name", DETECTORS)
def test_detectors_find_squares(name):
    layers, rate = DETECTORS[name]
    network = trained(BODY + layers, with_boxes, rate)
    images, ground_truth = squares(np.random.default_rng(1), 40)
    hits = 0
    for found, [(label, *box)] in zip(
        DetectProgram(network, 40).detect(list(np.uint8(255 * images)), 0.2), ground_truth, strict=True
    ):
        best = found.scores.argmax() if found else None
        hits += bool(found) and found.classes[best] == label and overlap(found.boxes[best], box) > 0.5
    assert hits >= 30


def with_targets(targets):
    def make_inputs(rng):
        images, ground_truth = squares(rng)
        return {"input": images, "targets": targets[[rows[0][0] for rows in ground_truth]]}

    return make_inputs


@pytest.mark.parametrize("head", ["softmax", "logistic", "sse", "smooth", "L1", "tree"])
def test_losses_tell_red_from_green(head, tmp_path):
    targets, layers = np.eye(2), section(head) if head in ("softmax", "logistic") else section("cost", type=head)
    if head == "tree":
        layers, targets = section("softmax", tree=write_tree(tmp_path)), np.full((2, 11), -1234)
        targets[0, :5], targets[1, [0, 1, 5, 6]] = (1, 0, 0, 0, 1), (0, 1, 0, 1)
    network = trained(BODY + "[avgpool]\n" + linear(targets.shape[1]) + layers, with_targets(targets), 0.1, 200)
    test = with_targets(targets)(np.random.default_rng(1))
    outputs = Forward(network, BATCH).floats(test["input"]).reshape(BATCH, -1)
    assert np.abs(outputs - test["targets"])[test["targets"] >= 0].max() < 0.35


def with_instances(rng):
    """The red square of one image and the green one of another, as two instances of one class."""
    images = squares(rng)[0].max(axis=-1, keepdims=True) * (1, 0, 0)
    images[..., 1] = squares(rng)[0].max(axis=-1) * (1 - images[..., 0])
    classes = np.tile([0, 0, *[-1] * 88], (BATCH, 1))
    return {"input": images, "classes": classes, "masks": np.pad(images, [(0, 0)] * 3 + [(0, 87)])}


def test_iseg_finds_instances_and_separates_their_embeddings():
    network = trained(linear(3) + section("iseg", classes=1, ids=2), with_instances, 0.1, 200)
    background, red, green = Forward(network, 1, 3, 1).floats([[0, 0, 0], [1, 0, 0], [0, 1, 0]])[0, :, 0].T
    assert background[0] < 0.1 < 0.9 < min(red[0], green[0])
    assert np.abs(red[1:] - green[1:]).min() > 1.5
    assert np.abs(background[1:]).max() < 0.1


def with_tracks(rng):
    """One class, in which the colour is the object's identity. Both colours lie on a bright, noisy background."""
    images, ground_truth = squares(rng)
    images[..., 2] = rng.uniform(0, 2, (BATCH, 1, 1))
    return {"input": images, "boxes": [[(0, *box, track)] for [(track, *box)] in ground_truth]}


def test_contrastive_clusters_the_embeddings_of_a_track():
    layers = BODY + linear(6) + section("yolo", classes=1, anchors=[6, 6], onlyforward=1) + section("route", layers=0)
    layers += linear(8) + section("contrastive", yolo_layer=2, contrastive_neg_max=100, temperature=0.5, max_delta=1)
    test = with_tracks(np.random.default_rng(1))
    _, x, y, _, _, tracks = np.array(test["boxes"])[:, 0].T

    def margin(steps):
        outputs = Forward(trained(layers, with_tracks, 0.02, steps), BATCH).floats(test["input"])
        z = outputs[range(BATCH), :, (4 * y).astype(int), (4 * x).astype(int)]
        z /= np.linalg.norm(z, axis=1, keepdims=True)
        return (z @ z.T)[np.equal.outer(tracks, tracks)].min() - (z @ z.T)[np.not_equal.outer(tracks, tracks)].max()

    assert margin(0) < 0 < 0.3 < margin(200)
