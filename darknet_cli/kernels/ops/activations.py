"""Darknet's activations, each beside its derivative. Both take the input x and the family's parameter p."""

from darknet_cli.kernels.lang.lanes import Lanes, Scalar, absolute, exp, floor, maximum, minimum, select
from darknet_cli.kernels.lang.launch import Body, compiled

SELU_SCALE, SELU_ALPHA = 1.0507, 1.6732
GELU_LINEAR, GELU_CUBIC = 0.797885, 0.035677
MISH_LINEAR_FROM = 20


@compiled
def rectify(x: Lanes, p: Scalar) -> Lanes:
    """ReLU, leaky ReLU or the identity, by the negative slope p."""
    return maximum(x * p + 0, x)  # Adding 0 keeps relu from giving −0.


@compiled
def rectify_grad(x: Lanes, p: Scalar) -> Lanes:
    return select(x > 0, 1, p)


@compiled
def ramp(x: Lanes, p: Scalar) -> Lanes:
    return maximum(0, x) + 0.1 * x


@compiled
def ramp_grad(x: Lanes, p: Scalar) -> Lanes:
    return select(x > 0, 1.1, 0.1)


@compiled
def relu6(x: Lanes, p: Scalar) -> Lanes:
    return minimum(6, maximum(0, x))


@compiled
def relu6_grad(x: Lanes, p: Scalar) -> Lanes:
    return select((x > 0) & (x < 6), 1, 0)


@compiled
def clamp(x: Lanes, p: Scalar) -> Lanes:
    return minimum(p, maximum(-p, x))


@compiled
def clamp_grad(x: Lanes, p: Scalar) -> Lanes:
    return select(absolute(x) < p, 1, 0)


@compiled
def lhtan(x: Lanes, p: Scalar) -> Lanes:
    inside = minimum(1, maximum(0, x))
    return inside + 0.001 * (x - inside)


@compiled
def lhtan_grad(x: Lanes, p: Scalar) -> Lanes:
    return select((x > 0) & (x < 1), 1, 0.001)


@compiled
def plse(x: Lanes, p: Scalar) -> Lanes:
    inside = minimum(4, maximum(-4, x))
    return 0.125 * inside + 0.5 + 0.01 * (x - inside)


@compiled
def plse_grad(x: Lanes, p: Scalar) -> Lanes:
    return select(absolute(x) <= 4, 0.125, 0.01)


@compiled
def stair(x: Lanes, p: Scalar) -> Lanes:
    step = floor(0.5 * x)
    return step + maximum(0, x - 2 * step - 1)


@compiled
def stair_grad(x: Lanes, p: Scalar) -> Lanes:
    return select(x - 2 * floor(0.5 * x) > 1, 1, 0)


@compiled
def logistic(x: Lanes, p: Scalar) -> Lanes:
    return 1 / (1 + exp(-x))


@compiled
def logistic_grad(x: Lanes, p: Scalar) -> Lanes:
    y = logistic(x, p)
    return y * (1 - y)


@compiled
def loggy(x: Lanes, p: Scalar) -> Lanes:
    return 2 * logistic(x, p) - 1


@compiled
def loggy_grad(x: Lanes, p: Scalar) -> Lanes:
    return 2 * logistic_grad(x, p)


@compiled
def tanh(x: Lanes, p: Scalar) -> Lanes:
    return loggy(2 * x, p)


@compiled
def tanh_grad(x: Lanes, p: Scalar) -> Lanes:
    return 4 * logistic_grad(2 * x, p)


@compiled
def elu(x: Lanes, p: Scalar) -> Lanes:
    return select(x < 0, exp(x) - 1, x)


@compiled
def elu_grad(x: Lanes, p: Scalar) -> Lanes:
    return select(x < 0, exp(x), 1)


@compiled
def selu(x: Lanes, p: Scalar) -> Lanes:
    return SELU_SCALE * select(x < 0, SELU_ALPHA * (exp(x) - 1), x)


@compiled
def selu_grad(x: Lanes, p: Scalar) -> Lanes:
    return SELU_SCALE * select(x < 0, SELU_ALPHA * exp(x), 1)


@compiled
def swish(x: Lanes, p: Scalar) -> Lanes:
    return x / (1 + exp(-x))


@compiled
def swish_grad(x: Lanes, p: Scalar) -> Lanes:
    gate = logistic(x, p)
    return gate * (1 + x * (1 - gate))


@compiled
def gelu(x: Lanes, p: Scalar) -> Lanes:
    return x * logistic(2 * x * (GELU_LINEAR + GELU_CUBIC * x * x), p)


@compiled
def gelu_grad(x: Lanes, p: Scalar) -> Lanes:
    gate = logistic(2 * x * (GELU_LINEAR + GELU_CUBIC * x * x), p)
    return gate * (1 + (1 - gate) * 2 * x * (GELU_LINEAR + 3 * GELU_CUBIC * x * x))


@compiled
def mish(x: Lanes, p: Scalar) -> Lanes:
    """Mish (Misra, 2019), with one exp and no log: tanh ln(1 + e) = n / (n + 2) for e = eˣ and n = e·(e + 2)."""
    e = exp(minimum(MISH_LINEAR_FROM, x))
    n = e * (e + 2)
    return x * (n / (n + 2))


@compiled
def mish_grad(x: Lanes, p: Scalar) -> Lanes:
    x = minimum(MISH_LINEAR_FROM, x)
    e = exp(x)
    n = e * (e + 2)
    inverse = 1 / (n + 2)
    return inverse * (n + 4 * x * e * (e + 1) * inverse)


@compiled
def hard_mish(x: Lanes, p: Scalar) -> Lanes:
    return x * minimum(1, maximum(0, 0.5 * x + 1))


@compiled
def hard_mish_grad(x: Lanes, p: Scalar) -> Lanes:
    return select(x > -2, minimum(1, x + 1), 0)


FORMULAS: dict[str, tuple[Body, Body]] = {
    "rectify": (rectify, rectify_grad),
    "ramp": (ramp, ramp_grad),
    "relu6": (relu6, relu6_grad),
    "clamp": (clamp, clamp_grad),
    "lhtan": (lhtan, lhtan_grad),
    "plse": (plse, plse_grad),
    "stair": (stair, stair_grad),
    "logistic": (logistic, logistic_grad),
    "loggy": (loggy, loggy_grad),
    "tanh": (tanh, tanh_grad),
    "elu": (elu, elu_grad),
    "selu": (selu, selu_grad),
    "swish": (swish, swish_grad),
    "gelu": (gelu, gelu_grad),
    "mish": (mish, mish_grad),
    "hard_mish": (hard_mish, hard_mish_grad),
}
