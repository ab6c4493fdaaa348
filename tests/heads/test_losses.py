import numpy as np
import pytest
from numpy.testing import assert_allclose

from darknet_cli.formats.tree import read_tree
from darknet_cli.layers.heads.hierarchy import absolute_probabilities
from tests.heads.geometry import PARENTS, path_of, sigmoid, softmax, tree_softmax, write_tree
from tests.heads.harness import normal, section, train_step

MASKED = -1234


@pytest.fixture
def rng():
    return np.random.default_rng(8)


def check(result, output, delta, *costs):
    assert_allclose(result.output, output, atol=1e-6)
    assert_allclose(result.delta, delta, atol=1e-5)
    assert [reading.cost for reading in result.readings] == pytest.approx([np.sum(cost) for cost in costs], rel=1e-5)


def planar_softmax(x, groups):
    planes = x.transpose(0, 3, 1, 2)
    return softmax(planes.reshape(len(x), groups, -1)).reshape(planes.shape).transpose(0, 2, 3, 1)


@pytest.mark.parametrize(
    ("keys", "shape", "function"),
    [
        ({}, (3, 1, 1, 37), softmax),
        ({"temperature": 3, "groups": 4}, (2, 1, 1, 20), lambda x: planar_softmax(x / 3, 4)),
        ({"groups": 3}, (2, 3, 2, 5), lambda x: planar_softmax(x, 3)),
        ({"spatial": 1}, (2, 3, 2, 5), softmax),
    ],
)
def test_softmax(keys, shape, function, rng):
    x, targets = normal(rng, *shape) + 500, rng.choice([0, 0, 0.25, 1], shape)
    p = function(x.astype(float))
    check(train_step(section("softmax", **keys), x, targets=targets), p, targets - p, -np.log(p[targets > 0]))


@pytest.mark.parametrize("noloss", [0, 1])
def test_a_cost_after_a_softmax_passes_without_the_jacobian(noloss, rng):
    x, targets = normal(rng, 4, 1, 1, 6), np.eye(6)[:4].reshape(4, 1, 1, 6)
    result, p = train_step(section("softmax", noloss=noloss) + "[cost]\n", x, targets=targets), softmax(x.astype(float))
    costs = -np.log(p[targets > 0]), (targets - p) ** 2
    check(result, p, (2 - noloss) * (targets - p), *costs[noloss:])


def test_a_tree_trains_only_the_groups_on_the_path(rng, tmp_path):
    x, targets = normal(rng, 1, 1, 1, 11), np.array([1, 0, 0, 1, 0, MASKED, MASKED, 0, 1, MASKED, MASKED])
    result = train_step(section("softmax", tree=write_tree(tmp_path)) + "[cost]\n", x, targets=targets)
    p = tree_softmax(x.astype(float))
    errors = (targets - p) * (targets != MASKED)
    check(result, p, 2 * errors, -np.log(p[..., targets == 1]), errors**2)


