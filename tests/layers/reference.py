"""Darknet's layers in plain float64 NumPy, planar, reading a weights file front to back. It shares none of our code."""

from itertools import product

import numpy as np


def logistic(x):
    return 1 / (1 + np.exp(-x))


def normalize_sum(x, axis=1):
    return x / (1e-4 + x.sum(axis, keepdims=True))


ACTIVATIONS = {
    "linear": lambda x: x,
    "leaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "logistic": logistic,
    "loggy": lambda x: 2 * logistic(x) - 1,
    "tanh": np.tanh,
    "normalize_channels": lambda x: normalize_sum(np.maximum(x, 0)),
    "normalize_channels_softmax": lambda x: normalize_sum(np.exp(x)),
    "normalize_channels_softmax_maxval": lambda x: normalize_sum(np.exp(x - x.max(1, keepdims=True))),
}


def windows(x, size, strides, before, after, fill=0.0, dilation=1):
    """(batch, channels, rows, columns, size, size)"""
    padded = np.pad(x, ((0, 0), (0, 0), (before, after), (before, after)), constant_values=fill)
    reach = (size - 1) * dilation + 1
    view = np.lib.stride_tricks.sliding_window_view(padded, (reach, reach), (2, 3))
    return view[:, :, :: strides[0], :: strides[1], ::dilation, ::dilation]


def correlate(x, weights, strides=(1, 1), padding=0, groups=1, dilation=1, fill=0.0):
    patches = windows(x, weights.shape[-1], strides, padding, padding, fill, dilation)
    pairs = zip(np.split(patches, groups, 1), np.split(weights, groups), strict=True)
    return np.concatenate([np.einsum("bcyxij,ncij->bnyx", part, filters) for part, filters in pairs], 1)


def binarized(weights):
    return np.where(weights > 0, 1, -1) * np.abs(weights).mean((1, 2, 3), keepdims=True)


