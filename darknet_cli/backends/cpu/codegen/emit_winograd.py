"""LLVM IR for Winograd's transforms. Runs in compiler processes only."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from darknet_cli.backends.compilation.extending import F32, Site, number, primitive
from darknet_cli.backends.compilation.vectors import like
from darknet_cli.backends.cpu.codegen import intrinsics
from darknet_cli.backends.cpu.codegen.emit_memory import CpuVectors


def install_transforms(vectors: CpuVectors) -> None:
    @primitive(intrinsics.transform_1d, types.void)
    def transform_1d(site: Site) -> None:
        builder, matrix = site.builder, site.types[0].value
        kind = vectors.operand_type(matrix.format)
        values = [builder.bitcast(site.call(1, site.argument(2), number(j)), kind) for j in range(matrix.columns)]
        for i, value in enumerate(_combine(builder, matrix.array, values)):
            site.call(3, site.argument(4), number(i), (vectors.floats, builder.bitcast(value, vectors.floats.llvm)))

    @primitive(intrinsics.transform_2d, types.void)
    def transform_2d(site: Site) -> None:
        builder, matrix = site.builder, site.types[0].value.array
        inputs = range(matrix.shape[1])
        columns = [
            _combine(builder, matrix, [site.call(1, site.argument(2), number(i), number(j)) for i in inputs])
            for j in inputs
        ]
        cells = [_combine(builder, matrix, row) for row in zip(*columns, strict=True)]
        side = 2 if site.types[0].value.fused_pool else 1
        for i, j in product(range(len(cells) // side), repeat=2):
            block = [cells[i * side + down][j * side + across] for down, across in product(range(side), repeat=2)]
            site.call(3, site.argument(4), number(i), number(j), vectors.largest(builder, block))


def _combine(builder: Any, matrix: NDArray[np.float64], values: Sequence[Any]) -> list[Any]:
    """matrix @ values. Points come in ± pairs, so rows or columns that differ only in sign share their sums."""
    matrix, values = matrix.copy(), list(values)
    for first, second in _mirrored(matrix.T):
        a, b = values[first], values[second]
        values[first], values[second] = (_dot(builder, (1, sign), (a, b)) for sign in (1, -1))
        matrix[:, [first, second]] = matrix[:, [first, second]] @ [[0.5, 0.5], [0.5, -0.5]]
    results = {}
    for first, second in _mirrored(matrix):
        even, odd = (_dot(builder, (matrix[first] + sign * matrix[second]) / 2, values) for sign in (1, -1))
        results[first], results[second] = (_dot(builder, (1, sign), (even, odd)) for sign in (1, -1))
    return [results.get(index) or _dot(builder, row, values) for index, row in enumerate(matrix)]


def _mirrored(lines: NDArray[np.float64]) -> list[tuple[int, int]]:
    """Neighbouring lines that are equal but for some signs, and long enough to gain from sharing."""
    return [
        (index, index + 1)
        for index in range(len(lines) - 1)
        if np.count_nonzero(lines[index]) > 1 and np.allclose(abs(lines[index]), abs(lines[index + 1]))
    ]


def _dot(builder: Any, factors: Iterable[float], values: Sequence[Any]) -> Any:
    """Starts from a factor of 1, so that every later term is one addition or one fused multiply-add."""
    terms = [(float(factor), value) for factor, value in zip(factors, values, strict=True) if abs(factor) > 1e-12]
    total = None
    for factor, value in sorted(terms, key=lambda term: (term[0] != 1, term[0] != -1)):
        if value.type.element == F32:
            term = builder.fmul(value, like(value, factor), flags=["contract"])
            total = term if total is None else builder.fadd(total, term, flags=["contract"])
        else:
            term = builder.mul(value, like(value, round(factor), value.type.element))
            total = term if total is None else builder.add(total, term)
    return total
