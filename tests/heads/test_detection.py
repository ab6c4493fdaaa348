import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.heads.geometry import cell_of, overlap, sigmoid, softmax
from tests.heads.harness import detect, normal, random_ground_truth, section, train_step

SIDE, CLASSES, NUM = 4, 3, 2
BASE = {"coords": 4, "side": SIDE, "classes": CLASSES, "num": NUM}
SCALES = {"object_scale": 2, "noobject_scale": 0.5, "class_scale": 3, "coord_scale": 5}


def blocks(flat):
    """Views of one image's classes, confidences and boxes."""
    parts = np.split(flat, [SIDE**2 * CLASSES, SIDE**2 * (CLASSES + NUM)])
    return parts[0].reshape(SIDE, SIDE, -1), parts[1].reshape(SIDE, SIDE, -1), parts[2].reshape(SIDE, SIDE, NUM, 4)


def first_in_each_cell(ground_truth, side):
    return {cell_of(*gt[:2], side, side): (label, np.array(gt)) for label, *gt in reversed(ground_truth)}


def box_of(code, cell, keys):
    return np.concatenate([(code[:2] + cell[::-1]) / SIDE, code[2:] ** (2 if "sqrt" in keys else 1)])


def reference(x, ground_truth, keys):
    output = x.astype(float).transpose(2, 0, 1).ravel()
    (classes, confidences, codes), delta = blocks(output), np.zeros_like(output)
    if "softmax" in keys:
        classes[:] = softmax(classes)
    of_classes, of_confidences, of_codes = blocks(delta)
    of_confidences[:] = -0.5 * confidences
    for cell, (label, gt) in first_in_each_cell(ground_truth, SIDE).items():
        boxes = np.array([box_of(code, cell, keys) for code in codes[cell]])
        overlaps = [overlap(box, gt) for box in boxes]
        best = np.argmax(overlaps) if any(overlaps) else np.linalg.norm(boxes - gt, axis=1).argmin()
        best = int(gt[2] * gt[3] < 0.1) if "forced" in keys else best
        target = np.concatenate([gt[:2] * SIDE - cell[::-1], gt[2:] ** (0.5 if "sqrt" in keys else 1)])
        of_classes[cell] = 3 * (np.eye(CLASSES)[label] - classes[cell])
        of_confidences[cell][best] = 2 * ((overlaps[best] if "rescore" in keys else 1) - confidences[cell][best])
        of_codes[cell][best] = 5 * (target - codes[cell][best])
    return output, delta


