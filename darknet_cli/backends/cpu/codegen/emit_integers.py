"""LLVM IR for quantizing to 16 and 8 bits, and multiplying int16. Runs in compiler processes only."""

from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types

from darknet_cli.backends.compilation.extending import I32, I64, Site, primitive
from darknet_cli.backends.compilation.vectors import call, like
from darknet_cli.backends.cpu.codegen import intrinsics
from darknet_cli.backends.cpu.codegen.emit_math import ROUNDING_BIAS
from darknet_cli.backends.cpu.codegen.emit_memory import CpuVectors
from darknet_cli.backends.cpu.gemm.formats import FLOAT16

FLOAT16_UNIT = 2.0**-8  # Of both operands. Sums that int32 would hold are then below 32,768.
INT8_OFFSET = 128


def install_integers(vectors: CpuVectors) -> None:
    _install_shuffles(vectors)
    _install_stores(vectors)
    _install_arithmetic(vectors)


def emit_dot_add(builder: Any, vectors: CpuVectors, x: Any, y: Any, total: Any) -> Any:
    return builder.add(total, call(builder, vectors.instructions.int16_dot, total.type, x, y))


def _install_shuffles(vectors: CpuVectors) -> None:
    lanes = range(vectors.count)

    def shuffle(site: Site, a: Any, b: Any, sources: list[int]) -> Any:
        return site.builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, vectors.count), sources))

    @primitive(intrinsics.swap_words, vectors.floats)
    def swap_words(site: Site) -> Any:
        return shuffle(site, site.values[0], site.values[0], [n ^ 2 for n in lanes])

    @primitive(intrinsics.keep_paired_lanes, vectors.floats)
    def keep_paired_lanes(site: Site) -> Any:
        zeros = like(site.values[0], 0)
        return shuffle(site, site.values[0], zeros, [n + vectors.count * (n % 8 > 1) for n in lanes])

    @primitive(intrinsics.reduce_four, vectors.floats)
    def reduce_four(site: Site) -> Any:
        def merge(a: Any, b: Any, bit: int) -> Any:
            """Joins lanes whose numbers differ in this bit: a's where it is clear, and b's where it is set."""
            picks = ([(n ^ flip) + vectors.count * bool(n & bit) for n in lanes] for flip in (0, bit))
            return site.call(0, *((vectors.floats, shuffle(site, a, b, each)) for each in picks))

        start = site.builder.bitcast(site.values[1], vectors.floats.llvm.as_pointer())
        a, b, c, d = (site.builder.load(site.builder.gep(start, [I64(n)])) for n in range(4))
        total = merge(merge(a, b, 1), merge(c, d, 1), 2)
        for shift in range(2, vectors.count.bit_length() - 1):
            total = merge(total, total, 1 << shift)
        return total


def _install_stores(vectors: CpuVectors) -> None:
    def nearest(site: Site, position: int, bits: int, offset: int = 0) -> Any:
        """The low bits of each lane are the item."""
        builder, value = site.builder, site.values[position]
        if bits == 16 and vectors.instructions.half_format == FLOAT16:
            halves, shorts = (ir.VectorType(item, vectors.count) for item in (ir.HalfType(), ir.IntType(16)))
            rounded = builder.fptrunc(builder.fmul(value, like(value, FLOAT16_UNIT)), halves)
            return builder.zext(builder.bitcast(rounded, shorts), vectors.integers)
        rounded = builder.fadd(value, like(value, ROUNDING_BIAS - offset), flags=["contract"])
        return builder.bitcast(rounded, vectors.integers)

    def store_at(site: Site, value: Any) -> None:
        site.builder.store(value, site.builder.bitcast(site.address(), value.type.as_pointer()), align=4)

    def store_narrow(bits: int, offset: int, site: Site) -> None:
        store_at(
            site, site.builder.trunc(nearest(site, 2, bits, offset), ir.VectorType(ir.IntType(bits), vectors.count))
        )

    primitive(intrinsics.store_int16, types.void)(partial(store_narrow, 16, 0))
    primitive(intrinsics.store_uint8, types.void)(
        partial(store_narrow, 8, INT8_OFFSET * vectors.instructions.signed_int8)
    )

    @primitive(intrinsics.store_interleaved, types.void)
    def store_interleaved(site: Site) -> None:
        builder, positions = site.builder, range(2, len(site.values))
        bits = 32 // len(positions)
        parts = [nearest(site, position, bits) for position in positions]
        fields = (builder.and_(part, like(part, 2**bits - 1, I32)) for part in parts)
        store_at(
            site, reduce(builder.or_, (builder.shl(each, like(each, n * bits, I32)) for n, each in enumerate(fields)))
        )


def _install_arithmetic(vectors: CpuVectors) -> None:
    int16s, integers = vectors.int16s, vectors.integers

    @primitive(intrinsics.multiply_add_int16, vectors.floats)
    def multiply_add_int16(site: Site) -> Any:
        total, a, b = (site.builder.bitcast(vectors.operand(site, position), int16s) for position in range(3))
        return site.builder.bitcast(site.builder.add(total, site.builder.mul(a, b)), vectors.floats.llvm)

    @primitive(intrinsics.dot_add_int16, vectors.floats)
    def dot_add_int16(site: Site) -> Any:
        a, b = (site.builder.bitcast(vectors.operand(site, position), int16s) for position in (1, 2))
        total = emit_dot_add(site.builder, vectors, a, b, site.builder.bitcast(site.values[0], integers))
        return site.builder.bitcast(total, vectors.floats.llvm)

    primitive(intrinsics.int32_to_float, vectors.floats)(
        lambda site: site.builder.sitofp(site.builder.bitcast(site.values[0], integers), vectors.floats.llvm)
    )
