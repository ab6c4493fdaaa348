"""Float64 NumPy versions of the ops, written from their definitions and sharing nothing with the kernels."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "leaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "revleaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "relie": lambda x: np.where(x > 0, x, 0.01 * x),
    "ramp": lambda x: np.maximum(x, 0) + 0.1 * x,
    "logistic": sigmoid,
    "loggy": lambda x: 2 * sigmoid(x) - 1,
    "tanh": np.tanh,
    "hardtan": lambda x: np.clip(x, -1, 1),
    "lhtan": lambda x: np.select([x < 0, x > 1], [0.001 * x, 1 + 0.001 * (x - 1)], x),
    "plse": lambda x: np.select([x < -4, x > 4], [0.01 * (x + 4), 1 + 0.01 * (x - 4)], x / 8 + 0.5),
    "stair": lambda x: np.floor(x / 2) + np.where(np.floor(x) % 2 == 1, x - np.floor(x), 0),
    "elu": lambda x: np.where(x >= 0, x, np.expm1(x)),
    "selu": lambda x: 1.0507 * np.where(x >= 0, x, 1.6732 * np.expm1(x)),
    "relu6": lambda x: np.clip(x, 0, 6),
    "swish": lambda x: x * sigmoid(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "hard_mish": lambda x: np.select([x > 0, x > -2], [x, x * x / 2 + x], 0),
    "gelu": lambda x: x / 2 * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)),
}


def taps(x, window, fill=0.0):
    """For each tap (i, j), the input that it sees at every output."""
    rows, columns = window
    padded = np.pad(
        x, [(0, 0), (rows.pad_begin, rows.pad_end), (columns.pad_begin, columns.pad_end), (0, 0)], constant_values=fill
    )
    reach = [(span.kernel - 1) * span.dilation + 1 for span in window]
    views = np.lib.stride_tricks.sliding_window_view(padded, reach, (1, 2))
    return views[:, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]


def convolve(x, weights, window, groups=1):
    seen, filters = np.split(taps(x, window), groups, 3), np.split(weights, groups)
    return np.concatenate([np.tensordot(a, w, ([3, 4, 5], [1, 2, 3])) for a, w in zip(seen, filters, strict=True)], 3)


def weight_gradient(x, delta, window, groups=1):
    seen, deltas = np.split(taps(x, window), groups, 3), np.split(delta, groups, 3)
    return np.concatenate([np.tensordot(d, a, ([0, 1, 2], [0, 1, 2])) for a, d in zip(seen, deltas, strict=True)])


def input_gradient(shape, weights, delta, window, groups=1):
    numbers = np.arange(np.prod(shape)).reshape(shape)
    pairs = zip(np.split(delta, groups, 3), np.split(weights, groups), strict=True)
    shares = np.concatenate([np.tensordot(d, w, (3, 0)) for d, w in pairs], 3)
    sources = taps(numbers, window, fill=numbers.size)
    return np.bincount(sources.ravel(), shares.ravel(), numbers.size + 1)[:-1].reshape(shape)


def pool(x, window, kind):
    return {"max": np.nanmax, "mean": np.nanmean, "sum": np.nansum}[kind](taps(x, window, np.nan), (4, 5))


def batch_normalize(x, scale, bias):
    return scale * (x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-5) + bias
