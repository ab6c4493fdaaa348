"""Box maths in float64, edge by edge, for the references. A box is (x, y, w, h)."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def edges(box):
    x, y, w, h = box
    return np.array([x - w / 2, y - h / 2, x + w / 2, y + h / 2])


def intersection_and_enclosing(a, b):
    a, b = edges(a), edges(b)
    return np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])


def overlap(a, b, kind="iou", exponent=0.6):
    inner, outer = intersection_and_enclosing(a, b)
    intersection = inner.clip(0).prod()
    union = a[2] * a[3] + b[2] * b[3] - intersection
    iou, distance = intersection / union, ((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2) / (outer @ outer)
    v = 4 / np.pi**2 * (np.arctan(b[2] / b[3]) - np.arctan(a[2] / a[3])) ** 2
    penalties = {
        "iou": 0,
        "giou": 1 - union / outer.prod(),
        "diou": distance**exponent,
        "ciou": distance + v * v / (1 - iou + v + 1e-6),
    }
    return iou - penalties[kind]


def size_overlap(size, gt, kind="iou"):
    return overlap((0, 0, *size), (0, 0, *gt[2:]), kind)


def darknet_gradient(box, gt, kind):
    inner, outer = intersection_and_enclosing(box, gt)
    outward = np.array([-1, -1, 1, 1])
    beyond = outward * (edges(box) - edges(gt))
    i, e = inner.prod(), outer.prod()
    u = box[2] * box[3] + gt[2] * gt[3] - i
    di = outward * (beyond < 0) * np.tile(inner[::-1], 2)
    du = outward * np.tile((box[3], box[2]), 2) - di
    de = outward * (beyond > 0) * np.tile(outer[::-1], 2)
    g = (u * di - i * du) / u**2 * (u > 0 and (kind == "iou" or inner.min() > 0))
    if kind == "giou":
        g = g + (e * du - u * de) / e**2
    centre, size = g[:2] + g[2:], g[2:] - g[:2]
    if kind in ("diou", "ciou"):
        offset, d, out = np.subtract(gt[:2], box[:2]), outer @ outer, 1.0 * (beyond > 0)
        centre = centre + (2 * d * offset - 2 * outer * (offset @ offset) * (out[2:] - out[:2])) / d**2
        size = size + outer * (offset @ offset) * (out[2:] + out[:2]) / d**2
    if kind == "ciou":
        angle = np.arctan(gt[2] / gt[3]) - np.arctan(box[2] / box[3])
        v = 4 * angle**2 / np.pi**2
        size = size + 8 * v / (1 - i / u + v + 1e-6) * angle / np.pi**2 * np.array([box[3], -box[2]])
    return np.concatenate([centre, size])


def focal(p):
    return -0.5 * (1 - p) * (2 * p * np.log(p) + p - 1)


def cell_of(x, y, width, height):
    return int(np.clip(y * height, 0, height - 1)), int(np.clip(x * width, 0, width - 1))


PARENTS = [-1, -1, 0, 0, 0, 1, 1, 3, 3, 7, 7]
"""A class tree, four nodes deep."""


def write_tree(folder):
    (folder / "classes.tree").write_text("".join(f"n{node} {parent}\n" for node, parent in enumerate(PARENTS)))
    return folder / "classes.tree"


def path_of(node):
    return [node, *path_of(PARENTS[node])] if node >= 0 else []


def tree_softmax(x):
    return np.concatenate([softmax(x[..., np.equal(PARENTS, parent)]) for parent in dict.fromkeys(PARENTS)], axis=-1)
