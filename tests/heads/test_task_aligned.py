"""Task-aligned assignment and its loss, against a float64 reference and its central differences."""

import numpy as np
import pytest

from darknet_cli.layers.heads.task_aligned import TOP_K, WEIGHTS
from tests.heads.harness import normal, random_ground_truth, section, train_step

CLASSES, SIDE, FIELDS = 3, 6, 8
ANCHORS = np.array([[1, 2], [2, 1.5], [4, 3]])
MASKS = [0, 1], [2]


def layers(scale, new_coords):
    """Two anchors on the input's first channels, and one on every second pixel of its last."""
    keys = {"classes": CLASSES, "num": 3, "anchors": ANCHORS, "scale_x_y": scale, "new_coords": new_coords}
    heads = [section("yolo", mask=mask, assigner="task_aligned", **keys) for mask in MASKS]
    copy, part = section("activation"), lambda group: section("route", layers=0, groups=3, group_id=group)
    fine = part(0) + part(1) + section("route", layers=[-2, -1]) + heads[0]
    return copy + fine + part(2) + section("maxpool", size=1, stride=2) + heads[1]


def decoded(x, scale, new_coords):
    """For one image: boxes, probabilities, and each prediction's cell centre and reach."""
    parts = []
    for values, mask in zip((x[..., : 2 * FIELDS], x[::2, ::2, 2 * FIELDS :]), MASKS, strict=True):
        side = len(values)
        values = values.reshape(side, side, len(mask), FIELDS)
        p = values if new_coords else 1 / (1 + np.exp(-values))
        cells = np.broadcast_to((np.indices((side, side)).T + 0.5)[:, :, None] / side, p[..., :2].shape)
        sizes = ANCHORS[mask] / SIDE * (4 * p[..., 2:4] ** 2 if new_coords else np.exp(values[..., 2:4]))
        reach = np.full_like(p[..., :1], scale / 2 / side)
        parts.append(np.concatenate([cells + (p[..., :2] - 0.5) * scale / side, sizes, p[..., 4:], cells, reach], -1))
    return np.split(np.concatenate([part.reshape(-1, FIELDS + 3) for part in parts]), [4, FIELDS, FIELDS + 2], 1)


def iou_and_diagonal(boxes, gt):
    low, high = (np.broadcast_arrays(*(b[..., :2] + s * b[..., 2:] / 2 for b in (boxes, gt))) for s in (-1, 1))
    shared = (np.min(high, 0) - np.max(low, 0)).clip(0).prod(-1)
    union = boxes[..., 2:].prod(-1) + gt[..., 2:].prod(-1) - shared
    return shared / union, np.square(np.max(high, 0) - np.min(low, 0)).sum(-1)


def assign(x, rows, *head):
    """Each prediction's label row, target, and the diagonal that the gradient holds constant."""
    boxes, p, cells, reach = decoded(x, *head)
    if not len(rows):
        return np.ones((len(boxes), 5)), np.zeros(len(boxes)), np.ones(len(boxes))
    iou = np.maximum(1e-3, iou_and_diagonal(boxes, rows[:, None, 1:])[0])
    near = (np.abs(rows[:, None, 1:3] - cells) <= reach).all(-1)
    metric = near * iou**6 * np.sqrt(p[:, 0] * p[:, 1 + rows[:, 0].astype(int)].T)
    claims = near & (metric >= np.sort(metric)[:, -TOP_K, None])
    owner = (iou * claims).argmax(0)
    own = claims & (owner == np.arange(len(rows))[:, None])
    best = np.maximum(0.1, (iou * own).max(1, keepdims=True))
    targets = metric * own / (metric * own).max(1, keepdims=True).clip(1e-300) * best
    return rows[owner], targets.sum(0), iou_and_diagonal(boxes, rows[owner, 1:])[1]


def image_loss(x, assignment, *head):
    (boxes, p, _, _), (rows, targets, diagonal) = decoded(x, *head), assignment
    wanted = np.column_stack([targets, np.eye(CLASSES)[rows[:, 0].astype(int)]])
    entropy = -wanted * np.log(p) - (1 - wanted) * np.log(1 - p)
    diou = iou_and_diagonal(boxes, rows[:, 1:])[0] - np.square(boxes[:, :2] - rows[:, 1:3]).sum(1) / diagonal
    positives = WEIGHTS.box * (1 - diou) + WEIGHTS.classes * entropy[:, 1:].sum(1)
    return WEIGHTS.objectness * entropy[:, 0].sum() + targets @ positives


@pytest.mark.parametrize("head", [(3, 0), (1.05, 0), (2, 1)])
def test_delta_is_the_negative_gradient_of_the_reference(head):
    rng = np.random.default_rng(3)
    x, truths = normal(rng, 3, SIDE, SIDE, 3 * FIELDS) * 0.7, random_ground_truth(rng, [7, 0, 1], CLASSES)
    x = 1 / (1 + np.exp(-x)) if head[1] else x
    result, x = train_step(layers(*head), x, boxes=truths), x.astype(float)
    assignments = [assign(image, np.array(rows), *head) for image, rows in zip(x, truths, strict=True)]
    scale = len(x) / sum(targets.sum() for _, targets, _ in assignments)
    loss = scale * sum(image_loss(image, each, *head) for image, each in zip(x, assignments, strict=True))
    assert np.mean([stats.cost for stats in result.readings]) == pytest.approx(loss, rel=1e-4)
    for image, assignment, delta in zip(x, assignments, result.delta, strict=True):
        for field in range(FIELDS):
            step = 1e-6 * rng.normal(size=image.shape) * (np.arange(3 * FIELDS) % FIELDS == field)
            fall = image_loss(image - step, assignment, *head) - image_loss(image + step, assignment, *head)
            assert np.vdot(delta, step) * 1e6 == pytest.approx(scale * fall / 2 * 1e6, rel=1e-3, abs=1e-4)


def test_a_box_that_no_prediction_overlaps_is_still_learnt():
    x = np.zeros((1, SIDE, SIDE, 3 * FIELDS), np.float32)
    x.reshape(-1, FIELDS)[:, 2:4] = -20
    delta = train_step(layers(3, 0), x, boxes=[[(1, 0.99, 0.01, 0.001, 0.001)]]).delta.reshape(-1, FIELDS)
    assert np.isfinite(delta).all() and delta[:, 6].max() > 0.01 and delta[:, 0].max() > 0.01
