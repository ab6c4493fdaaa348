"""Batch normalisation (Ioffe and Szegedy, 2015): statistics, forward, backward, and folding for inference."""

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
def load_channel(data: Pointer, at: At) -> Lanes:
    return load(data, at.channel, at.lanes)


@compiled
def store_channel(data: Pointer, at: At, lanes: Lanes) -> None:
    store(data, at.channel, at.lanes, lanes)


def _halves(pair: Tensor) -> tuple[Pointer, Pointer]:
    return pair.data, pair.data + pair.image_stride


class StatsArgs(NamedTuple):
    x: Tensor
    rolling_mean: Pointer
    rolling_variance: Pointer
    mean: Pointer
    inv_std: Pointer
    inv_count: float  # 1 / the pixels of the batch.


@compiled
def moment_terms(a: StatsArgs, at: At) -> tuple[Lanes, Lanes]:
    """Shifted-data variance: sums are taken about the first pixel, to avoid cancellation when the mean is large."""
    offset = read(a.x, at) - load_channel(a.x.data, at)
    return offset, offset * offset


@compiled
def finish_moments(a: StatsArgs, at: At, total: Lanes, squares: Lanes) -> None:
    offset = total * a.inv_count
    mean, variance = load_channel(a.x.data, at) + offset, maximum(0, squares * a.inv_count - offset * offset)
    store_channel(a.mean, at, mean)
    store_channel(a.inv_std, at, 1 / sqrt(variance + EPSILON))
    update_rolling(a.rolling_mean, at, mean)
    update_rolling(a.rolling_variance, at, variance)


@compiled
def update_rolling(rolling: Pointer, at: At, latest: Lanes) -> None:
    store_channel(rolling, at, (1 - ROLLING_MOMENTUM) * load_channel(rolling, at) + ROLLING_MOMENTUM * latest)


@launches.register
def _batch_norm_stats(op: BatchNormStats, x: Tensor, mean: Tensor, variance: Tensor, output: Tensor) -> list[Launch]:
    a = StatsArgs(x, mean.data, variance.data, *_halves(output), 1 / x.shape.pixels)
    return [Sum(moment_terms, finish_moments, a, x.shape)]


class NormArgs(NamedTuple):
    x: Tensor
    scale: Pointer
    bias: Pointer
    mean: Pointer
    inv_std: Pointer
    function: Body  # The activation, or its derivative in the backward pass.
    parameter: float


def _norm_args(function: Body, parameter: float, x: Tensor, scale: Tensor, bias: Tensor, moments: Tensor) -> NormArgs:
    return NormArgs(x, scale.data, bias.data, *_halves(moments), function, float(parameter))


@compiled
def evaluate(norm: NormArgs, at: At) -> tuple[Lanes, Lanes]:
    """x̂, and the function of scale·x̂ + bias. Recomputing both is cheaper than storing either."""
    x_hat = (read(norm.x, at) - load_channel(norm.mean, at)) * load_channel(norm.inv_std, at)
    return x_hat, norm.function(x_hat * load_channel(norm.scale, at) + load_channel(norm.bias, at), norm.parameter)


class ForwardArgs(NamedTuple):
    norm: NormArgs
    output: Tensor


@compiled
def batch_norm_forward(a: ForwardArgs, at: At) -> None:
    write(a.output, at, evaluate(a.norm, at)[1])


@launches.register
def _batch_norm(op: BatchNorm, *tensors: Tensor) -> list[Launch]:
    *inputs, output = tensors
    a = ForwardArgs(_norm_args(formula(op.activation), op.activation.parameter, *inputs), output)
    return [Map(batch_norm_forward, a, output.shape)]


class BackwardArgs(NamedTuple):
    norm: NormArgs
    delta: Tensor
    scale_mean: Pointer  # δ of the scale and of the bias, averaged over the pixels.
    bias_mean: Pointer
    output: Tensor | None = None
    scale_target: Pointer | None = None
    bias_target: Pointer | None = None
    inv_count: float = 0.0


@compiled
def gradient_terms(a: BackwardArgs, at: At) -> tuple[Lanes, Lanes]:
    x_hat, slope = evaluate(a.norm, at)
    delta = read(a.delta, at) * slope
    return delta * x_hat, delta


@compiled
def add_to(target: Pointer | None, at: At, lanes: Lanes) -> None:
    if target is not None:
        store_channel(target, at, load_channel(target, at) + lanes)


@compiled
def finish_sums(a: BackwardArgs, at: At, scale_delta: Lanes, bias_delta: Lanes) -> None:
    store_channel(a.scale_mean, at, scale_delta * a.inv_count)
    store_channel(a.bias_mean, at, bias_delta * a.inv_count)
    add_to(a.scale_target, at, scale_delta)
    add_to(a.bias_target, at, bias_delta)


@compiled
def batch_norm_backward(a: Any, at: At) -> None:
    x_hat, slope = evaluate(a.norm, at)
    centred = read(a.delta, at) * slope - load_channel(a.bias_mean, at) - x_hat * load_channel(a.scale_mean, at)
    write(a.output, at, centred * load_channel(a.norm.scale, at) * load_channel(a.norm.inv_std, at))


@launches.register
def _batch_norm_sums(op: BatchNormSums, delta: Tensor, *tensors: Any) -> list[Launch]:
    *inputs, scale_target, bias_target, sums = tensors
    norm = _norm_args(derivative(op.activation), op.activation.parameter, *inputs)
    targets = (target and target.data for target in (scale_target, bias_target))
    a = BackwardArgs(norm, delta, *_halves(sums), None, *targets)._replace(inv_count=1 / delta.shape.pixels)
    return [Sum(gradient_terms, finish_sums, a, delta.shape)]


@launches.register
def _batch_norm_gradient(op: BatchNormGradient, delta: Tensor, *tensors: Tensor) -> list[Launch]:
    *inputs, sums, output = tensors
    norm = _norm_args(derivative(op.activation), op.activation.parameter, *inputs)
    return [Map(batch_norm_backward, BackwardArgs(norm, delta, *_halves(sums), output), output.shape)]


class FoldArgs(NamedTuple):
    scale: Pointer
    bias: Pointer
    mean: Pointer
    variance: Pointer
    gain: Pointer
    shift: Pointer


@compiled
def fold(a: FoldArgs, at: At) -> None:
    gain = load_channel(a.scale, at) / sqrt(load_channel(a.variance, at) + EPSILON)
    store_channel(a.gain, at, gain)
    store_channel(a.shift, at, load_channel(a.bias, at) - gain * load_channel(a.mean, at))


@launches.register
def _fold_batch_norm(op: FoldBatchNorm, *tensors: Tensor) -> list[Launch]:
    return [Map(fold, FoldArgs(*(tensor.data for tensor in tensors)), tensors[0].shape)]
