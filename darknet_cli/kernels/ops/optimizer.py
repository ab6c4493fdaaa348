"""Fused SGD with momentum and Adam (Kingma and Ba, 2015), with weight decay, weight clipping and a weight EMA.

A launch's "pixel" is a chunk of the flat weights, so neighbouring lanes and threads touch neighbouring memory.
"""

from typing import NamedTuple

from darknet_cli.graph.optimizer import (
    BIAS_CORRECTION,
    CHUNK,
    CLIP,
    DECAY,
    EMA_DECAY,
    FIRST_ITERATION,
    LEARNING_RATE,
    LENGTH,
    RATE_FACTOR,
    START,
    CopyChunks,
    GradientNorm,
    NesterovMomentum,
    OptimizerStep,
)
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.lang.lanes import (
    At,
    Lanes,
    Scalar,
    absolute,
    f32,
    get,
    load,
    maximum,
    minimum,
    prefetch_hint,
    put,
    select,
    splat,
    sqrt,
    store,
)
from darknet_cli.kernels.lang.launch import Each, Launch, Map, Sum, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor

FLOAT_MAX = 3e38
FLUSH_BELOW = 1e-30


@compiled
def _chunk_range(chunks: Tensor, at: At) -> tuple[int, int]:
    """The index into the flat buffers, and the items left in the chunk from there."""
    row = at.column * chunks.pixel_stride
    return chunks.data[row + START] + at.channel, chunks.data[row + LENGTH] - at.channel


@compiled
def _load_streaming(flat: Pointer, index: int, count: int) -> Lanes:
    """The flat buffers are too large for the caches."""
    prefetch_hint(flat, index)
    return load(flat, index, count)


def _all_chunks(chunks: Tensor) -> Shape:
    return Shape(1, 1, chunks.width, CHUNK)


class NormArgs(NamedTuple):
    gradients: Pointer
    chunks: Tensor
    norm: Pointer
    partial_sums: Pointer


@compiled
def _squares(a: NormArgs, at: At) -> tuple[Lanes, Lanes]:
    index, count = _chunk_range(a.chunks, at)
    delta = _load_streaming(a.gradients, index, count)
    return delta * delta, splat(0)


@compiled
def _keep_partial_sums(a: NormArgs, at: At, squares: Lanes, unused: Lanes) -> None:
    store(a.partial_sums, at.channel, at.lanes, squares)


@compiled
def _add_partial_sums(a: NormArgs, index: int) -> None:
    total = f32(0)
    for column in range(CHUNK):
        total += get(a.partial_sums, column)
    put(a.norm, 0, total)


@launches.register
def _(op: GradientNorm, gradients: Tensor, chunks: Tensor, norm: Tensor, partial_sums: Tensor) -> list[Launch]:
    arguments = NormArgs(gradients.data, chunks, norm.data, partial_sums.data)
    return [Sum(_squares, _keep_partial_sums, arguments, _all_chunks(chunks)), Each(_add_partial_sums, arguments, 1)]


class UpdateArgs(NamedTuple):
    weights: Pointer
    gradients: Pointer
    chunks: Tensor
    rules: Tensor
    settings: Pointer
    iteration: Pointer
    norm: Pointer
    velocity: Pointer | None
    squares: Pointer | None
    average: Pointer | None
    momentum: float
    square_momentum: float
    epsilon: float


@compiled
def _flush_to_zero(x: Lanes) -> Lanes:
    """Flush to zero: a dead unit's velocity would decay into denormals, on which processors are very slow."""
    return select(absolute(x) < FLUSH_BELOW, splat(0), x)


@compiled
def _update_direction(
    a: UpdateArgs, velocities: Pointer | None, squares: Pointer | None, index: int, count: int, delta: Lanes
) -> Lanes:
    if velocities is None:
        return delta
    velocity = _load_streaming(velocities, index, count) * a.momentum
    if squares is None:
        velocity = _flush_to_zero(velocity + delta)
        store(velocities, index, count, velocity)
        return velocity
    velocity = _flush_to_zero(velocity + delta * (f32(1) - a.momentum))
    square = _flush_to_zero(
        _load_streaming(squares, index, count) * a.square_momentum + delta * delta * (f32(1) - a.square_momentum)
    )
    store(velocities, index, count, velocity)
    store(squares, index, count, square)
    return velocity / (sqrt(square) * get(a.settings, BIAS_CORRECTION) + a.epsilon)


