import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.heads.geometry import overlap, sigmoid
from tests.heads.harness import detect, normal, random_ground_truth, section, train_step
from tests.heads.yolo_reference import YoloReference

BASE = {"classes": 19, "num": 4, "mask": [1, 3, 2], "anchors": [0.6, 0.5, 1, 1.5, 2.5, 1, 2.5, 2.5]}
EVERYWHERE = [
    *({"iou_loss": kind} for kind in ("mse", "iou", "giou", "diou", "ciou")),
    *({"iou_thresh": 0.4, "iou_thresh_kind": kind} for kind in ("iou", "giou", "diou", "ciou")),
    {"iou_loss": "ciou", "scale_x_y": 1.2, "max_delta": 0.3, "iou_normalizer": 0.4, "obj_normalizer": 2.5},
    {"max_delta": 0.1, "cls_normalizer": 0.3, "label_smooth_eps": 0.2},
    {"objectness_smooth": 1, "ignore_thresh": 0.3},
    {"truth_thresh": 0.45, "iou_thresh": 0.3},
    {"truth_thresh": 0.45, "objectness_smooth": 1, "counters_per_class": list(range(3, 22))},
    {"counters_per_class": list(range(3, 22)), "cls_normalizer": 0.5, "max_delta": 4, "iou_loss": "giou"},
]
CASES = [
    *((name, keys) for name in ("yolo", "Gaussian_yolo") for keys in EVERYWHERE),
    ("yolo", {"focal_loss": 1, "label_smooth_eps": 0.1}),
    ("yolo", {"new_coords": 1, "scale_x_y": 2}),
    ("yolo", {"new_coords": 1, "scale_x_y": 2, "iou_loss": "ciou"}),
    ("Gaussian_yolo", {"yolo_point": "left_top", "uc_normalizer": 0.3}),
    ("Gaussian_yolo", {"yolo_point": "right_bottom", "iou_loss": "giou"}),
]


def problem(name, keys):
    rng, keys = np.random.default_rng(3), {**BASE, **keys}
    x = normal(rng, 3, 4, 5, 3, 19 + (5 if name == "yolo" else 9)) * np.float32(0.7)
    x[:, ::2, :, :, -19:] -= 3  # No confident class, so these are never ignored.
    x = (sigmoid(x) if keys.get("new_coords") else x).reshape(3, 4, 5, -1)
    references = [YoloReference(image, name != "yolo", keys) for image in x]
    return section(name, **keys), x, random_ground_truth(rng, (25, 0, 4), 19), references


@pytest.mark.parametrize(("name", "keys"), CASES, ids=str)
def test_output_and_delta(name, keys):
    cfg, x, ground_truth, references = problem(name, keys)
    result = train_step(cfg, x, boxes=ground_truth)
    for image, reference in enumerate(references):
        reference.backward(ground_truth[image])
        assert_allclose(result.output[image].ravel(), reference.output.ravel(), atol=1e-6)
        assert_allclose(result.delta[image].ravel(), reference.delta.ravel(), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize(("name", "keys"), CASES[-5:], ids=str)
def test_boxes(name, keys):
    cfg, x, _, references = problem(name, keys)
    for found, reference in zip(detect(cfg, x, 0.2), references, strict=True):
        places = list(reference.places())
        scores = np.array([reference.scores(place) for place in places])
        assert 0 < len(found) == (scores > 0.2).sum()
        assert_allclose(found.scores, scores[found.predictions, found.classes], rtol=1e-5)
        assert_allclose(found.boxes, [reference.box(places[number]) for number in found.predictions], atol=1e-5)


def test_objectness_alone_ranks_proposals():
    cfg, x, _, references = problem("yolo", {})
    found = detect(cfg, x, 0.6, by_objectness=True)[2]
    objectness = references[2].output[..., 4].ravel()
    assert not found.classes.any()
    assert_allclose(found.scores, np.sort(objectness[objectness > 0.6])[::-1], rtol=1e-5)


@pytest.mark.parametrize("kind", ["mse", "giou", "ciou"])
def test_cost_and_log_line(kind):
    cfg, x, ground_truth, references = problem("yolo", {"iou_loss": kind, "obj_normalizer": 0.5, "delta_normalizer": 3})
    result = train_step(cfg, x, boxes=ground_truth)
    delta = np.array([reference.backward(rows).delta for reference, rows in zip(references, ground_truth, strict=True)])
    matches = [match for reference in references for match in reference.matches]
    total, classes = np.sum(delta**2), 0.5 * np.sum(delta[..., 4:] ** 2)
    agreement = np.mean([overlap(*match, "giou" if kind == "giou" else "iou") for match in matches])
    cost, line, to_stderr = result.readings[0]
    assert_allclose(result.delta.ravel(), 3 * delta.ravel(), rtol=1e-3, atol=1e-4)
    assert cost == pytest.approx(total if kind == "mse" else 0.75 * (1 - agreement) + classes, rel=1e-5)
    pattern = (
        rf"v3 \({kind.lstrip('c')} loss, Normalizer: \(iou: 0.75, obj: 0.50, cls: 1.00\) Region 0 Avg \(IOU: (\S+)\), "
        r"count: (\d+), class_loss = (\S+), iou_loss = (\S+), total_loss = (\S+) "
    )
    expected = (
        np.mean([overlap(*match) for match in matches]),
        len(matches),
        classes / 3,
        (total - classes) / 3,
        total / 3,
    )
    assert to_stderr
    assert_allclose(np.array(re.fullmatch(pattern, line).groups(), float), expected, rtol=1e-4)


def test_a_centre_on_the_far_edge_trains_the_last_cell():
    cfg, x, _, references = problem("yolo", {})
    ground_truth = [(2, 1.0, 1.0, 0.5, 0.6)]
    delta = train_step(cfg, x[:1], boxes=[ground_truth]).delta.reshape(4, 5, 3, -1)
    assert delta[3, 4, 1, 4] > 0
    assert_allclose(delta, references[0].backward(ground_truth).delta, atol=1e-5)


def test_a_full_table_of_boxes_and_unusable_labels():
    cfg, x, ground_truth, _ = problem("yolo", {})
    unusable = [(19, 0.5, 0.5, 0.5, 0.6), (1, 999999, 999999, 999999, 999999)]
    plain = train_step(cfg, x[:2], boxes=[ground_truth[2], ground_truth[2]])
    full = train_step(cfg + "max=6\n", x[:2], boxes=[unusable + ground_truth[2], ground_truth[2] + unusable])
    assert np.array_equal(plain.delta, full.delta)


def test_a_map_translates_labels(tmp_path):
    cfg, x, ground_truth, _ = problem("yolo", {})
    (tmp_path / "labels.map").write_text("\n".join(map(str, range(18, -1, -1))))
    mapped = train_step(cfg + f"map={tmp_path / 'labels.map'}\n", x, boxes=ground_truth)
    by_hand = train_step(cfg, x, boxes=[[(18 - label, *box) for label, *box in rows] for rows in ground_truth])
    assert np.array_equal(mapped.delta, by_hand.delta)


def test_an_overflowing_size_gives_a_finite_delta_and_no_box():
    cfg, x, ground_truth, _ = problem("yolo", {"iou_loss": "ciou"})
    x.reshape(3, 4, 5, 3, -1)[..., 2:4] = 200
    assert np.isfinite(train_step(cfg, x, boxes=ground_truth).delta).all()
    assert not any(detect(cfg, x, 0.1, 0.45))
