"""LLVM IR for laying out a GEMM's operands: transposes, and rows of bfloat16. Runs in compiler processes only."""

from typing import Any

from llvmlite import ir
from numba import types

from darknet_cli.backends.compilation.extending import I32, I64, Site, number, primitive
from darknet_cli.backends.compilation.vectors import call, like, llvm_name, spread
from darknet_cli.backends.cpu.codegen import intrinsics
from darknet_cli.backends.cpu.codegen.emit_memory import ITEM_TYPES, CpuVectors
from darknet_cli.backends.cpu.gemm.formats import BFLOAT16

BFLOAT16_PAIR = types.uint32  # It stands for a word with an item of an even row, and above it one of the next row.
HALF_PLACE = 0x8000  # Half of bfloat16's last place, in float32's bits.


def install_packing(vectors: CpuVectors) -> None:
    def install_cast(function: Any, item: Any) -> None:
        @primitive(function, lambda format, data: types.CPointer(item) if format.value == BFLOAT16 else data)
        def cast(site: Site) -> Any:
            return site.builder.bitcast(site.values[1], site.context.get_value_type(site.result_type))

    install_cast(intrinsics.as_rows, ITEM_TYPES["bfloat16"])
    install_cast(intrinsics.as_row_pairs, BFLOAT16_PAIR)

    @primitive(intrinsics.store_in_row, types.void)
    def store_in_row(site: Site) -> None:
        builder, item, row = site.builder, site.types[0].dtype, site.integer(2)
        line = builder.lshr(row, I64(int(item == BFLOAT16_PAIR)))
        address = builder.gep(site.values[0], [builder.add(builder.mul(line, site.integer(1)), site.integer(3))])
        if item == BFLOAT16_PAIR:
            _store_half_words(builder, vectors, address, builder.trunc(row, ir.IntType(1)), site.values[4])
        else:
            vectors.store(builder, address, item, I64(vectors.count), site.values[4])

    @primitive(intrinsics.transpose, types.void)
    def transpose(site: Site) -> None:
        """Each round exchanges one bit of an item's row number with that bit of its lane number."""
        lanes = range(vectors.count)
        rows = [site.call(0, site.argument(1), number(row)) for row in lanes]
        for bit in (1 << shift for shift in range(vectors.count.bit_length() - 1)):
            picks = [[(n & ~bit | side) + vectors.count * bool(n & bit) for n in lanes] for side in (0, bit)]
            masks = [ir.Constant(vectors.integers, each) for each in picks]
            rows = [site.builder.shuffle_vector(rows[n & ~bit], rows[n | bit], masks[bool(n & bit)]) for n in lanes]
        for column, value in enumerate(rows):
            site.call(2, site.argument(3), number(column), (vectors.floats, value))


def _store_half_words(builder: Any, vectors: CpuVectors, address: Any, is_odd: Any, value: Any) -> None:
    """Round to nearest, ties away from zero. An even row is shifted down and fills the words; an odd one is masked."""
    rounded = builder.add(builder.bitcast(value, vectors.integers), like(value, HALF_PLACE, I32))
    shifted = builder.lshr(rounded, spread(builder, builder.select(is_odd, I32(0), I32(16)), vectors.count))
    halves, bits = builder.bitcast(shifted, vectors.int16s), ir.IntType(2 * vectors.count)
    mask = builder.select(is_odd, bits(int("10" * vectors.count, 2)), bits(-1))
    pointer, mask = builder.bitcast(address, halves.type.as_pointer()), builder.bitcast(mask, _mask_of(halves))
    call(builder, f"llvm.masked.store.{llvm_name(halves.type)}.p0", ir.VoidType(), halves, pointer, I32(1), mask)


def _mask_of(vector: Any) -> Any:
    return ir.VectorType(ir.IntType(1), vector.type.count)
