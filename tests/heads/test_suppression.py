import numpy as np
import pytest

from darknet_cli.backends.device import Device, open_backend
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.postprocess import suppress
from tests.heads.harness import detect, normal, section


def naive(detections, limit, exponent=None, aspect=1.0):
    """The rows that survive, by class and descending score."""
    boxes, kept = detections.boxes * np.array([aspect, 1, aspect, 1]), []
    low, high = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2
    areas, alive = boxes[:, 2:].prod(axis=1), np.ones(len(detections), bool)
    for row in np.lexsort((detections.predictions, -detections.scores, detections.classes)):
        if alive[row]:
            kept.append(row)
            shared = (np.minimum(high, high[row]) - np.maximum(low, low[row])).clip(0).prod(axis=1)
            overlaps = shared / (areas + areas[row] - shared)
            if exponent:
                diagonals = np.square(np.maximum(high, high[row]) - np.minimum(low, low[row])).sum(axis=1)
                overlaps -= (np.square(boxes[:, :2] - boxes[row, :2]).sum(axis=1) / diagonals) ** exponent
            alive &= (overlaps <= limit) | (detections.classes != detections.classes[row])
    return kept


def assert_rows(kept, detections, rows):
    for name in ("predictions", "classes", "scores", "boxes"):
        assert np.array_equal(getattr(kept, name), getattr(detections, name)[rows]), name


def scattered(count, classes, seed=0):
    """Sizes from specks to twice the image, centres beyond its edges, and many equal scores."""
    rng = np.random.default_rng(seed)
    sizes = np.exp(rng.uniform(-5, 0.5, (count, 1)) + rng.uniform(-0.5, 0.5, (count, 2)))
    boxes = np.hstack([rng.uniform(-0.1, 1.1, (count, 2)), sizes]).astype(np.float32)
    scores = rng.integers(1, 500, count).astype(np.float32) / 500
    return Detections(boxes, rng.choice(classes, count).astype(np.int32), scores, np.arange(count, dtype=np.int32))


@pytest.mark.parametrize("limit", [1e-6, 0.1, 0.45, 0.7, 1.5])
@pytest.mark.parametrize(("count", "classes"), [(1, [4]), (2, [0]), (64, [0]), (300, [1, 7, 900]), (2048, [3])])
def test_given_boxes_match_the_naive_method(count, classes, limit):
    detections = scattered(count, classes)
    assert_rows(suppress(detections, limit, open_backend(Device())), detections, naive(detections, limit))


def test_a_hundred_thousand_boxes_lose_only_their_duplicates():
    centres = (np.stack(np.divmod(np.arange(50_000), 250), axis=1) + 0.5) / 250
    boxes = np.hstack([centres, np.full_like(centres, 0.003)])
    boxes = np.vstack([boxes, boxes * (1, 1, 0.9, 1.1)]).astype(np.float32)
    scores = np.random.default_rng(0).permutation(100_000).astype(np.float32) + 1
    detections = Detections(boxes, np.zeros(100_000, np.int32), scores, np.arange(100_000, dtype=np.int32))
    kept = suppress(detections, 0.45, open_backend(Device()))
    assert np.array_equal(kept.scores, np.sort(scores.reshape(2, -1).max(axis=0))[::-1])


@pytest.mark.parametrize(
    ("kind", "exponent", "aspect"),
    [("default", None, 1.0), ("greedynms", 0.6, 1.0), ("diounms", 0.9, 1.0), ("diounms", 0.9, 3.0)],
)
def test_all_heads_and_images_of_a_batch(kind, exponent, aspect):
    keys = {"classes": 3, "num": 4, "anchors": [2, 3, 4, 2, 5, 5, 9, 7], "nms_kind": kind, "beta_nms": 0.9}
    cfg = section("yolo", mask=[0, 1], **keys) + section("maxpool", stride=2) + section("yolo", mask=[2, 3], **keys)
    x = normal(np.random.default_rng(1), 3, 12, 14, 16) * np.float32(0.6)
    x[1, ..., 4::8] = -9  # Nothing at all in the middle image's first head.
    for kept, detections in zip(detect(cfg, x, 0.2, 0.4, aspect=aspect), detect(cfg, x, 0.2), strict=True):
        assert len(kept) < len(detections)
        assert_rows(kept, detections, naive(detections, 0.4, exponent, aspect))


def test_there_is_room_for_every_class_of_every_prediction():
    x = normal(np.random.default_rng(1), 2, 9, 9, 25)
    assert [len(detections) for detections in detect(section("yolo", classes=20), x, 0.0)] == [81 * 20] * 2