def problem(keys):
    rng = np.random.default_rng(2)
    x = normal(rng, 3, 2, 4, SIDE**2 * (CLASSES + 5 * NUM) // 8) * np.float32(0.5)
    return section("detection", **BASE, **SCALES, **keys), x, random_ground_truth(rng, (20, 0, 3), CLASSES)


@pytest.mark.parametrize("keys", [{}, {"sqrt": 1, "rescore": 1}, {"softmax": 1, "sqrt": 1, "forced": 1}], ids=str)
def test_output_delta_cost_and_boxes(keys):
    cfg, x, ground_truth = problem(keys)
    result = train_step(cfg, x, boxes=ground_truth, seen=0)
    outputs, deltas = zip(*(reference(*pair, keys) for pair in zip(x, ground_truth, strict=True)), strict=True)
    assert_allclose(result.output.ravel(), np.ravel(outputs), atol=1e-6)
    assert_allclose(result.delta.transpose(0, 3, 1, 2).ravel(), np.ravel(deltas), atol=1e-5)
    assert result.readings[0].cost == pytest.approx(np.square(deltas).sum(), rel=1e-5)
    assert result.readings[0].line.endswith(
        f"count: {sum(len(first_in_each_cell(rows, SIDE)) for rows in ground_truth)}"
    )

    found, (classes, confidences, codes) = detect(cfg, x, 0.1)[2], blocks(outputs[2])
    scores = (confidences[..., None] * classes[:, :, None]).reshape(-1, CLASSES)
    boxes = np.array([box_of(codes[place], place[:2], keys) for place in np.ndindex(SIDE, SIDE, NUM)])
    assert 0 < len(found) == (scores > 0.1).sum()
    assert_allclose(found.scores, scores[found.predictions, found.classes], rtol=1e-5)
    assert_allclose(found.boxes, boxes[found.predictions], atol=1e-6)


def test_random_draws_the_responsible_box_only_at_first():
    cfg, x, ground_truth = problem({"random": 1})

    def chosen(seen, seed):
        delta = train_step(cfg, x, boxes=ground_truth, seen=seen, seed=seed).delta
        return blocks(delta[0].transpose(2, 0, 1).ravel())[2].any(axis=-1)

    assert np.array_equal(chosen(64000, 1), blocks(reference(x[0], ground_truth[0], {})[1])[2].any(axis=-1))
    assert not np.array_equal(chosen(0, 1), chosen(0, 2))
    assert np.array_equal(chosen(0, 1).sum(axis=-1), chosen(64000, 1).sum(axis=-1))


def reference_2015(cells, ground_truth, rescore):
    """The output at inference, the cost and δ. Without `rescore`, the third class is the background."""
    scale, classes, codes = np.split(cells.astype(float), [rescore, rescore + 3], axis=-1)
    output = np.concatenate([scale * classes, codes] if rescore else [softmax(classes), sigmoid(codes)], axis=-1)
    targets, mask = np.zeros_like(output), np.zeros((7, 7, 1))
    targets[..., 2] = not rescore
    owners = first_in_each_cell(ground_truth, 7)
    for (row, column), (label, (x, y, w, h)) in owners.items():
        targets[row, column], mask[row, column] = [*np.eye(3)[label], 7 * y - row, 7 * x - column, h, w], 1
    errors = targets - output
    errors[..., 3:] *= mask
    cost, of_classes, of_codes = np.sum(errors**2), errors[..., :3], errors[..., 3:]
    if rescore:
        return (
            output,
            cost,
            np.concatenate([(of_classes * classes).sum(-1, keepdims=True), scale * of_classes, of_codes], -1),
        )
    for (row, column), (label, _) in owners.items():
        around = np.s_[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2, label]
        of_classes[around] *= targets[around]
    return output, cost, np.concatenate([of_classes, of_codes * output[..., 3:] * (1 - output[..., 3:])], -1)


@pytest.mark.parametrize("rescore", [0, 1])
def test_the_early_yolo_head_of_2015(rescore):
    rng = np.random.default_rng(4)
    cfg = section("detection", classes=3, coords=4, **({} if rescore else {"rescore": 0})) + "[cost]\n"
    cells, ground_truth = normal(rng, 2, 7, 7, 7 + rescore), random_ground_truth(rng, (14, 1), 2)
    outputs, costs, deltas = zip(*map(reference_2015, cells, ground_truth, [rescore] * 2), strict=True)
    result = train_step(cfg, cells.reshape(2, 1, 1, -1), boxes=ground_truth)
    assert_allclose(result.delta.ravel(), np.ravel(deltas), atol=1e-5)
    assert [reading.cost for reading in result.readings] == [pytest.approx(sum(costs), rel=1e-5)]

    found, output = detect(cfg, cells.reshape(2, 1, 1, -1), 0.4)[0], outputs[0].reshape(49, 7)
    (rows, columns), (y, x, h, w) = np.divmod(found.predictions, 7), output[found.predictions, 3:].T
    assert 0 < len(found) == (output[:, : 2 + rescore] > 0.4).sum()
    assert_allclose(found.scores, output[found.predictions, found.classes], rtol=1e-5)
    assert_allclose(found.boxes.T, [(columns + x) / 7, (rows + y) / 7, w, h], atol=1e-6)
