"""Activation functions, by name. kernels/ops/activations.py has their formulas."""

from typing import NamedTuple


class Activation(NamedTuple):
    """A function and its one run-time parameter, so that one compiled kernel serves a whole family.

    Beside Darknet's activations, layers may use exp, log, sqrt, reciprocal, absolute, sign (−1 at 0),
    power (of a positive value), clamp (to ±parameter) and above (1 over the parameter, else 0).
    """

    function: str
    parameter: float = 0.0


LINEAR = Activation("rectify", 1.0)

_SLOPES = {"linear": 1.0, "relu": 0.0, "leaky": 0.1, "revleaky": 0.1, "relie": 0.01}
_OTHERS = "elu gelu hard_mish lhtan loggy logistic mish plse ramp relu6 selu stair swish tanh"

ACTIVATIONS = {
    **{name: Activation("rectify", slope) for name, slope in _SLOPES.items()},
    **{name: Activation(name) for name in _OTHERS.split()},
    "hardtan": Activation("clamp", 1.0),
}
"""Darknet's element-wise activations, by the name that a cfg uses."""
