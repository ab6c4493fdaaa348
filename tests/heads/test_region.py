import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.heads.geometry import (
    PARENTS,
    cell_of,
    focal,
    overlap,
    path_of,
    sigmoid,
    size_overlap,
    softmax,
    tree_softmax,
    write_tree,
)
from tests.heads.harness import detect, normal, random_ground_truth, section, train_step

ANCHORS, GRID, CLASSES = np.array([[1, 1.2], [2.5, 1.5], [2, 3]]), np.array([5, 4]), len(PARENTS)
BASE = {"classes": CLASSES, "num": 3, "anchors": ANCHORS, "object_scale": 5, "noobject_scale": 0.7, "class_scale": 1.5}


class Reference:
    def __init__(self, x, keys):
        self.keys, self.output = keys, x.astype(float).reshape(4, 5, 3, -1)
        self.output[..., 4] = sigmoid(self.output[..., 4])
        if "tree" in keys or "softmax" in keys:
            self.output[..., 5:] = (tree_softmax if "tree" in keys else softmax)(self.output[..., 5:])
        self.places, self.delta, self.overlaps = list(np.ndindex(4, 5, 3)), np.zeros_like(self.output), []

    def box(self, place):
        t = self.output[place]
        return np.concatenate([(sigmoid(t[:2]) + place[1::-1]) / GRID, np.exp(t[2:4]) * ANCHORS[place[2]] / GRID])

    def probability(self, place, node):
        return self.output[place][5:][path_of(node) if "tree" in self.keys else [node]].prod()

    def class_grad(self, place, label, scale=1.0):
        p, delta = self.output[place][5:], self.delta[place][5:]
        scale *= 1.5 * (focal(p[label]) if "focal_loss" in self.keys else 1)
        for node in path_of(label) if "tree" in self.keys else [label]:
            group = np.equal(PARENTS, PARENTS[node]) | ("tree" not in self.keys)
            delta[group] = scale * (np.eye(CLASSES)[node] - p)[group]

    def box_grad(self, place, gt, scale):
        t, s = self.output[place], sigmoid(self.output[place][:2])
        self.delta[place][:2] = scale * (gt[:2] * GRID - place[1::-1] - s) * s * (1 - s)
        self.delta[place][2:4] = scale * (np.log(gt[2:] * GRID / ANCHORS[place[2]]) - t[2:4])

    def objectness_grad(self, place, target, scale):
        o = self.output[place][4]
        self.delta[place][4] = scale * (target - o) * o * (1 - o)

    def backward(self, ground_truth, seen):
        keys, classfix = self.keys, self.keys.get("classfix", 0)
        for place in self.places:
            best, label = max(((overlap(self.box(place), gt), label) for label, *gt in ground_truth), default=(0, 0))
            ignored = classfix >= 0 and best > keys.get("thresh", 0.5)
            self.objectness_grad(place, best * (classfix < 0), 0 if ignored else 0.7)
            if ignored and classfix:
                self.class_grad(place, label, self.output[place][4] if classfix == 2 else 1)
            if seen < 12800:
                self.box_grad(place, np.concatenate([np.add(place[1::-1], 0.5) / GRID, ANCHORS[place[2]] / GRID]), 0.01)
        for label, *gt in ground_truth:
            cell = cell_of(*gt[:2], *GRID)
            sizes = ANCHORS / GRID if "bias_match" in keys else [self.box((*cell, n))[2:] for n in range(3)]
            place = (*cell, np.argmax([size_overlap(size, gt) for size in sizes]))
            self.overlaps.append(overlap(self.box(place), gt))
            self.box_grad(place, np.array(gt), keys.get("coord_scale", 1))
            self.objectness_grad(place, self.overlaps[-1] if "rescore" in keys else 1, 5)
            self.class_grad(place, label)
        return self.delta


def problem(keys, folder=None):
    rng = np.random.default_rng(5)
    keys = {**keys, "tree": write_tree(folder)} if "tree" in keys else keys
    x = normal(rng, 3, 4, 5, 3, 5 + CLASSES)
    x[..., 2:4] *= 0.5
    x[..., 5:] *= 2
    x = x.reshape(3, 4, 5, -1)
    cfg = section("region", **BASE, **keys)
    return cfg, x, random_ground_truth(rng, (20, 0, 3), CLASSES), [Reference(image, keys) for image in x]


