"""The GEMM micro-kernel's LLVM IR. Runs in compiler processes only.

An mr × nr tile of C stays in registers. Each step along k loads a row of the packed panel of B, broadcasts a word of
each row of A, and adds their outer product (Goto and van de Geijn, 2008). NEON multiplies by a lane instead.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from darknet_cli.backends.compilation.extending import I32, I64, Site, number, primitive
from darknet_cli.backends.compilation.vectors import call, like, maths, spread
from darknet_cli.backends.cpu.codegen import intrinsics
from darknet_cli.backends.cpu.codegen.emit_integers import FLOAT16_UNIT, INT8_OFFSET, emit_dot_add
from darknet_cli.backends.cpu.codegen.emit_memory import CpuVectors, emit_prefetch
from darknet_cli.backends.cpu.gemm.formats import BFLOAT16, FLOAT16, FLOAT32, INT8, INT16, INT16_PAIRED, GemmFormat
from darknet_cli.backends.cpu.runtime.memory import LINE_FLOATS

MAX_PREFETCHING_MR = 8  # A taller tile spends its load slots on broadcasts.
FLOAT16_STEPS = 32  # Summed in float16, before the sums move to float32. Their error grows with the root of this.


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
    in_blocks = tile.format == FLOAT16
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

    def take_by_element(run: Any, first: Any, count: int) -> None:
        """One step, or as many as a vector has lanes: then a single load fetches a row's words for all of them."""
        first_b = builder.add(builder.add(builder.mul(run, a.k), I64(tile.format.header_rows)), first)
        first_a = builder.add(builder.mul(run, a.run_stride), I64(intrinsics.ROW_HEADER * has_header))
        index = builder.add(first_a, builder.mul(first, a.k_stride))
        words = [_load_words(builder, builder.gep(start, [index]), kind, count) for start in starts]
        for step in range(count):
            if step % 2 == 0:
                _prefetch(site, builder.add(first, I64(step)))
            lane = ir.Constant(vectors.integers, [step] * tile.lanes)
            x = [operand(builder.shuffle_vector(each, each, lane)) for each in words]
            for vector, y in enumerate(load_b(builder.add(first_b, I64(step)), kind)):
                for each, row in zip(x, accumulators, strict=True):
                    multiply_add(each, operand(y), row[vector])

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

    def run_by_element(run: Any, first: Any, count: Any) -> None:
        adjacent = builder.icmp_signed("==", a.k_stride, I64(1))  # Mostly known once the kernel is inlined.
        whole = builder.select(adjacent, builder.udiv(count, I64(tile.lanes)), I64(0))
        with _rolled_loop(builder, whole) as group:
            take_by_element(run, builder.add(first, builder.mul(group, I64(tile.lanes))), tile.lanes)
        done = builder.mul(whole, I64(tile.lanes))
        with _rolled_loop(builder, builder.sub(count, done)) as step:
            take_by_element(run, builder.add(builder.add(first, done), step), 1)

    def run_by_broadcast(run: Any) -> None:
        with _rolled_loop(builder, builder.udiv(a.k, I64(tile.format.k_unroll))) as group:
            steps = [
                builder.add(builder.mul(group, I64(tile.format.k_unroll)), I64(each))
                for each in range(tile.format.k_unroll)
            ]
            for together in (steps[:2], steps[2:3], steps[3:]) if tile.format.paired else (steps,):
                if together[0] in steps[::2]:
                    _prefetch(site, together[0])
                take_steps(run, together)

    def initial_sums(start: Any) -> list[Any]:
        """A paired sum starts from minus its offsets. It may wrap around on its way."""
        if not tile.format.paired:
            return [ir.Constant(vectors.operand_type(FLOAT16) if in_blocks else kind, None)] * tile.vectors
        of_row, *of_columns = (
            builder.fptosi(each, kind) for each in (broadcast_a(start, I64(1), floats), *load_b(I64(1), floats))
        )
        return [builder.sub(builder.neg(offset), of_row) for offset in of_columns]

    accumulators = [[cgutils.alloca_once_value(builder, total) for total in initial_sums(start)] for start in starts]
    totals, zero = accumulators, ir.Constant(floats, None)
    if in_blocks:
        totals = [[cgutils.alloca_once_value(builder, zero) for _ in row] for row in accumulators]
    with _rolled_loop(builder, a.runs) as run:
        if in_blocks:
            with _float16_blocks(builder, a.k) as block:
                run_by_element(run, *block)
                _empty_into(builder, accumulators, totals)
        elif vectors.instructions.by_element:
            run_by_element(run, I64(0), a.k)
        else:
            run_by_broadcast(run)
    sums = [[builder.load(total) for total in row] for row in totals]
    if tile.format.quantized:
        column_scales = load_b(I64(0), floats)
        if in_blocks:
            column_scales = [builder.fmul(scale, like(scale, FLOAT16_UNIT**-2)) for scale in column_scales]
        for start, row in zip(starts, sums, strict=True):
            row_scale = broadcast_a(start, I64(0), floats) if has_header else like(column_scales[0], 1)
            for vector, scale in enumerate(column_scales):
                total = builder.fmul(row[vector] if in_blocks else builder.sitofp(row[vector], floats), scale)
                row[vector] = builder.fmul(total, row_scale, flags=["contract"])
    if tile.format.affine:
        column_sums = load_b(I64(1), floats)
        for start, row in zip(starts, sums, strict=True):
            least = broadcast_a(start, I64(1), floats)
            if vectors.instructions.signed_int8:
                least = _fma(builder, vectors, broadcast_a(start, I64(0), floats), like(least, INT8_OFFSET), least)
            row[:] = [_fma(builder, vectors, least, *each) for each in zip(column_sums, row, strict=True)]
    return sums


