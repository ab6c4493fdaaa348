"""Machine code for the register-tiled product and the Winograd transforms. Runs in compiler processes only."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from darknet_cli.backends.compilation.extending import I32, I64, Site, primitive
from darknet_cli.backends.compilation.vectors import Vectors, call, like, maths, spread
from darknet_cli.backends.cpu import primitives

BYTES = ir.IntType(8).as_pointer()
CACHE_LINE = 64
READ, INTO_L2, DATA = I32(0), I32(2), I32(1)


def install_products(vectors: Vectors) -> None:
    @primitive(primitives.multiply_tile, types.void)
    def multiply_tile(site: Site) -> None:
        builder = site.builder
        done = builder.append_basic_block()
        choice = builder.switch(site.integer(1), done)
        for count in range(1, site.types[0].value.rows + 1):
            case = builder.append_basic_block()
            choice.add_case(I64(count), case)
            builder.position_at_end(case)
            _product(site, vectors, [I64(row) for row in range(count)])
            builder.branch(done)
        builder.position_at_end(done)

    @primitive(primitives.multiply_whole_tile, types.void)
    def multiply_whole_tile(site: Site) -> None:
        last = site.builder.sub(site.integer(1), I64(1))
        _product(
            site, vectors, [maths("smin", site.builder, I64(row), last) for row in range(site.types[0].value.rows)]
        )

    @primitive(primitives.transform, types.void)
    def transform(site: Site) -> None:
        builder, matrix = site.builder, site.types[0].value.array
        inputs = range(matrix.shape[1])
        columns = [
            _combine(builder, matrix, [site.call(1, site.argument(2), _number(i), _number(j)) for i in inputs])
            for j in inputs
        ]
        for i, row in enumerate(zip(*columns, strict=True)):
            for j, value in enumerate(_combine(builder, matrix, row)):
                site.call(3, site.argument(4), _number(i), _number(j), (vectors.floats, value))


def _number(value: int) -> tuple[Any, Any]:
    return types.int64, I64(value)


def _product(site: Site, vectors: Vectors, rows: Sequence[Any]) -> None:
    builder, tile, kind = site.builder, site.types[0].value, vectors.floats.llvm
    a, row_step, depth_step = cgutils.unpack_tuple(builder, site.values[2])
    upcoming, upcoming_step = cgutils.unpack_tuple(builder, site.values[5])
    starts = [builder.gep(a, [builder.mul(row, row_step)]) for row in rows]
    columns = range(0, tile.width, tile.lanes)
    sums = [[cgutils.alloca_once_value(builder, ir.Constant(kind, None)) for _ in columns] for _ in rows]
    with cgutils.for_range(builder, site.integer(4)) as loop:
        line = builder.gep(site.values[3], [builder.mul(loop.index, I64(tile.width))])
        weights = [
            builder.load(builder.bitcast(builder.gep(line, [I64(at)]), kind.as_pointer()), align=4) for at in columns
        ]
        ahead = builder.gep(builder.bitcast(upcoming, BYTES), [builder.mul(loop.index, upcoming_step)])
        # Enough lines to cover all of the next b in two tiles.
        for offset in range(0, 2 * tile.width, CACHE_LINE):
            call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.gep(ahead, [I64(offset)]), READ, INTO_L2, DATA)
        along = builder.mul(loop.index, depth_step)
        for start, row_sums in zip(starts, sums, strict=True):
            factor = spread(builder, builder.load(builder.gep(start, [along])), tile.lanes)
            for weight, total in zip(weights, row_sums, strict=True):
                builder.store(maths("fmuladd", builder, factor, weight, builder.load(total)), total)
    for row, row_sums in zip(rows, sums, strict=True):
        for column, total in zip(columns, row_sums, strict=True):
            site.call(6, site.argument(7), (types.int64, row), _number(column), (vectors.floats, builder.load(total)))


def _combine(builder: Any, matrix: NDArray[np.float64], values: Sequence[Any]) -> list[Any]:
    """matrix @ values. Points come in ± pairs, so rows or columns that differ only in sign share their sums."""
    matrix, values = matrix.copy(), list(values)
    for first, second in _mirrored(matrix.T):
        a, b = values[first], values[second]
        values[first], values[second] = builder.fadd(a, b), builder.fsub(a, b)
        matrix[:, [first, second]] = matrix[:, [first, second]] @ [[0.5, 0.5], [0.5, -0.5]]
    results = {}
    for first, second in _mirrored(matrix):
        even, odd = (_dot(builder, (matrix[first] + sign * matrix[second]) / 2, values) for sign in (1, -1))
        results[first], results[second] = builder.fadd(even, odd), builder.fsub(even, odd)
    return [results.get(index) or _dot(builder, row, values) for index, row in enumerate(matrix)]


def _mirrored(lines: NDArray[np.float64]) -> list[tuple[int, int]]:
    """Neighbouring lines that are equal but for some signs, and long enough to gain from sharing."""
    return [
        (index, index + 1)
        for index in range(len(lines) - 1)
        if np.count_nonzero(lines[index]) > 1 and np.allclose(abs(lines[index]), abs(lines[index + 1]))
    ]


def _dot(builder: Any, factors: NDArray[np.float64], values: Sequence[Any]) -> Any:
    """Starts from a factor of 1, so that every later term is one addition or one fused multiply-add."""
    terms = [(float(factor), value) for factor, value in zip(factors, values, strict=True) if abs(factor) > 1e-12]
    total = None
    for factor, value in sorted(terms, key=lambda term: (term[0] != 1, term[0] != -1)):
        term = builder.fmul(value, like(value, factor), flags=["contract"])
        total = term if total is None else builder.fadd(total, term, flags=["contract"])
    return total
