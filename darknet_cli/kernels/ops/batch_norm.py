"""Batch normalisation."""

from typing import Any, NamedTuple

from darknet_cli.graph.batch_norm import (
    EPSILON,
    ROLLING_MOMENTUM,
    BatchNorm,
    BatchNormGradient,
    BatchNormStats,
    BatchNormSums,
    FoldBatchNorm,
)
from darknet_cli.kernels.lang.lanes import At, Lanes, load, maximum, read, sqrt, store, write
from darknet_cli.kernels.lang.launch import Body, Launch, Map, Sum, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.ops.unary import derivative, formula


@compiled
def of_channel(data: Pointer, at: At) -> Lanes:
    return load(data, at.channel, at.lanes)


@compiled
def set_channel(data: Pointer, at: At, lanes: Lanes) -> None:
    store(data, at.channel, at.lanes, lanes)


def _halves(pair: Tensor) -> tuple[Pointer, Pointer]:
    return pair.data, pair.data + pair.image_stride


class Measuring(NamedTuple):
    x: Tensor
    rolling_mean: Pointer
    rolling_variance: Pointer
    mean: Pointer
    inverse_deviation: Pointer
    share: float  # Of one pixel in the batch.


@compiled
def moment_terms(a: Measuring, at: At) -> tuple[Lanes, Lanes]:
    """Taken from the first pixel, not from 0, so that a large mean does not cancel the variance's digits."""
    offset = read(a.x, at) - of_channel(a.x.data, at)
    return offset, offset * offset


@compiled
def finish_moments(a: Measuring, at: At, total: Lanes, squares: Lanes) -> None:
    offset = total * a.share
    mean, variance = of_channel(a.x.data, at) + offset, maximum(0, squares * a.share - offset * offset)
    set_channel(a.mean, at, mean)
    set_channel(a.inverse_deviation, at, 1 / sqrt(variance + EPSILON))
    roll(a.rolling_mean, at, mean)
    roll(a.rolling_variance, at, variance)


@compiled
def roll(rolling: Pointer, at: At, latest: Lanes) -> None:
    set_channel(rolling, at, (1 - ROLLING_MOMENTUM) * of_channel(rolling, at) + ROLLING_MOMENTUM * latest)


@launches.register
def _moments(op: BatchNormStats, x: Tensor, mean: Tensor, variance: Tensor, output: Tensor) -> list[Launch]:
    a = Measuring(x, mean.data, variance.data, *_halves(output), 1 / x.shape.pixels)
    return [Sum(moment_terms, finish_moments, a, x.shape)]


class Norm(NamedTuple):
    x: Tensor
    scale: Pointer
    bias: Pointer
    mean: Pointer
    inverse_deviation: Pointer
    function: Body  # The activation, or its derivative on the way back.
    parameter: float


def _norm(function: Body, parameter: float, x: Tensor, scale: Tensor, bias: Tensor, moments: Tensor) -> Norm:
    return Norm(x, scale.data, bias.data, *_halves(moments), function, float(parameter))


@compiled
def evaluate(norm: Norm, at: At) -> tuple[Lanes, Lanes]:
    """x̂, and the function of scale·x̂ + bias. Recomputing both is cheaper than storing either."""
    standard = (read(norm.x, at) - of_channel(norm.mean, at)) * of_channel(norm.inverse_deviation, at)
    return standard, norm.function(standard * of_channel(norm.scale, at) + of_channel(norm.bias, at), norm.parameter)


class Normalizing(NamedTuple):
    norm: Norm
    output: Tensor


@compiled
def normalize(a: Normalizing, at: At) -> None:
    write(a.output, at, evaluate(a.norm, at)[1])


@launches.register
def _normalize(op: BatchNorm, *tensors: Tensor) -> list[Launch]:
    *inputs, output = tensors
    a = Normalizing(_norm(formula(op.activation), op.activation.parameter, *inputs), output)
    return [Map(normalize, a, output.shape)]


class Backward(NamedTuple):
    norm: Norm
    delta: Tensor
    scale_mean: Pointer  # δ of the scale and of the bias, for one pixel.
    bias_mean: Pointer
    output: Tensor | None = None
    scale_target: Pointer | None = None
    bias_target: Pointer | None = None
    share: float = 0.0


@compiled
def gradient_terms(a: Backward, at: At) -> tuple[Lanes, Lanes]:
    standard, slope = evaluate(a.norm, at)
    delta = read(a.delta, at) * slope
    return delta * standard, delta


@compiled
def add_to(target: Pointer | None, at: At, lanes: Lanes) -> None:
    if target is not None:
        set_channel(target, at, of_channel(target, at) + lanes)


@compiled
def finish_sums(a: Backward, at: At, of_scale: Lanes, of_bias: Lanes) -> None:
    set_channel(a.scale_mean, at, of_scale * a.share)
    set_channel(a.bias_mean, at, of_bias * a.share)
    add_to(a.scale_target, at, of_scale)
    add_to(a.bias_target, at, of_bias)


@compiled
def normalize_gradient(a: Any, at: At) -> None:
    standard, slope = evaluate(a.norm, at)
    centred = read(a.delta, at) * slope - of_channel(a.bias_mean, at) - standard * of_channel(a.scale_mean, at)
    write(a.output, at, centred * of_channel(a.norm.scale, at) * of_channel(a.norm.inverse_deviation, at))


@launches.register
def _normalize_sums(op: BatchNormSums, delta: Tensor, *tensors: Any) -> list[Launch]:
    *inputs, scale_target, bias_target, sums = tensors
    norm = _norm(derivative(op.activation), op.activation.parameter, *inputs)
    targets = (target and target.data for target in (scale_target, bias_target))
    a = Backward(norm, delta, *_halves(sums), None, *targets)._replace(share=1 / delta.shape.pixels)
    return [Sum(gradient_terms, finish_sums, a, delta.shape)]


@launches.register
def _normalize_gradient(op: BatchNormGradient, delta: Tensor, *tensors: Tensor) -> list[Launch]:
    *inputs, sums, output = tensors
    norm = _norm(derivative(op.activation), op.activation.parameter, *inputs)
    return [Map(normalize_gradient, Backward(norm, delta, *_halves(sums), output), output.shape)]


class Folding(NamedTuple):
    scale: Pointer
    bias: Pointer
    mean: Pointer
    variance: Pointer
    gain: Pointer
    shift: Pointer


@compiled
def fold(a: Folding, at: At) -> None:
    gain = of_channel(a.scale, at) / sqrt(of_channel(a.variance, at) + EPSILON)
    set_channel(a.gain, at, gain)
    set_channel(a.shift, at, of_channel(a.bias, at) - gain * of_channel(a.mean, at))


@launches.register
def _fold_norm(op: FoldBatchNorm, *tensors: Tensor) -> list[Launch]:
    return [Map(fold, Folding(*(tensor.data for tensor in tensors)), tensors[0].shape)]
