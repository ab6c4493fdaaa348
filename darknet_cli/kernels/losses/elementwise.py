"""Element-wise losses (L2, smooth L1, L1, Wasserstein, cross-entropy): δ and cost of an output and its target."""

from math import inf
from typing import NamedTuple

from darknet_cli.graph.losses import MASKED, ElementwiseLoss
from darknet_cli.kernels.lang.lanes import At, Lanes, absolute, log, maximum, minimum, read, select, write
from darknet_cli.kernels.lang.launch import Body, Launch, Map, compiled, launches
from darknet_cli.kernels.lang.memory import Tensor

MIN_PROBABILITY = 1e-37  # Keeps a cost finite.


class ElementwiseLossArgs(NamedTuple):
    formula: Body
    output: Tensor
    targets: Tensor
    delta: Tensor
    cost: Tensor
    masked: float
    zero_weight: float
    min_delta: float
    gain: float
    shift: float


@compiled
def squared_error(output: Lanes, target: Lanes) -> tuple[Lanes, Lanes]:
    error = target - output
    return error, error * error


@compiled
def smooth_l1(output: Lanes, target: Lanes) -> tuple[Lanes, Lanes]:
    error = target - output
    return minimum(1, maximum(-1, error)), select(absolute(error) < 1, error * error, 2 * absolute(error) - 1)


@compiled
def absolute_error(output: Lanes, target: Lanes) -> tuple[Lanes, Lanes]:
    return select(target > output, 1, -1), absolute(target - output)


@compiled
def wasserstein(output: Lanes, target: Lanes) -> tuple[Lanes, Lanes]:
    return select(target > 0, 1, -1), select(absolute(target) > 0, 0 - output, output)


@compiled
def neg_log(probability: Lanes) -> Lanes:
    return 0 - log(maximum(MIN_PROBABILITY, probability))


@compiled
def cross_entropy(output: Lanes, target: Lanes) -> tuple[Lanes, Lanes]:
    return target - output, select(absolute(target) > 0, neg_log(output), 0)


@compiled
def binary_cross_entropy(output: Lanes, target: Lanes) -> tuple[Lanes, Lanes]:
    return target - output, target * neg_log(output) + (1 - target) * neg_log(1 - output)


FORMULAS = {
    "squared": squared_error,
    "smooth": smooth_l1,
    "absolute": absolute_error,
    "wasserstein": wasserstein,
    "cross_entropy": cross_entropy,
    "binary_cross_entropy": binary_cross_entropy,
}


@compiled
def elementwise_loss_grad(a: ElementwiseLossArgs, at: At) -> None:
    target = read(a.targets, at)
    delta, cost = a.formula(read(a.output, at), target * a.gain + a.shift)
    weight = select(absolute(target) > 0, select(absolute(target - a.masked) > 0, 1, 0), a.zero_weight)
    write(a.delta, at, select(absolute(weight * delta) < a.min_delta, 0, weight * delta))
    write(a.cost, at, weight * cost)


@launches.register
def _elementwise_loss(
    op: ElementwiseLoss, output: Tensor, targets: Tensor, delta: Tensor, cost: Tensor
) -> list[Launch]:
    limits = MASKED if op.masks else inf, op.zero_weight, op.min_delta, *op.smoothing
    return [
        Map(
            elementwise_loss_grad,
            ElementwiseLossArgs(FORMULAS[op.kind], output, targets, delta, cost, *limits),
            output.shape,
        )
    ]
