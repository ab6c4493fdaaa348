"""The GEMM micro-kernel's LLVM IR. Runs in compiler processes only.

An mr × nr tile of C stays in registers. Each step along k loads a row of the packed panel of B, broadcasts a word of
each row of A, and adds their outer product (Goto and van de Geijn, 2008).
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from darknet_cli.backends.compilation.extending import I64, Site, number, primitive
from darknet_cli.backends.compilation.vectors import like, maths, spread
from darknet_cli.backends.cpu.codegen import intrinsics
from darknet_cli.backends.cpu.codegen.emit_integers import emit_dot_add
from darknet_cli.backends.cpu.codegen.emit_memory import CpuVectors, emit_prefetch
from darknet_cli.backends.cpu.gemm.formats import BFLOAT16, FLOAT32, INT8, INT16, INT16_PAIRED, GemmFormat
from darknet_cli.backends.cpu.runtime.memory import LINE_FLOATS

MAX_PREFETCHING_MR = 8  # A taller tile spends its load slots on broadcasts.


def install_microkernel(vectors: CpuVectors) -> None:
    @primitive(intrinsics.gemm_microkernel_edge, types.void)
    def gemm_microkernel_edge(site: Site) -> None:
        builder = site.builder
        done = builder.append_basic_block()
        choice = builder.switch(site.integer(6), done)
        for count in range(1, site.types[0].value.mr + 1):
            case = builder.append_basic_block()
            choice.add_case(I64(count), case)
            builder.position_at_end(case)
            _emit_tile(site, vectors, count)
            builder.branch(done)
        builder.position_at_end(done)

    @primitive(intrinsics.gemm_microkernel, types.void)
    def gemm_microkernel(site: Site) -> None:
        _emit_tile(site, vectors, site.types[0].value.mr)


def _emit_tile(site: Site, vectors: CpuVectors, rows: int) -> None:
    builder, tile = site.builder, site.types[0].value
    a, group = intrinsics.MatrixA(*cgutils.unpack_tuple(builder, site.values[1])), tile.rows_per_output
    members = [I64(0), a.pool_across, a.pool_down, builder.add(a.pool_across, a.pool_down)][:group]
    offsets = [
        builder.add(builder.mul(I64(output), a.row_stride), each) for output in range(rows // group) for each in members
    ]
    sums = _accumulate(site, vectors, a, [builder.gep(a.data, [offset]) for offset in offsets])
    for output in range(rows // group):
        for vector, block in enumerate(zip(*sums[output * group : (output + 1) * group], strict=True)):
            site.call(4, site.argument(5), number(output), number(vector * tile.lanes), vectors.largest(builder, block))


def _accumulate(site: Site, vectors: CpuVectors, a: Any, starts: Sequence[Any]) -> list[list[Any]]:
    """The loop along k. Quantized operands begin with their scales and offsets, and are dequantized at the end."""
    builder, tile, b = site.builder, site.types[0].value, site.values[2]
    floats = vectors.floats.llvm
    kind = vectors.integers if tile.format.quantized else floats
    has_header = tile.format.quantized and site.types[1][0].dtype == types.float32

    def load_b(step: Any, kind: Any) -> list[Any]:
        start = builder.bitcast(builder.gep(b, [builder.mul(step, I64(tile.nr))]), kind.as_pointer())
        return [builder.load(builder.gep(start, [I64(vector)]), align=4) for vector in range(tile.vectors)]

    def broadcast_a(start: Any, index: Any, kind: Any) -> Any:
        address = builder.bitcast(builder.gep(start, [index]), kind.element.as_pointer())
        return spread(builder, builder.load(address, align=2), tile.lanes)

    def operand(value: Any) -> Any:
        return builder.bitcast(value, vectors.operand_type(tile.format))

    def multiply_add(x: Any, y: Any, accumulator: Any) -> None:
        builder.store(MULTIPLY_ADD[tile.format](builder, vectors, x, y, builder.load(accumulator)), accumulator)

    def take_steps(run: Any, steps: list[Any]) -> None:
        """One step, or a pair."""
        first_b = builder.add(builder.mul(run, a.k), I64(tile.format.header_rows))
        first_a = builder.add(builder.mul(run, a.run_stride), I64(intrinsics.ROW_HEADER * has_header))
        b_rows = [map(operand, load_b(builder.add(first_b, step), kind)) for step in steps]
        columns = list(zip(*b_rows, strict=True))
        for start, row in zip(starts, accumulators, strict=True):
            x = [
                operand(broadcast_a(start, builder.add(first_a, builder.mul(step, a.k_stride)), kind)) for step in steps
            ]
            for y, accumulator in zip(columns, row, strict=True):
                factors = (builder.add(x[0], y[1]), builder.add(x[1], y[0])) if len(steps) == 2 else (x[0], y[0])
                multiply_add(*factors, accumulator)

    def initial_sums(start: Any) -> list[Any]:
        """A paired sum starts from minus its offsets. It may wrap around on its way."""
        if not tile.format.paired:
            return [ir.Constant(kind, None)] * tile.vectors
        of_row, *of_columns = (
            builder.fptosi(each, kind) for each in (broadcast_a(start, I64(1), floats), *load_b(I64(1), floats))
        )
        return [builder.sub(builder.neg(offset), of_row) for offset in of_columns]

    accumulators = [[cgutils.alloca_once_value(builder, total) for total in initial_sums(start)] for start in starts]
    with (
        _rolled_loop(builder, a.runs) as run,
        _rolled_loop(builder, builder.udiv(a.k, I64(tile.format.k_unroll))) as group,
    ):
        steps = [
            builder.add(builder.mul(group, I64(tile.format.k_unroll)), I64(each))
            for each in range(tile.format.k_unroll)
        ]
        for together in (steps[:2], steps[2:3], steps[3:]) if tile.format.paired else (steps,):
            if together[0] in steps[::2]:
                _prefetch(site, together[0])
            take_steps(run, together)
    sums = [[builder.load(accumulator) for accumulator in row] for row in accumulators]
    if tile.format.quantized:
        column_scales = load_b(I64(0), floats)
        for start, row in zip(starts, sums, strict=True):
            row_scale = broadcast_a(start, I64(0), floats) if has_header else like(column_scales[0], 1)
            for vector, scale in enumerate(column_scales):
                total = builder.fmul(builder.sitofp(row[vector], floats), scale)
                row[vector] = builder.fmul(total, row_scale, flags=["contract"])
    if tile.format.affine:
        column_sums = load_b(I64(1), floats)
        for start, row in zip(starts, sums, strict=True):
            least = broadcast_a(start, I64(1), floats)
            row[:] = [_fma(builder, vectors, least, *each) for each in zip(column_sums, row, strict=True)]
    return sums


def _fma(builder: Any, vectors: CpuVectors, x: Any, y: Any, total: Any) -> Any:
    return maths("fmuladd", builder, x, y, total)


def _dot_product(instruction: str, builder: Any, vectors: CpuVectors, x: Any, y: Any, total: Any) -> Any:
    """A dot product instruction as inline assembly, which keeps its order. LLVM's own order spills registers."""
    kind = ir.FunctionType(total.type, [x.type, y.type, total.type])
    return builder.asm(kind, f"{instruction} $2, $1, $0", "=v,v,v,0", [x, y, total], side_effect=True)