def test_absolute_probabilities(rng, tmp_path):
    p = tree_softmax(normal(rng, 3, len(PARENTS)))
    expected = np.transpose([p[:, path_of(node)].prod(axis=1) for node in range(len(PARENTS))])
    assert_allclose(absolute_probabilities(read_tree(write_tree(tmp_path)), p), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("keys", "formulas"),
    [
        ({"scale": 0.3}, lambda p, t: (0.3 * (t - p), (t - p) ** 2)),
        ({"type": "masked"}, lambda p, t: ((t - p) * (t != MASKED), (t - p) ** 2 * (t != MASKED))),
        (
            {"type": "smooth"},
            lambda p, t: ((t - p).clip(-1, 1), np.where(abs(t - p) < 1, (t - p) ** 2, 2 * abs(t - p) - 1)),
        ),
        ({"type": "L1"}, lambda p, t: (np.sign(t - p), abs(t - p))),
        ({"type": "seg", "noobj": 0.1}, lambda p, t: np.where(t == 0, 0.1, 1) * [t - p, (t - p) ** 2]),
        ({"type": "wgan"}, lambda p, t: (np.where(t > 0, 1, -1), np.where(t != 0, -p, p))),
        ({"thresh": 21}, lambda p, t: ((t - p) * (abs(t - p) >= 0.5), (t - p) ** 2)),
        ({"smooth": 0.21}, lambda p, t: (0.79 * t + 0.005 - p, (0.79 * t + 0.005 - p) ** 2)),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_cost(keys, formulas, rng):
    x = normal(rng, 2, 2, 1, 21)
    targets = rng.choice([0, 1, -0.5, MASKED if keys.get("type") == "masked" else 2], x.shape)
    check(train_step(section("cost", **keys), x, targets=targets), x, *formulas(x.astype(float), targets))


def test_logistic(rng):
    x, t = normal(rng, 2, 3, 2, 19), rng.uniform(size=(2, 3, 2, 19))
    p = sigmoid(x.astype(float))
    check(train_step("[logistic]\n", x, targets=t), p, t - p, -t * np.log(p) - (1 - t) * np.log(1 - p))


def test_iseg(rng):
    x, masks, classes = normal(rng, 2, 5, 6, 7), rng.uniform(size=(2, 5, 6, 90)) < 0.3, np.full((2, 90), -1)
    classes[0, :4], classes[1, :3], masks[0, ..., 2] = (2, 0, 1, 2), (1, -1, 2), False
    output = np.concatenate([sigmoid(x[..., :3]), x[..., 3:]], axis=-1).astype(float)
    delta = -output * ([1] * 3 + [0.1] * 4)
    for image, instances in enumerate(([0, 1, 3], [0])):
        for own in instances:
            inside, label = masks[image, ..., own], classes[image, own]
            delta[image, inside, label] += delta[image, inside, label] < 0
            for other in instances:
                towards = np.sign(x[image, masks[image, ..., other], 3:].mean(axis=0) - x[image, inside, 3:])
                delta[image, inside, 3:] += (0.1 if other == own else -0.1) * towards
    delta[..., 3:] *= 0.01
    check(train_step(section("iseg", classes=3, ids=4), x, classes=classes, masks=masks), output, delta, delta**2)


def contrast_reference(samples, temperature, max_negatives):
    """A sample is (embedding, class, track, time step)."""
    z, classes, tracks, steps = map(np.array, zip(*samples, strict=True))
    lengths = np.linalg.norm(z, axis=1)
    s = z @ z.T / np.outer(lengths, lengths)
    paired = np.equal.outer(classes, classes) & np.equal.outer(steps, steps) & ~np.eye(len(z), dtype=bool)
    powers, same, deltas = np.exp(s / temperature) * paired, np.equal.outer(tracks, tracks), np.zeros_like(z)
    rest = powers.sum(axis=0) - powers
    p = np.where(powers <= rest, powers / rest.clip(1e-9), 0.9999)
    for i, others in enumerate(same.sum(axis=1) - 1):
        for j in np.flatnonzero(paired[i] & same[i]):
            deltas[i] += (z[j] - s[i, j] * z[i]) * (1 - p[i, j]) / (others * temperature * lengths[i])
        for k in np.tile(np.flatnonzero(paired[i] & ~same[i]), others)[:max_negatives]:
            deltas[i] -= (z[k] - s[i, k] * z[i]) * p[i, k] / (others * temperature * lengths[i])
    best_same, best_other = (np.where(paired & side, s, -2).max(axis=1) for side in (same, ~same))
    judged = np.minimum(best_same, best_other) > -2
    return deltas, f"all = {judged.sum()}, good = {(judged & (best_same > best_other)).sum()},"


@pytest.mark.parametrize(("time_steps", "max_negatives"), [(1, 3), (1, 30), (2, 5)])
def test_contrastive(time_steps, max_negatives, rng):
    cfg = (
        "[empty]\n"
        + section("yolo", classes=2, num=2, anchors=[1, 1, 2, 2], onlyforward=1)
        + section("route", layers=0)
        + section("contrastive", yolo_layer=1, temperature=0.7, cls_normalizer=2, max_delta=0.4)
        + f"contrastive_neg_max={max_negatives}\n"
    )
    x, ground_truth, samples, places = normal(rng, 4, 3, 4, 14), [[], [], [], []], [], []
    for image, anchor, row, column in np.ndindex(4, 2, 3, 4):
        if image != 1 and rng.uniform() < 0.25:
            track = rng.integers(7)
            ground_truth[image].append(
                (track % 2, (column + 0.5) / 4, (row + 0.5) / 3, (anchor + 1) / 4, (anchor + 1) / 3, track)
            )
            places.append(np.s_[image, row, column, 7 * anchor : 7 * anchor + 7])
            samples.append((x[places[-1]].astype(float), track % 2, track, image * time_steps // 4))
    result, expected = train_step(cfg, x, time_steps, boxes=ground_truth), np.zeros(x.shape)
    deltas, accuracy = contrast_reference(samples, 0.7, max_negatives)
    for place, delta in zip(places, deltas, strict=True):
        expected[place] = (2 * delta).clip(-0.4, 0.4)
    assert_allclose(result.delta, expected, atol=1e-4)
    assert result.readings[1].cost == pytest.approx(np.sum(expected**2), rel=1e-4)
    assert accuracy in result.readings[1].line