class Reference:
    """Without `arrays`, it draws each as it needs it. They are then the body of a weights file."""

    def __init__(self, sections, arrays=None, training=False, steps=1, pjreddie=False):
        self.layers = [(name, {key: _number(text) for key, text in keys.items()}) for name, keys in sections[1:]]
        self.arrays, self.roles = list(arrays or []), []
        self.training, self.steps, self.pjreddie = training, steps, pjreddie
        self.random, self.memory = np.random.default_rng(5), {}

    def __call__(self, x):
        self.roles, self.outputs, self.shared = [], [], {}
        for name, keys in self.layers:
            x = getattr(self, name)(x, **keys)
            self.outputs.append(x)
        return x

    def take(self, role, *shape):
        if len(self.roles) == len(self.arrays):
            bound = 2 / np.prod(shape[1:]) ** 0.5 if role == "weights" and len(shape) > 1 else 0.5
            drawn = self.random.uniform(-bound, bound, np.prod(shape)) + (role in ("scale", "variance"))
            self.arrays.append(drawn.astype(np.float32).astype(float))
        self.roles.append(role)
        return self.arrays[len(self.roles) - 1].reshape(shape)

    def norm(self, count, normalize):
        if not normalize:
            return lambda x: x
        scale, mean, variance = (self.take(role, count, 1, 1) for role in ("scale", "mean", "variance"))
        if self.training:
            return lambda x: scale * (x - x.mean((0, 2, 3), keepdims=True)) / self.deviation(x)
        return lambda x: scale * (x - mean) / np.sqrt(variance + 1e-5)

    def deviation(self, x):
        return np.sqrt(x.var((0, 2, 3), keepdims=True) + 1e-5)

    def dense(self, inputs, outputs, normalize):
        bias, weights = self.take("bias", outputs, 1, 1), self.take("weights", outputs, inputs)
        norm = self.norm(outputs, normalize)
        return lambda x: norm((x.reshape(len(x), -1) @ weights.T)[:, :, None, None]) + bias

    def filters(self, inputs, outputs, normalize, size=3, groups=1):
        bias, norm = self.take("bias", outputs, 1, 1), self.norm(outputs, normalize)
        return bias, norm, self.take("weights", outputs, inputs // groups, size, size)

    def same(self, inputs, outputs, normalize, groups=1):
        bias, norm, weights = self.filters(inputs, outputs, normalize, groups=groups)
        return lambda x: norm(correlate(x, weights, padding=1, groups=groups)) + bias

    def blur(self, x, antialiasing, strides):
        taps = [1, 2, 1] if antialiasing == 1 else [1, 1]
        patches = windows(x, len(taps), strides, len(taps) - 2, len(taps) - 2)
        return (patches * np.outer(taps, taps)).sum((4, 5)) / sum(taps) ** 2

    def conv(self, x, filters, size=1, stride=1, pad=0, groups=1, dilation=1, activation="logistic", **keys):
        strides = keys.get("stride_y", stride), keys.get("stride_x", stride)
        if "share_index" not in keys:
            self.shared[len(self.outputs)] = self.filters(
                x.shape[1], filters, keys.get("batch_normalize"), size, groups
            )
        bias, norm, weights = self.shared[keys.get("share_index", len(self.outputs))]
        if keys.get("flipped"):
            weights = weights.reshape(-1, filters).T.reshape(weights.shape)
        weights = binarized(weights) if keys.get("binary") or keys.get("xnor") else weights
        x, fill = (np.where(x > 0, 1.0, -1.0), self.training - 1) if keys.get("xnor") else (x, 0)
        own = (1, 1) if keys.get("antialiasing") else strides
        y = norm(correlate(x, weights, own, pad * (size // 2) * dilation, groups, dilation, fill)) + bias
        y = y if keys.get("bin_output") and not self.training else ACTIVATIONS[activation](y)
        return self.blur(y, keys["antialiasing"], strides) if keys.get("antialiasing") else y

    def deconv(self, x, filters, size, stride, padding=0, batch_normalize=0):
        bias, norm = self.take("bias", filters, 1, 1), self.norm(filters, batch_normalize)
        weights = self.take("weights", x.shape[1], filters, size, size)
        height, width = ((side - 1) * stride + size for side in x.shape[2:])
        y = np.zeros((len(x), filters, height, width))
        for row, column in np.ndindex(x.shape[2:]):
            stamp = np.einsum("bc,cnij->bnij", x[:, :, row, column], weights)
            y[:, :, row * stride : row * stride + size, column * stride : column * stride + size] += stamp
        return logistic(norm(y[:, :, padding : height - padding, padding : width - padding]) + bias)

    def connected(self, x, output, batch_normalize=0):
        return logistic(self.dense(x[0].size, output, batch_normalize)(x))

    def local(self, x, filters, size, stride=1, pad=0):
        patches = windows(x, size, (stride, stride), pad, pad)
        bias = self.take("bias", filters, *patches.shape[2:4])
        weights = self.take("weights", bias.size, x.shape[1] * size**2).reshape(
            *bias.shape[1:], filters, -1, size, size
        )
        return logistic(np.einsum("bcyxij,yxncij->bnyx", patches, weights) + bias)

    def batchnorm(self, x):
        bias = 0 if self.pjreddie else self.take("bias", x.shape[1], 1, 1)
        return self.norm(x.shape[1], True)(x) + bias

    def activation(self, x, activation):
        return ACTIVATIONS[activation](x)

    def empty(self, x):
        return x

    def implicit(self, x, filters, atoms=1):
        return self.take("weights", filters * atoms).reshape(1, filters, atoms, 1).repeat(len(x), 0)

    def lrn(self, x, size, alpha, beta=0.75, kappa=1):
        sums = [(x[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1] ** 2).sum(1) for c in range(x.shape[1])]
        return x * (kappa + alpha * np.stack(sums, 1)) ** -beta

    def l2norm(self, x):
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    def maxpool(self, x, size=1, stride=1, antialiasing=0, maxpool_depth=0, out_channels=1):
        if maxpool_depth:
            return np.stack([x[:, group::out_channels].max(1) for group in range(out_channels)], 1)
        y = windows(x, size, (1, 1) if antialiasing else (stride,) * 2, (size - 1) // 2, size // 2, -np.inf).max((4, 5))
        return self.blur(y, antialiasing, (stride,) * 2) if antialiasing else y

    def local_avgpool(self, x, size, stride):
        return np.nanmean(windows(x, size, (stride,) * 2, (size - 1) // 2, size // 2, np.nan), (4, 5))

    def avgpool(self, x):
        return x.mean((2, 3), keepdims=True)

    def upsample(self, x, stride, scale=1):
        if stride > 0:
            return scale * x.repeat(stride, 2).repeat(stride, 3)
        return scale * windows(x, -stride, (-stride,) * 2, 0, 0).sum((4, 5))

    def reorg3d(self, x, stride):
        return np.concatenate([x[:, :, dy::stride, dx::stride] for dy, dx in np.ndindex(stride, stride)], 1)

    def reorg(self, x, stride=1, reverse=0, flatten=0, extra=0):
        batch, channels, height, width = x.shape
        if extra:
            return np.pad(x.reshape(batch, -1, 1, 1), ((0, 0), (0, extra), (0, 0), (0, 0)))
        if flatten:
            return x.transpose(0, 2, 3, 1).reshape(x.shape)
        spread = (batch, channels // stride**2, height * stride, width * stride)
        if not reverse:
            return self.reorg3d(x.reshape(spread), stride).reshape(batch, -1, height // stride, width // stride)
        y = np.empty(spread)
        for part, (dy, dx) in zip(np.split(x, stride**2, 1), np.ndindex(stride, stride), strict=True):
            y[:, :, dy::stride, dx::stride] = part
        return y

    def sources(self, listed):
        return [self.outputs[int(index)] for index in str(listed).split(",")]

    def route(self, x, layers, groups=1, group_id=0):
        parts = [np.split(source, groups, 1)[group_id] for source in self.sources(layers)]
        if len({part.shape[2:] for part in parts}) > 1:
            parts = [part.reshape(len(x), -1, 1, 1) for part in parts]
        return np.concatenate(parts, 1)

    def shortcut(self, x, alpha=1, beta=1, weights_type=None, weights_normalization=None, **keys):
        sources = self.sources(keys["from"])
        if weights_type:
            w = self.take("scale", len(sources) + 1, x.shape[1] if weights_type == "per_channel" else 1, 1, 1)
            w = {None: w, "relu": normalize_sum(w, 0), "softmax": normalize_sum(np.exp(w - w.max(0)), 0)}[
                weights_normalization
            ]
            return sum(weight * term for weight, term in zip(w, [x, *sources], strict=True))
        y = x.copy()
        for source in sources:
            sample, stride = max(1, x.shape[3] // source.shape[3]), max(1, source.shape[3] // x.shape[3])
            for c, j, i in product(*map(range, np.minimum(x.shape, source.shape)[1:])):
                at = (slice(None), c, j * sample, i * sample)
                y[at] = alpha * y[at] + beta * source[:, c, j * stride, i * stride]
        return y

    def sam(self, x, scale_wh=0, **keys):
        return x * self.outputs[keys["from"]]

    scale_channels = sam

    def unroll(self, x, step, *channels):
        """`step` takes an input and the states, and gives an output and the new states."""
        rows, outputs = np.split(x, self.steps), []
        states = self.memory.get(len(self.outputs)) or [np.zeros((len(rows[0]), n, *x.shape[2:])) for n in channels]
        for row in rows:
            y, *states = step(row, *states)
            outputs.append(y)
        self.memory[len(self.outputs)] = states
        return np.concatenate(outputs)

    def elman(self, x, block, output, hidden, activation, batch_normalize=0, shortcut=0, logistic=0):
        u, w, out = (
            block(*sizes, batch_normalize) for sizes in ((x.shape[1], hidden), (hidden,) * 2, (hidden, output))
        )
        f, g = ACTIVATIONS[activation], ACTIVATIONS[(activation, "logistic", "loggy")[logistic]]

        def step(row, h):
            h = f(u(row)) + g(w(h)) + shortcut * h
            return f(out(h)), h

        return self.unroll(x, step, hidden)

    def rnn(self, x, **keys):
        return self.elman(x.reshape(len(x), -1, 1, 1), self.dense, **keys)

    def crnn(self, x, pad, **keys):
        return self.elman(x, self.same, **keys)

    def gates(self, x, names, output, normalize):
        return {name: self.dense(x[0].size if name[0] == "u" else output, output, normalize) for name in names.split()}

    def gru(self, x, output, batch_normalize=0, tanh=0):
        b = self.gates(x, "wz wr wh uz ur uh" if self.pjreddie else "uz ur uh wz wr wh", output, batch_normalize)

        def step(row, h):
            z, r = logistic(b["uz"](row) + b["wz"](h)), logistic(b["ur"](row) + b["wr"](h))
            h = z * h + (1 - z) * (np.tanh if tanh else logistic)(b["uh"](row) + b["wh"](r * h))
            return h, h

        return self.unroll(x.reshape(len(x), -1, 1, 1), step, output)

    def lstm(self, x, output, batch_normalize=0):
        order = "wi wf wo wg ui uf uo ug" if self.pjreddie else "wf wi wg wo uf ui ug uo"
        b = self.gates(x, order, output, batch_normalize)

        def step(row, h, c):
            f, i, g, o = (b["u" + gate](row) + b["w" + gate](h) for gate in "figo")
            c = logistic(f) * c + logistic(i) * np.tanh(g)
            h = logistic(o) * np.tanh(c)
            return h, h, c

        return self.unroll(x.reshape(len(x), -1, 1, 1), step, output, output)

    def conv_lstm(self, x, output, pad, peephole=0, bottleneck=0, batch_normalize=0, groups=1, **keys):
        names = (
            ["vf", "vi", "vo"] * peephole + ["wf"] + ["wi", "wg", "wo"] * (1 - bottleneck) + ["uf", "ui", "ug", "uo"]
        )
        inputs = {"v": output, "w": output * (1 + bottleneck), "u": x.shape[1]}
        b = {name: self.same(inputs[name[0]], output, batch_normalize, groups) for name in names}
        squash, limit = ACTIVATIONS[keys.get("lstm_activation", "tanh")], keys.get("state_constrain", np.inf)

        def step(row, h, c):
            row = squash(b["wf"](np.concatenate([h, row], 1))) if bottleneck else row
            f, i, g, o = (b["u" + gate](row) + (0 if bottleneck else b["w" + gate](h)) for gate in "figo")
            f, i = (f + b["vf"](c), i + b["vi"](c)) if peephole else (f, i)
            c = logistic(f) * c + logistic(i) * squash(g)
            h = logistic(o + b["vo"](c) if peephole else o) * squash(c)
            return h, h, np.clip(c, -limit, limit)

        return self.unroll(x, step, output, output)

    def history(self, x, history_size):
        def step(row, *past):
            return np.concatenate([row, *past], 1), row, *past[:-1]

        return self.unroll(x, step, *[x.shape[1]] * (history_size - 1))


def _number(text):
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text
