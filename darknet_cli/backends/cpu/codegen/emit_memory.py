"""LLVM IR for loads and stores, with their conversions. Runs in compiler processes only."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from darknet_cli.backends.compilation import extending
from darknet_cli.backends.compilation.extending import F32, I32, I64, Site, primitive
from darknet_cli.backends.compilation.vectors import Vectors, call, like, llvm_name, spread
from darknet_cli.backends.cpu.codegen import intrinsics
from darknet_cli.backends.cpu.codegen.emit_math import MathEmitter
from darknet_cli.backends.cpu.gemm.formats import FLOAT16, INT16, GemmFormat
from darknet_cli.backends.cpu.isa import Machine
from darknet_cli.kernels.lang.lanes import exp, get, maximum, minimum, put

BFLOAT16 = types.uint16  # Numba has no bfloat16, so this stands for its bits.
ITEM_TYPES = {**extending.ITEM_TYPES, "bfloat16": BFLOAT16}
BFLOAT16_NAN = 0x7FFF
BELOW_HALF = 0x7FFF  # Just under half of bfloat16's last place, in float32's bits.
FLOATS = types.CPointer(types.float32)
PREFETCH_DISTANCE = 1024  # Items. The hardware's prefetcher does not keep up with a loop that has much arithmetic.
READ, INTO_L2, DATA = I32(0), I32(2), I32(1)


def emit_prefetch(builder: Any, address: Any) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(address, F32.as_pointer()), READ, INTO_L2, DATA)


def _alike(value: Any, item: Any) -> Any:
    return ir.VectorType(item, value.type.count) if isinstance(value.type, ir.VectorType) else item


def _upcast(builder: Any, value: Any, item: Any) -> Any:
    """One stored item, or a vector of them, as float32."""
    if item == types.float32:
        return value
    if item == BFLOAT16:
        bits = builder.shl(builder.zext(value, _alike(value, I32)), like(value, 16, I32))
        return builder.bitcast(bits, _alike(value, F32))
    return (builder.sitofp if item.signed else builder.uitofp)(value, _alike(value, F32))


def _round_to_bfloat16(builder: Any, value: Any) -> Any:
    """Round to nearest, ties to even, bit for bit as `downcast` does. A NaN is set apart, as its carry could wrap."""
    bits, sixteen = builder.bitcast(value, _alike(value, I32)), like(value, 16, I32)
    odd = builder.and_(builder.lshr(bits, sixteen), like(value, 1, I32))
    rounded = builder.lshr(builder.add(builder.add(bits, like(value, BELOW_HALF, I32)), odd), sixteen)
    result = builder.select(builder.fcmp_unordered("uno", value, value), like(value, BFLOAT16_NAN, I32), rounded)
    return builder.trunc(result, _alike(value, ir.IntType(16)))


def _convert_to_bfloat16(builder: Any, vector: Any) -> Any:
    """The same rounding in one instruction. It takes denormals for zero, as all arithmetic in the thread pool does.

    It is inline assembly because LLVM's intrinsic returns a type that llvmlite lacks.
    """
    kind = ir.FunctionType(_alike(vector, ir.IntType(16)), [vector.type])
    return builder.asm(kind, "vcvtneps2bf16 $1, $0", "=v,v", [vector], side_effect=False)


def _as_pair(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee.element, 2).as_pointer())


def _lane_address(builder: Any, pointer: Any, lane: int) -> Any:
    return builder.gep(builder.bitcast(pointer, pointer.type.pointee.element.as_pointer()), [I64(lane)])


def _load_tail(builder: Any, pointer: Any, count: Any) -> Any:
    """Fewer than four lanes with no mask: a half-width load, and one lane if the count is odd."""
    kind = pointer.type.pointee
    slot = cgutils.alloca_once_value(builder, ir.Constant(kind, None))
    with builder.if_then(builder.icmp_signed(">=", count, I64(2))):
        pair = builder.load(_as_pair(builder, pointer), align=1)
        order = ir.Constant(ir.VectorType(I32, 4), [0, 1, 2, 3])
        builder.store(builder.shuffle_vector(pair, ir.Constant(pair.type, None), order), slot)
    for lane in (0, 2):
        with builder.if_then(builder.icmp_signed("==", count, I64(lane + 1))):
            item = builder.load(_lane_address(builder, pointer, lane), align=1)
            builder.store(builder.insert_element(builder.load(slot), item, I32(lane)), slot)
    return builder.load(slot)


def _store_tail(builder: Any, pointer: Any, count: Any, value: Any) -> None:
    with builder.if_then(builder.icmp_signed(">=", count, I64(2))):
        pair = builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(I32, 2), [0, 1]))
        builder.store(pair, _as_pair(builder, pointer), align=1)
    for lane in (0, 2):
        with builder.if_then(builder.icmp_signed("==", count, I64(lane + 1))):
            builder.store(builder.extract_element(value, I32(lane)), _lane_address(builder, pointer, lane), align=1)


class CpuVectors(Vectors):
    def __init__(self, machine: Machine) -> None:
        instructions, self._native_bfloat16 = machine.instructions, machine.native_bfloat16
        super().__init__(instructions.lanes)
        self.instructions, self.maths = instructions, MathEmitter(instructions)
        self.int16s, self.integers = self.operand_type(INT16), ir.VectorType(I32, self.count)

    def functions(self) -> dict[Any, Callable[..., Any]]:
        return super().functions() | {exp: self.maths.exp, maximum: self.maths.maximum, minimum: self.maths.minimum}

    def operand_type(self, format: GemmFormat) -> Any:
        """The LLVM type of a vector of this format's values."""
        item = ir.HalfType() if format == FLOAT16 else ir.IntType(32 // format.per_word)
        return ir.VectorType(item, self.count * format.per_word) if format.quantized else self.floats.llvm

    def _downcast(self, builder: Any, value: Any, item: Any) -> Any:
        if item == types.float32:
            return value
        assert item == BFLOAT16
        native = self._native_bfloat16 and isinstance(value.type, ir.VectorType)
        return (_convert_to_bfloat16 if native else _round_to_bfloat16)(builder, value)

    def largest(self, builder: Any, values: Sequence[Any]) -> tuple[Any, Any]:
        """The maximum of the vectors, with its type, for `Site.call`."""
        return self.floats, reduce(partial(self.maths.maximum, builder), values)

    def lanes_below(self, builder: Any, stop: Any) -> Any:
        numbers = ir.Constant(ir.VectorType(I32, self.count), [I32(lane) for lane in range(self.count)])
        return builder.icmp_signed("<", numbers, spread(builder, builder.trunc(stop, I32), self.count))

    def load(self, builder: Any, address: Any, item: Any, count: Any) -> Any:
        kind = ir.VectorType(F32 if item == types.float32 else ir.IntType(item.bitwidth), self.count)
        pointer = builder.bitcast(address, kind.as_pointer())

        def masked() -> Any:
            if not self.instructions.masked_memory:
                return _load_tail(builder, pointer, count)
            mask, zeros = self.lanes_below(builder, count), ir.Constant(kind, None)
            return call(builder, f"llvm.masked.load.{llvm_name(kind)}.p0", kind, pointer, I32(1), mask, zeros)

        if self.instructions.fast_masked_loads:
            value = masked()
        else:
            slot = cgutils.alloca_once(builder, kind)
            with builder.if_else(builder.icmp_signed(">=", count, I64(self.count)), likely=True) as (whole, part):
                with whole:
                    builder.store(builder.load(pointer, align=1), slot)
                with part:
                    builder.store(masked(), slot)
            value = builder.load(slot)
        return _upcast(builder, value, item)

    def store(self, builder: Any, address: Any, item: Any, count: Any, value: Any) -> None:
        value = self._downcast(builder, value, item)
        pointer = builder.bitcast(address, value.type.as_pointer())

        def masked() -> None:
            if not self.instructions.masked_memory:
                _store_tail(builder, pointer, count, value)
                return
            name = f"llvm.masked.store.{llvm_name(value.type)}.p0"
            call(builder, name, ir.VoidType(), value, pointer, I32(1), self.lanes_below(builder, count))

        if self.instructions.fast_masked_stores:
            return masked()
        with builder.if_else(builder.icmp_signed(">=", count, I64(self.count)), likely=True) as (whole, part):
            with whole:
                builder.store(value, pointer, align=1)
            with part:
                masked()
        return None

    def expect(self, builder: Any, address: Any) -> None:
        emit_prefetch(builder, builder.gep(address, [I64(PREFETCH_DISTANCE)]))

    def install(self) -> None:
        super().install()
        primitive(intrinsics.prefetch, types.void)(lambda site: emit_prefetch(site.builder, site.values[0]))

        @primitive(get, types.float32)
        def get_item(site: Site) -> Any:
            return _upcast(site.builder, site.builder.load(site.address()), site.types[0].dtype)

        @primitive(put, types.void)
        def put_item(site: Site) -> None:
            site.builder.store(
                self._downcast(site.builder, site.cast(2, types.float32), site.types[0].dtype), site.address()
            )

        @primitive(
            operator.add, lambda a, b: a if isinstance(a, types.CPointer) else None, (types.CPointer, types.Integer)
        )
        def advance(site: Site) -> Any:
            return site.address()

        @primitive(intrinsics.as_int64, types.CPointer(types.int64))
        def as_int64(site: Site) -> Any:
            return site.builder.bitcast(site.values[0], I64.as_pointer())

        @primitive(intrinsics.as_int16, types.CPointer(types.int16))
        def as_int16(site: Site) -> Any:
            return site.builder.bitcast(site.values[0], ir.IntType(16).as_pointer())

        @primitive(intrinsics.typed_as, lambda data, model: model)
        def typed_as(site: Site) -> Any:
            return site.builder.bitcast(site.values[0], site.values[1].type)

        @primitive(intrinsics.stack_floats, FLOATS)
        def stack_floats(site: Site) -> Any:
            room = cgutils.alloca_once(site.builder, ir.ArrayType(self.floats.llvm, intrinsics.STACK_VECTORS))
            return site.builder.bitcast(room, F32.as_pointer())