@compiled
def _update_ema(average: Pointer | None, settings: Pointer, index: int, count: int, weights: Lanes) -> None:
    if average is not None:
        decay = get(settings, EMA_DECAY)
        store(average, index, count, _load_streaming(average, index, count) * decay + weights * (f32(1) - decay))


@compiled
def _may_change(chunks: Tensor, iteration: Pointer, norm: Pointer, at: At) -> Scalar:
    unfrozen = iteration[0] >= chunks.data[at.column * chunks.pixel_stride + FIRST_ITERATION]
    return unfrozen and get(norm, 0) < f32(FLOAT_MAX)


@compiled
def _update(a: UpdateArgs, at: At) -> None:
    index, count = _chunk_range(a.chunks, at)
    if count > 0 and _may_change(a.chunks, a.iteration, a.norm, at):
        rules, row = a.rules.data, at.column * a.rules.pixel_stride
        weights = _load_streaming(a.weights, index, count)
        delta = _load_streaming(a.gradients, index, count) - weights * get(rules, row + DECAY)
        rate = get(a.settings, LEARNING_RATE) * get(rules, row + RATE_FACTOR)
        weights = weights + _update_direction(a, a.velocity, a.squares, index, count, delta) * rate
        clip = get(rules, row + CLIP)
        weights = minimum(splat(clip), maximum(splat(-clip), weights))
        store(a.weights, index, count, weights)
        _update_ema(a.average, a.settings, index, count, weights)
    store(a.gradients, index, count, splat(0))


@launches.register
def _(
    op: OptimizerStep,
    weights: Tensor,
    gradients: Tensor,
    chunks: Tensor,
    rules: Tensor,
    settings: Tensor,
    iteration: Tensor,
    norm: Tensor,
    velocity: Tensor | None,
    squares: Tensor | None,
    average: Tensor | None,
) -> list[Launch]:
    arguments = UpdateArgs(
        weights.data,
        gradients.data,
        chunks,
        rules,
        settings.data,
        iteration.data,
        norm.data,
        velocity.data if velocity else None,
        squares.data if squares else None,
        average.data if average else None,
        op.momentum,
        op.square_momentum,
        op.epsilon,
    )
    return [Map(_update, arguments, _all_chunks(chunks))]


class NesterovArgs(NamedTuple):
    gradients: Pointer
    chunks: Tensor
    iteration: Pointer
    norm: Pointer
    velocity: Pointer
    momentum: float


@compiled
def _nesterov(a: NesterovArgs, at: At) -> None:
    index, count = _chunk_range(a.chunks, at)
    if count > 0 and _may_change(a.chunks, a.iteration, a.norm, at):
        delta = _load_streaming(a.gradients, index, count)
        velocity = _flush_to_zero(_load_streaming(a.velocity, index, count) * a.momentum + delta)
        store(a.velocity, index, count, velocity)
        store(a.gradients, index, count, delta + velocity * a.momentum)


@launches.register
def _(
    op: NesterovMomentum, gradients: Tensor, chunks: Tensor, iteration: Tensor, norm: Tensor, velocity: Tensor
) -> list[Launch]:
    arguments = NesterovArgs(gradients.data, chunks, iteration.data, norm.data, velocity.data, op.momentum)
    return [Map(_nesterov, arguments, _all_chunks(chunks))]


class CopyArgs(NamedTuple):
    target: Pointer
    source: Pointer
    chunks: Tensor
    factors: Tensor


@compiled
def _copy(a: CopyArgs, at: At) -> None:
    index, count = _chunk_range(a.chunks, at)
    factor = get(a.factors.data, at.column * a.factors.pixel_stride)
    store(a.target, index, count, _load_streaming(a.source, index, count) * factor)


@launches.register
def _(op: CopyChunks, target: Tensor, source: Tensor, chunks: Tensor, factors: Tensor) -> list[Launch]:
    return [Map(_copy, CopyArgs(target.data, source.data, chunks, factors), _all_chunks(chunks))]