def _load_words(builder: Any, address: Any, kind: Any, count: int) -> Any:
    """A vector, or one word into its first lane. The fence keeps LLVM from making a broadcasting load of that."""
    if count > 1:
        return builder.load(builder.bitcast(address, kind.as_pointer()), align=4)
    word = builder.load(address, align=4)
    vector = builder.insert_element(ir.Constant(ir.VectorType(word.type, kind.count), ir.Undefined), word, I32(0))
    return builder.bitcast(maths("arithmetic.fence", builder, vector), kind)


def _fma(builder: Any, vectors: CpuVectors, x: Any, y: Any, total: Any) -> Any:
    return maths("fmuladd", builder, x, y, total)


def _dot_product(instruction: str, builder: Any, vectors: CpuVectors, x: Any, y: Any, total: Any) -> Any:
    """A dot product instruction as inline assembly, which keeps its order. LLVM's own order spills registers."""
    kind = ir.FunctionType(total.type, [x.type, y.type, total.type])
    return builder.asm(kind, f"{instruction} $2, $1, $0", "=v,v,v,0", [x, y, total], side_effect=True)


def _int8_dot(builder: Any, vectors: CpuVectors, x: Any, y: Any, total: Any) -> Any:
    if vectors.instructions.signed_int8:  # The broadcast goes last, where LLVM folds it into sdot's by-element form.
        return call(builder, vectors.instructions.int8_dot, total.type, total, y, x)
    return _dot_product(vectors.instructions.int8_dot, builder, vectors, x, y, total)


MULTIPLY_ADD: dict[GemmFormat, Callable[..., Any]] = {
    FLOAT32: _fma,
    BFLOAT16: partial(_dot_product, "vdpbf16ps"),
    INT16: emit_dot_add,
    INT16_PAIRED: partial(_dot_product, "vpdpwssd"),
    INT8: _int8_dot,
    FLOAT16: _fma,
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


@contextmanager
def _float16_blocks(builder: Any, count: Any) -> Iterator[tuple[Any, Any]]:
    """A loop over blocks of steps, each as its first step and its length."""
    block = I64(FLOAT16_STEPS)
    with _rolled_loop(builder, builder.udiv(builder.add(count, I64(FLOAT16_STEPS - 1)), block)) as number:
        first = builder.mul(number, block)
        left = builder.sub(count, first)
        yield first, builder.select(builder.icmp_signed("<", left, block), left, block)


def _empty_into(builder: Any, accumulators: list[list[Any]], totals: list[list[Any]]) -> None:
    """Blocked summation: float16 accumulators, which have two lanes for a column, go into float32 totals."""
    pending = list(zip(chain(*accumulators), chain(*totals), strict=True))
    for pair in (pending[start : start + 2] for start in range(0, len(pending), 2)):
        columns = maths("aarch64.neon.faddp", builder, builder.load(pair[0][0]), builder.load(pair[-1][0]))
        for half, (accumulator, total) in enumerate(pair):
            lanes = ir.Constant(ir.VectorType(I32, 4), [4 * half + lane for lane in range(4)])
            part = builder.fpext(builder.shuffle_vector(columns, columns, lanes), total.type.pointee)
            builder.store(builder.fadd(builder.load(total), part), total)
            builder.store(ir.Constant(columns.type, None), accumulator)


def _prefetch(site: Site, step: Any) -> None:
    """Prefetch the next panel of B over two tiles, and a line of the next A. A narrow tile has no loads to spare."""
    builder, tile = site.builder, site.types[0].value
    of_b = range(0, tile.nr // 2, LINE_FLOATS) if tile.vectors > 1 else []
    of_a = [0] if tile.mr <= MAX_PREFETCHING_MR else []
    for stream, offsets in zip(cgutils.unpack_tuple(builder, site.values[3]), (of_b, of_a), strict=False):
        start, prefetch_stride = cgutils.unpack_tuple(builder, stream)
        for offset in offsets:
            emit_prefetch(builder, builder.gep(start, [builder.add(builder.mul(step, prefetch_stride), I64(offset))]))
