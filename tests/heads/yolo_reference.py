"""[yolo] and [Gaussian_yolo] for one image in float64: first every prediction, then every ground-truth box."""

from types import SimpleNamespace

import numpy as np

from tests.heads.geometry import cell_of, darknet_gradient, focal, overlap, sigmoid, size_overlap

DEFAULTS = (
    dict.fromkeys(("scale_x_y", "iou_thresh", "truth_thresh", "obj_normalizer", "cls_normalizer", "uc_normalizer"), 1)
    | dict.fromkeys(("new_coords", "objectness_smooth", "label_smooth_eps", "focal_loss", "counters_per_class"), 0)
    | {"iou_loss": "mse", "iou_thresh_kind": "iou", "ignore_thresh": 0.5, "iou_normalizer": 0.75}
    | {"max_delta": np.inf, "yolo_point": "center"}
)


class YoloReference:
    def __init__(self, x, gaussian, keys):
        """x is the network's input too, so its size in pixels is the grid's."""
        self.keys = keys = SimpleNamespace(**{**DEFAULTS, **keys})
        self.gaussian, self.grid = gaussian, np.array([x.shape[1], x.shape[0]])
        self.values, self.object = ([0, 2, 4, 6], 8) if gaussian else ([0, 1, 2, 3], 4)
        raw = x.astype(float).reshape(*x.shape[:2], len(keys.mask), -1)
        self.output = raw.copy() if keys.new_coords else sigmoid(raw)
        self.output[..., self.values[2:]] = raw[..., self.values[2:]]
        self.output[..., self.values[:2]] = keys.scale_x_y * (self.output[..., self.values[:2]] - 0.5) + 0.5
        self.anchors = np.reshape(keys.anchors, (-1, 2)) / self.grid
        self.corner = {"center": 0, "left_top": 0.5, "right_bottom": -0.5}[keys.yolo_point]
        counts = np.array(keys.counters_per_class or [1] * keys.classes)
        self.weights = np.minimum(counts.max() / counts, keys.max_delta if keys.counters_per_class else 1)
        self.delta, self.matches = np.zeros_like(raw), []

    def places(self):
        return np.ndindex(self.output.shape[:3])

    def box(self, place):
        code = self.output[place][self.values]
        size = self.anchors[self.keys.mask[place[2]]] * (
            4 * code[2:] ** 2 if self.keys.new_coords else np.exp(code[2:])
        )
        return np.concatenate([(code[:2] + place[1::-1]) / self.grid + self.corner * size, size])

    def scores(self, place):
        output = self.output[place]
        return output[self.object] * output[self.object + 1 :] * (1 - output[1:8:2].mean() if self.gaussian else 1)

    def backward(self, ground_truth):
        for place in self.places():
            self._background(place, ground_truth)
        keys = self.keys
        for label, *gt in ground_truth:
            point = np.subtract(gt[:2], self.corner * np.array(gt[2:]))
            best = np.argmax([size_overlap(anchor, gt) for anchor in self.anchors])
            for slot, anchor in enumerate(keys.mask):
                if anchor == best or size_overlap(self.anchors[anchor], gt, keys.iou_thresh_kind) > keys.iou_thresh:
                    self._positive((*cell_of(*point, *self.grid), slot), label, gt)
        if self.gaussian or keys.iou_thresh < 1:
            shares = (self.delta[..., self.object + 1 :] > 0).sum(axis=-1, keepdims=True)
            self.delta[..., : self.object] /= shares.clip(1)
        return self

    def _background(self, place, ground_truth):
        keys, output, delta = self.keys, self.output[place], self.delta[place]
        overlaps = [overlap(self.box(place), gt[1:5]) for gt in ground_truth]
        best, target = max(overlaps, default=0), 0
        label, *gt = ground_truth[np.argmax(overlaps)] if ground_truth else (0,)
        if best > keys.ignore_thresh and output[self.object + 1 :].max() > 0.25:
            target = best ** (1 + self.gaussian) if keys.objectness_smooth else output[self.object]
            if self.gaussian and keys.objectness_smooth:
                self._classes(place, label)
        if best > keys.truth_thresh:
            target, field = best**2 if keys.objectness_smooth else 1, self.object + 1 + label
            self._classes(place, label)
            if keys.objectness_smooth:
                delta[field] = self.weights[label] * (target - output[field])
            self._box(place, label, gt)
        delta[self.object] = keys.obj_normalizer * (target - output[self.object])

    def _positive(self, place, label, gt):
        keys, delta = self.keys, self.delta[place]
        if self.gaussian or not keys.objectness_smooth or delta[self.object] == 0:
            delta[self.object] = self.weights[label] * keys.obj_normalizer * (1 - self.output[place][self.object])
        self._box(place, label, gt)
        self._classes(place, label)
        self.matches.append((self.box(place), gt))

    def _classes(self, place, label):
        keys, p, delta = self.keys, self.output[place][self.object + 1 :], self.delta[place][self.object + 1 :]
        one_hot = np.eye(len(p))[label]
        error = one_hot * (1 - keys.label_smooth_eps) + keys.label_smooth_eps / 2 - p
        if delta[label]:
            delta[label] = self.weights[label] * error[label]
        elif keys.focal_loss:
            delta[:] = focal(p[label]) * (one_hot - p)
        else:
            delta[:] = error
            delta[label] *= self.weights[label] * keys.cls_normalizer if keys.counters_per_class else 1

    def _box(self, place, label, gt):
        keys, output, delta, gt = self.keys, self.output[place], self.delta[place], np.array(gt)
        growth, code = gt[2:] / self.anchors[keys.mask[place[2]]], output[self.values]
        offset = (gt[:2] - self.corner * gt[2:]) * self.grid - (place[1], place[0])
        error = np.concatenate([offset, np.sqrt(growth / 4) if keys.new_coords else np.log(growth)]) - code
        scale = 2 - gt[2] * gt[3]
        change, limit = scale * error, keys.max_delta if self.gaussian or keys.iou_loss != "mse" else np.inf
        if self.gaussian:
            s = output[1:8:2]
            z = error / s
            density = np.exp(-z * z / 2) / (np.sqrt(2 * np.pi) * (s + 0.3))
            t = scale / 2 * density / (density + 1e-9)
            change = t * z / s
            delta[1:8:2] += np.clip(keys.uc_normalizer * t * (z * z / s - 1 / (s + 0.3)), -limit, limit)
        if keys.iou_loss != "mse":
            change = darknet_gradient(self.box(place), gt, keys.iou_loss)
            change[:2] -= self.corner * change[2:]
            change[2:] *= 1 if keys.new_coords else np.exp(code[2:])
        delta[self.values] += np.clip(self.weights[label] * keys.iou_normalizer * change, -limit, limit)
