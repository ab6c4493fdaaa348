"""Each activation as ONNX's operator for it, or as the pattern that runtimes know and fuse."""

from collections.abc import Callable

from darknet_cli.kernels.ops.activations import GELU_CUBIC, GELU_LINEAR, SELU_ALPHA, SELU_SCALE
from darknet_cli.onnx.builder import OnnxTensor


def _rectify(x: OnnxTensor, slope: float) -> OnnxTensor:
    return x if slope == 1 else x.apply("LeakyRelu", alpha=slope) if slope else x.apply("Relu")


def _piecewise_linear(x: OnnxTensor, low: float, high: float, inner_slope: float, outer_slope: float) -> OnnxTensor:
    return x.clip(low, high) * (inner_slope - outer_slope) + x * outer_slope


def _stair(x: OnnxTensor, _: float) -> OnnxTensor:
    step = (x * 0.5).apply("Floor")
    return step + (x - step * 2 - 1).apply("Relu")


def _mish(x: OnnxTensor, _: float) -> OnnxTensor:
    """ONNX Runtime's Mish and Softplus are several times slower than this form, which OpenVINO fuses just as well."""
    return x * (x.apply("Exp") + 1).apply("Log").apply("Tanh")


FORMULAS: dict[str, Callable[[OnnxTensor, float], OnnxTensor]] = {
    "rectify": _rectify,
    "ramp": lambda x, _: x.apply("Relu") + x * 0.1,
    "relu6": lambda x, _: x.clip(0, 6),
    "clamp": lambda x, p: x.clip(-p, p),
    "lhtan": lambda x, _: _piecewise_linear(x, 0, 1, 1, 0.001),
    "plse": lambda x, _: _piecewise_linear(x, -4, 4, 0.125, 0.01) + 0.5,
    "stair": _stair,
    "logistic": lambda x, _: x.apply("Sigmoid"),
    "loggy": lambda x, _: x.apply("Sigmoid") * 2 - 1,
    "tanh": lambda x, _: x.apply("Tanh"),
    "elu": lambda x, _: x.apply("Elu"),
    "selu": lambda x, _: x.apply("Selu", alpha=SELU_ALPHA, gamma=SELU_SCALE),
    "swish": lambda x, _: x * x.apply("Sigmoid"),
    "gelu": lambda x, _: x * (x * (x * x * (2 * GELU_CUBIC) + 2 * GELU_LINEAR)).apply("Sigmoid"),
    "mish": _mish,
    "hard_mish": lambda x, _: x * x.apply("HardSigmoid", alpha=0.5, beta=1.0),
    "exp": lambda x, _: x.apply("Exp"),
    "log": lambda x, _: x.apply("Log"),
    "sqrt": lambda x, _: x.apply("Sqrt"),
    "reciprocal": lambda x, _: x.apply("Reciprocal"),
    "power": lambda x, p: x.apply("Pow", p),
    "absolute": lambda x, _: x.apply("Abs"),
    "sign": lambda x, _: x.above(0) * 2 - 1,
    "above": lambda x, p: x.above(p),
}
"""By `Activation.function`. Each takes the input and the family's parameter."""
