"""Winograd's minimal filtering F(m, r) (Lavin and Gray, 2016), derived by Toom-Cook for any m, r and stride.

Along one axis, outputs = Aᵀ·((G·filter) ⊙ (Bᵀ·inputs)), where Bᵀ is the input transform, G the filter transform and
Aᵀ the output transform. A map takes them along both axes. Each element of the ⊙ is a position, and has its own GEMM.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from darknet_cli.backends.cpu.conv.problem import Patches
from darknet_cli.backends.cpu.gemm.formats import BFLOAT16, FLOAT32, INT8, GemmFormat

Array = NDArray[np.float64]

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # With infinity, the eight at which float32 still keeps five digits.
# With these, F(4×4) magnifies its operands' rounding 4.8 times, not 10.8 times, for a few more multiplications.
BALANCED_POINTS = (0, 2 / 3, -2 / 3, 1.5, -1.5)


@dataclass(frozen=True)
class TransformMatrix:
    """A compile-time constant for `transform_2d`. It only names its numbers, which a run on cached code never needs."""

    algorithm: "Winograd"
    index: int  # In `arrays()`.
    transposed: bool = False
    fused_pool: bool = False  # A fused max-pool: only the maximum of each 2×2 block of results is kept.
    format: GemmFormat = FLOAT32  # Of the lanes. An integer format is only for `transform_1d`, with whole factors.

    @property
    def array(self) -> Array:
        array = self.algorithm.arrays()[self.index]
        return array.T if self.transposed else array

    @property
    def rows(self) -> int:
        return len(self.array) >> self.fused_pool

    @property
    def columns(self) -> int:
        return len(self.array.T)


@dataclass(frozen=True)
class Winograd:
    outputs: int
    taps: int
    stride: int = 1
    integer_filter: bool = False  # G's fractions move into Aᵀ, so that G is cheap, and exact in int16.
    points: tuple[float, ...] = POINTS

    @property
    def side(self) -> int:
        """The inputs along one axis, and the multiplications too. Each phase of a stride is a shorter filter."""
        return self.stride * (self.outputs - 1) + self.taps

    @property
    def positions(self) -> int:
        return self.side**2

    @property
    def magnifies_rounding(self) -> bool:
        """Whether it needs more points than 0, ±1 and infinity."""
        return self.stride == 1 and self.side > 4

    def for_format(self, format: GemmFormat) -> "Winograd":
        """With the interpolation points that suit the format's precision. Up to three, the usual ones are the best."""
        needs_balance = format in (BFLOAT16, INT8) and self.magnifies_rounding
        return replace(self, points=BALANCED_POINTS) if needs_balance else self

    def suits(self, patches: Patches) -> bool:
        wanted = self.taps, self.stride, 1
        return all((span.kernel, span.stride, span.dilation) == wanted for span in (patches.rows, patches.columns))

    def arrays(self) -> tuple[Array, Array, Array]:
        input_transform, filter_transform = np.zeros((self.side, self.side)), np.zeros((self.side, self.taps))
        output_transform, start = np.zeros((self.outputs, self.side)), 0
        for phase in range(self.stride):
            taps = len(range(phase, self.taps, self.stride))
            rows, columns = slice(start, start + self.outputs + taps - 1), slice(phase, None, self.stride)
            input_transform[rows, columns], filter_transform[rows, columns], output_transform[:, rows] = _toom_cook(
                self.outputs, taps, self.points
            )
            start = rows.stop
        if self.integer_filter:
            fractions = np.array([row[np.flatnonzero(row)[0]] for row in filter_transform])
            return input_transform, filter_transform / fractions[:, None], output_transform * fractions
        return input_transform, filter_transform, output_transform

    @property
    def input_transform(self) -> TransformMatrix:
        return TransformMatrix(self, 0)

    @property
    def filter_transform(self) -> TransformMatrix:
        return TransformMatrix(self, 1)

    @property
    def output_transform(self) -> TransformMatrix:
        return TransformMatrix(self, 2)

    @property
    def delta_transform(self) -> TransformMatrix:
        """The product is bilinear, so δ of the filter comes from the same matrices, transposed."""
        return TransformMatrix(self, 2, transposed=True)

    @property
    def gradient_transform(self) -> TransformMatrix:
        return TransformMatrix(self, 1, transposed=True)


F4X3 = Winograd(4, 3)


def _toom_cook(outputs: int, taps: int, candidates: tuple[float, ...]) -> tuple[Array, Array, Array]:
    if taps == 1:
        return np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs)
    points = np.array(candidates[: outputs + taps - 2])

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    others = [np.delete(points, index) for index in range(len(points))]
    # Lagrange's denominators go to the filter, which is transformed once; the inputs keep small whole factors.
    denominators = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]
    input_transform = np.array([*(np.append(np.poly(rest)[::-1], 0) for rest in others), np.poly(points)[::-1]])
    return input_transform, evaluation(taps) / np.array([*denominators, 1])[:, None], evaluation(outputs).T
