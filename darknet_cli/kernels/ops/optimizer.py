"""The update. A "pixel" is a chunk of the flat weights, so neighbouring lanes and threads touch neighbouring memory."""

from typing import NamedTuple

from darknet_cli.graph.optimizer import (
    AVERAGE_KEPT,
    CHUNK,
    CLIP,
    DECAY,
    FIRST_ITERATION,
    LENGTH,
    RATE,
    RATE_FACTOR,
    ROOT_CORRECTION,
    START,
    CopyChunks,
    GradientNorm,
    OptimizerStep,
)
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.lang.lanes import (
    At,
    Lanes,
    absolute,
    f32,
    get,
    load,
    maximum,
    minimum,
    put,
    select,
    splat,
    sqrt,
    store,
)
from darknet_cli.kernels.lang.launch import Each, Launch, Map, Sum, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor

LARGEST = 3e38
NEGLIGIBLE = 1e-30


@compiled
def _stretch(chunks: Tensor, at: At) -> tuple[int, int]:
    """The place in the flat buffers, and the items left in the chunk from there."""
    row = at.column * chunks.pixel_stride
    return chunks.data[row + START] + at.channel, chunks.data[row + LENGTH] - at.channel


def _all_chunks(chunks: Tensor) -> Shape:
    return Shape(1, 1, chunks.width, CHUNK)


class NormArguments(NamedTuple):
    gradients: Pointer
    chunks: Tensor
    norm: Pointer
    partial_sums: Pointer


@compiled
def _squares(a: NormArguments, at: At) -> tuple[Lanes, Lanes]:
    index, count = _stretch(a.chunks, at)
    delta = load(a.gradients, index, count)
    return delta * delta, splat(0)


@compiled
def _keep_partial_sums(a: NormArguments, at: At, squares: Lanes, unused: Lanes) -> None:
    store(a.partial_sums, at.channel, at.lanes, squares)


@compiled
def _add_partial_sums(a: NormArguments, index: int) -> None:
    total = f32(0)
    for column in range(CHUNK):
        total += get(a.partial_sums, column)
    put(a.norm, 0, total)


@launches.register
def _(op: GradientNorm, gradients: Tensor, chunks: Tensor, norm: Tensor, partial_sums: Tensor) -> list[Launch]:
    arguments = NormArguments(gradients.data, chunks, norm.data, partial_sums.data)
    return [Sum(_squares, _keep_partial_sums, arguments, _all_chunks(chunks)), Each(_add_partial_sums, arguments, 1)]


class UpdateArguments(NamedTuple):
    weights: Pointer
    gradients: Pointer
    chunks: Tensor
    rules: Tensor
    settings: Pointer
    iteration: Pointer
    norm: Pointer
    velocity: Pointer
    squares: Pointer | None
    average: Pointer | None
    momentum: float
    square_momentum: float
    epsilon: float


@compiled
def _flushed(x: Lanes) -> Lanes:
    """The velocity of a dead unit would decay into denormal numbers, on which processors are very slow."""
    return select(absolute(x) < NEGLIGIBLE, splat(0), x)


@compiled
def _direction(a: UpdateArguments, squares: Pointer | None, index: int, count: int, delta: Lanes) -> Lanes:
    velocity = load(a.velocity, index, count) * a.momentum
    if squares is None:
        velocity = _flushed(velocity + delta)
        store(a.velocity, index, count, velocity)
        return velocity
    velocity = _flushed(velocity + delta * (f32(1) - a.momentum))
    square = _flushed(load(squares, index, count) * a.square_momentum + delta * delta * (f32(1) - a.square_momentum))
    store(a.velocity, index, count, velocity)
    store(squares, index, count, square)
    return velocity / (sqrt(square) * get(a.settings, ROOT_CORRECTION) + a.epsilon)


@compiled
def _follow(average: Pointer | None, settings: Pointer, index: int, count: int, weights: Lanes) -> None:
    if average is not None:
        kept = get(settings, AVERAGE_KEPT)
        store(average, index, count, load(average, index, count) * kept + weights * (f32(1) - kept))


@compiled
def _update(a: UpdateArguments, at: At) -> None:
    index, count = _stretch(a.chunks, at)
    due = a.iteration[0] >= a.chunks.data[at.column * a.chunks.pixel_stride + FIRST_ITERATION]
    if due and count > 0 and get(a.norm, 0) < f32(LARGEST):
        rules, row = a.rules.data, at.column * a.rules.pixel_stride
        weights = load(a.weights, index, count)
        delta = load(a.gradients, index, count) - weights * get(rules, row + DECAY)
        rate = get(a.settings, RATE) * get(rules, row + RATE_FACTOR)
        weights = weights + _direction(a, a.squares, index, count, delta) * rate
        clip = get(rules, row + CLIP)
        weights = minimum(splat(clip), maximum(splat(-clip), weights))
        store(a.weights, index, count, weights)
        _follow(a.average, a.settings, index, count, weights)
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
    velocity: Tensor,
    squares: Tensor | None,
    average: Tensor | None,
) -> list[Launch]:
    arguments = UpdateArguments(
        weights.data,
        gradients.data,
        chunks,
        rules,
        settings.data,
        iteration.data,
        norm.data,
        velocity.data,
        squares.data if squares else None,
        average.data if average else None,
        op.momentum,
        op.square_momentum,
        op.epsilon,
    )
    return [Map(_update, arguments, _all_chunks(chunks))]


class CopyArguments(NamedTuple):
    target: Pointer
    source: Pointer
    chunks: Tensor
    factors: Tensor


@compiled
def _copy(a: CopyArguments, at: At) -> None:
    index, count = _stretch(a.chunks, at)
    factor = get(a.factors.data, at.column * a.factors.pixel_stride)
    store(a.target, index, count, load(a.source, index, count) * factor)


@launches.register
def _(op: CopyChunks, target: Tensor, source: Tensor, chunks: Tensor, factors: Tensor) -> list[Launch]:
    return [Map(_copy, CopyArguments(target.data, source.data, chunks, factors), _all_chunks(chunks))]