MULTIPLY_ADD: dict[GemmFormat, Callable[..., Any]] = {
    FLOAT32: _fma,
    BFLOAT16: partial(_dot_product, "vdpbf16ps"),
    INT16: emit_dot_add,
    INT16_PAIRED: partial(_dot_product, "vpdpwssd"),
    INT8: lambda builder, vectors, *operands: _dot_product(vectors.instructions.int8_dot, builder, vectors, *operands),
}


@contextmanager
def _rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """A loop that LLVM must not unroll: the rows' addresses would spill, and a short loop would be mostly set-up."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        latch = builder.block
    hint = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
    hint.operands = hint, builder.module.add_metadata(["llvm.loop.unroll.disable"])
    latch.terminator.set_metadata("llvm.loop", hint)


def _prefetch(site: Site, step: Any) -> None:
    """Prefetch the next panel of B over two tiles, and a line of the next A. A narrow tile has no loads to spare."""
    builder, tile = site.builder, site.types[0].value
    of_b = range(0, tile.nr // 2, LINE_FLOATS) if tile.vectors > 1 else []
    of_a = [0] if tile.mr <= MAX_PREFETCHING_MR else []
    for stream, offsets in zip(cgutils.unpack_tuple(builder, site.values[3]), (of_b, of_a), strict=False):
        start, prefetch_stride = cgutils.unpack_tuple(builder, stream)
        for offset in offsets:
            emit_prefetch(builder, builder.gep(start, [builder.add(builder.mul(step, prefetch_stride), I64(offset))]))
