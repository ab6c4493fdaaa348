"""δ and cost of an output against its target, element by element."""

from math import inf
from typing import NamedTuple

from darknet_cli.graph.losses import MASKED, ElementwiseLoss
from darknet_cli.kernels.lang.lanes import At, Lanes, absolute, log, maximum, minimum, read, select, write
from darknet_cli.kernels.lang.launch import Body, Launch, Map, compiled, launches
from darknet_cli.kernels.lang.memory import Tensor

LEAST_PROBABILITY = 1e-37  # Keeps a cost finite.


class Comparing(NamedTuple):
    formula: Body
    output: Tensor
    targets: Tensor
    delta: Tensor
    cost: Tensor
    masked: float
    zero_weight: float
    least_delta: float
    gain: float
    shift: float


@compiled
def squared(output: Lanes, target: Lanes) -> tuple[Lanes, Lanes]:
    error = target - output
    return error, error * error


@compiled
def smooth(output: Lanes, target: Lanes) -> tuple[Lanes, Lanes]:
    error = target - output
    return minimum(1, maximum(-1, error)), select(absolute(error) < 1, error * error, 2 * absolute(error) - 1)


@compiled
def absolute_error(output: Lanes, target: Lanes) -> tuple[Lanes, Lanes]:
    return select(target > output, 1, -1), absolute(target - output)


@compiled
def wasserstein(output: Lanes, target: Lanes) -> tuple[Lanes, Lanes]:
    return select(target > 0, 1, -1), select(absolute(target) > 0, 0 - output, output)


@compiled
def _surprise(probability: Lanes) -> Lanes:
    return 0 - log(maximum(LEAST_PROBABILITY, probability))


@compiled
def entropy(output: Lanes, target: Lanes) -> tuple[Lanes, Lanes]:
    return target - output, select(absolute(target) > 0, _surprise(output), 0)


@compiled
def binary_entropy(output: Lanes, target: Lanes) -> tuple[Lanes, Lanes]:
    return target - output, target * _surprise(output) + (1 - target) * _surprise(1 - output)


FORMULAS = {
    "squared": squared,
    "smooth": smooth,
    "absolute": absolute_error,
    "wasserstein": wasserstein,
    "entropy": entropy,
    "binary_entropy": binary_entropy,
}


@compiled
def compare(a: Comparing, at: At) -> None:
    target = read(a.targets, at)
    delta, cost = a.formula(read(a.output, at), target * a.gain + a.shift)
    weight = select(absolute(target) > 0, select(absolute(target - a.masked) > 0, 1, 0), a.zero_weight)
    write(a.delta, at, select(absolute(weight * delta) < a.least_delta, 0, weight * delta))
    write(a.cost, at, weight * cost)


@launches.register
def _compare(op: ElementwiseLoss, output: Tensor, targets: Tensor, delta: Tensor, cost: Tensor) -> list[Launch]:
    limits = MASKED if op.masks else inf, op.zero_weight, op.least_delta, *op.smoothing
    return [Map(compare, Comparing(FORMULAS[op.comparison], output, targets, delta, cost, *limits), output.shape)]
