"""The optimiser's ops. Each is a multi-tensor apply: one launch over all weights, by a table of chunks."""

from dataclasses import dataclass

from darknet_cli.graph.op import Op
from darknet_cli.graph.values import Shape, Value

CHUNK = 256
"""The most weights that one row of a chunk table covers. A chunk never spans two arrays."""

START, LENGTH, FIRST_ITERATION = range(3)
"""The columns of `chunks`, an int32 table (1, 1, count, 3). A chunk is frozen until its first iteration."""

RATE_FACTOR, DECAY, CLIP = range(3)
"""The columns of `rules`, the float32 table of each chunk's hyperparameters."""

LEARNING_RATE, BIAS_CORRECTION, EMA_DECAY = range(3)
"""The entries of `settings`, set at each step: learning rate, Adam's bias correction, and the weight EMA's decay."""


@dataclass(frozen=True)
class GradientNorm(Op):
    """(gradients, chunks) → Σδ² over the chunks, and the partial sums that it is made from."""

    precise_outputs = (0, 1)

    def shapes(self, gradients: Value, chunks: Value) -> list[Shape]:
        return [Shape(1, 1, 1, 1), Shape(1, 1, 1, CHUNK)]


@dataclass(frozen=True)
class OptimizerStep(Op):
    """(weights, gradients, chunks, rules, settings, iteration, norm, and optional velocity, squares and average).

    Moves the weights along the gradients: plainly, with momentum given `velocity`, or by Adam given `squares` too. Then
    it zeroes the gradients. If `norm` is not finite, it only zeroes them.
    """

    momentum: float  # For Adam, B1.
    square_momentum: float = 0.0
    epsilon: float = 0.0
    has_effects = True

    def shapes(self, *inputs: Value | None) -> list[Shape]:
        return []


@dataclass(frozen=True)
class NesterovMomentum(Op):
    """(gradients, chunks, iteration, norm, velocity): adds δ to the velocity, and replaces it by the look-ahead step.

    Frozen chunks are left alone, as is everything if `norm` is not finite.
    """

    momentum: float
    has_effects = True

    def shapes(self, *inputs: Value) -> list[Shape]:
        return []


@dataclass(frozen=True)
class CopyChunks(Op):
    """(target, source, chunks, factors): sets each chunk of one flat buffer to that of another, times its factor."""

    has_effects = True

    def shapes(self, *inputs: Value) -> list[Shape]:
        return []