@pytest.mark.parametrize("seen", [0, 12800])
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"softmax": 1, "bias_match": 1, "rescore": 1, "thresh": 0.3, "coord_scale": 2},
        {"softmax": 1, "focal_loss": 1},
        *({"softmax": 1, "thresh": 0.3, "classfix": classfix} for classfix in (-1, 1, 2)),
        {"tree": 1},
    ],
    ids=str,
)
def test_output_delta_and_cost(keys, seen, tmp_path):
    cfg, x, ground_truth, references = problem(keys, tmp_path)
    result = train_step(cfg, x, boxes=ground_truth, seen=seen)
    delta = np.array([reference.backward(rows, seen) for reference, rows in zip(references, ground_truth, strict=True)])
    assert_allclose(result.output.ravel(), np.ravel([reference.output for reference in references]), atol=1e-6)
    assert_allclose(result.delta.ravel(), delta.ravel(), atol=1e-5)
    assert result.readings[0].cost == pytest.approx(np.sum(delta**2), rel=1e-5)
    pattern = r"Region Avg IOU: (\S+), Class: \S+, Obj: \S+, No Obj: (\S+), Avg Recall: (\S+),  count: 23"
    overlaps = np.concatenate([reference.overlaps for reference in references])
    expected = overlaps.mean(), sigmoid(x[..., 4 :: 5 + CLASSES]).mean(), np.mean(overlaps > 0.5)
    assert_allclose(np.array(re.fullmatch(pattern, result.readings[0].line).groups(), float), expected, atol=1e-5)


def test_a_label_without_a_box_trains_the_likeliest_prediction_only(tmp_path):
    cfg, x, ground_truth, (boxed, boxless, _) = problem({"tree": 1}, tmp_path)
    delta = train_step(cfg, x[:2], boxes=[ground_truth[0], [(9, *[999999] * 4)]], seen=0).delta
    best = max(boxless.places, key=lambda place: boxless.output[place][4] * boxless.probability(place, 9))
    for place in boxless.places:
        boxless.objectness_grad(place, 0, 0.7 * (place != best))
    boxless.class_grad(best, 9)
    assert_allclose(delta.ravel(), np.ravel([boxed.backward(ground_truth[0], 0), boxless.delta]), atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "class_map"),
    [({}, None), ({"softmax": 1}, None), ({"softmax": 1, "classfix": -1}, None), ({"tree": 1}, [10, 2, 1])],
    ids=str,
)
def test_boxes(keys, class_map, tmp_path):
    cfg, x, _, (reference, *_) = problem(keys, tmp_path)
    found, objectness = detect(cfg, x, 0.2, class_map=class_map)[0], reference.output[..., 4].reshape(-1, 1)
    scores = [[reference.probability(place, k) for k in class_map or range(CLASSES)] for place in reference.places]
    scores *= objectness * (objectness >= 0.5 if "classfix" in keys else 1)
    assert 0 < len(found) == (scores > 0.2).sum()
    assert_allclose(found.scores, scores[found.predictions, found.classes], rtol=1e-5)
    assert_allclose(found.boxes, [reference.box(reference.places[n]) for n in found.predictions], atol=1e-5)


@pytest.mark.parametrize("hier", [0, 0.2, 0.5, 1])
def test_a_tree_is_descended_as_far_as_hier_allows(hier, tmp_path):
    cfg, x, _, (reference, *_) = problem({"tree": 1}, tmp_path)
    expected = {}
    for number, place in enumerate(reference.places):
        node, product = -1, 1
        while node in PARENTS:
            child = max(np.flatnonzero(np.equal(PARENTS, node)), key=lambda k: reference.probability(place, k))
            product *= reference.probability(place, child)
            node = child if product > hier or node < 0 else node
            if product <= hier:
                break
        if reference.output[place][4] > 0.4:
            expected[number] = node
    found = detect(cfg, x, 0.4, hier=hier)[0]
    assert dict(zip(found.predictions, found.classes, strict=True)) == expected
    assert_allclose(found.scores, reference.output[..., 4].ravel()[found.predictions], rtol=1e-5)
