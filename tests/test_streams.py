"""Lists that go through several replicas of a program at once."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from darknet_cli.backends.device import Device
from darknet_cli.inference.batching import MAX_QUEUED_BYTES, BatchPlan, plan_batches, run_batched
from darknet_cli.inference.classifier import ClassificationPredictor
from darknet_cli.inference.detector import DetectionPredictor, DetectOptions
from darknet_cli.inference.pipeline import predict
from darknet_cli.network.network import Network
from tests.heads.harness import architecture, section

BODY = section("convolutional", filters=32, size=3, stride=4, pad=1, batch_normalize=1, activation="leaky") * 2
DETECTOR = (
    BODY + section("convolutional", filters=7, activation="linear") + section("yolo", classes=2, anchors=[40, 30])
)
CLASSIFIER = BODY + section("avgpool") + section("softmax")


def network(layers, threads):
    return Network.load(architecture(layers, (1, 192, 192, 3)), device=Device(False, threads), seed=1, quiet=True)


def images(count):
    random = np.random.default_rng(0)
    return [random.integers(256, size=(40 + n % 3, 50 + n % 5, 3), dtype=np.uint8) for n in range(count)]


def change_weights(net):
    net.store.write_weights(np.abs(net.store.read_weights()) * 0.5 + 0.01)


@pytest.mark.parametrize("threads", [2, 3, 18])
def test_a_list_gives_each_images_own_boxes_in_order_and_follows_the_weights(threads):
    net, shown = network(DETECTOR, threads), images(41)
    assert plan_batches(net, len(shown)).streams == {2: 2, 3: 3, 18: 9}[threads]
    predictor = DetectionPredictor(net, DetectOptions(thresh=0.05, nms=0))
    for _ in range(2):
        for image, detections in zip(shown, predict(predictor, shown), strict=True):
            (alone,) = predict(predictor, [image])
            assert len(detections) == len(alone) > 0
            assert_allclose(detections.scores, alone.scores, rtol=1e-4)
        change_weights(net)


def test_a_list_gives_each_images_own_scores_in_order():
    net, shown = network(CLASSIFIER, 3), images(30)
    predictor = ClassificationPredictor(net)
    assert plan_batches(net, len(shown)).streams == 3
    assert_allclose(
        predict(predictor, shown), np.concatenate([predict(predictor, [each]) for each in shown]), atol=1e-5
    )


def test_lists_of_any_length_need_three_plans():
    small = Network.load(architecture(CLASSIFIER, (1, 32, 32, 3)), device=Device(False, 4), seed=1, quiet=True)
    assert {plan_batches(small, count) for count in range(1000)} == {
        BatchPlan(1, 1),
        BatchPlan(32, 1),
        BatchPlan(32, 4),
    }


def test_many_streams_hold_few_large_images():
    large, taken = np.broadcast_to(np.uint8(0), (720, 1280, 3)), []
    results = run_batched(list, ((taken.append(n), large) for n in range(2000)), BatchPlan(32, 16))
    next(results)
    assert len(taken) * large.nbytes < 1.5 * MAX_QUEUED_BYTES
    assert sum(1 for _ in results) == 1999


def test_a_short_list_and_a_recurrent_network_keep_to_one_stream():
    assert plan_batches(network(DETECTOR, 4), 5).streams == 1
    remembering = BODY + section("crnn", output=8, hidden=8, pad=1) + section("avgpool")
    assert plan_batches(network(remembering, 4), 1000) == BatchPlan(1, 1)
