"""The table of unary functions that an `Activation` can name: the activations, and plain maths for layers."""

from darknet_cli.graph.activation import Activation
from darknet_cli.kernels.lang.lanes import Lanes, Scalar, absolute, exp, log, select, splat, sqrt
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.ops import activations


@compiled
def exponential(x: Lanes, p: Scalar) -> Lanes:
    return exp(x)


@compiled
def logarithm(x: Lanes, p: Scalar) -> Lanes:
    return log(x)


@compiled
def square_root(x: Lanes, p: Scalar) -> Lanes:
    return sqrt(x)


@compiled
def square_root_grad(x: Lanes, p: Scalar) -> Lanes:
    return 0.5 / sqrt(x)


@compiled
def reciprocal(x: Lanes, p: Scalar) -> Lanes:
    return 1 / x


@compiled
def reciprocal_grad(x: Lanes, p: Scalar) -> Lanes:
    return -1 / (x * x)


@compiled
def power(x: Lanes, p: Scalar) -> Lanes:
    return exp(p * log(x))


@compiled
def power_grad(x: Lanes, p: Scalar) -> Lanes:
    return p * power(x, p) / x


@compiled
def magnitude(x: Lanes, p: Scalar) -> Lanes:
    return absolute(x)


@compiled
def sign(x: Lanes, p: Scalar) -> Lanes:
    return select(x > 0, 1, -1)


@compiled
def above(x: Lanes, p: Scalar) -> Lanes:
    return select(x > p, 1, 0)


@compiled
def zero_grad(x: Lanes, p: Scalar) -> Lanes:
    return splat(0)


FORMULAS: dict[str, tuple[Body, Body]] = {
    **activations.FORMULAS,
    "exp": (exponential, exponential),
    "log": (logarithm, reciprocal),
    "sqrt": (square_root, square_root_grad),
    "reciprocal": (reciprocal, reciprocal_grad),
    "power": (power, power_grad),
    "absolute": (magnitude, sign),
    "sign": (sign, zero_grad),
    "above": (above, zero_grad),
}


def formula(activation: Activation) -> Body:
    return FORMULAS[activation.function][0]


def derivative(activation: Activation) -> Body:
    return FORMULAS[activation.function][1]
