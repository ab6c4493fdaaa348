"""Machine code for the CPU's loads and stores. Runs in compiler processes only."""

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
from darknet_cli.backends.cpu import primitives
from darknet_cli.backends.cpu.emit_maths import Maths
from darknet_cli.backends.cpu.isa import InstructionSet
from darknet_cli.kernels.lang.lanes import exp, get, maximum, minimum, put

BFLOAT = types.uint16  # Numba has no bfloat16, so this stands for its bits.
ITEM_TYPES = {**extending.ITEM_TYPES, "bfloat16": BFLOAT}
FLOATS = types.CPointer(types.float32)
READ_AHEAD = 1024  # Items. The hardware's own fetching does not keep up with a loop that has much arithmetic.
READ, INTO_L2, DATA = I32(0), I32(2), I32(1)


def prefetch(builder: Any, address: Any) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(address, F32.as_pointer()), READ, INTO_L2, DATA)


def _alike(value: Any, item: Any) -> Any:
    return ir.VectorType(item, value.type.count) if isinstance(value.type, ir.VectorType) else item


def _widen(builder: Any, value: Any, item: Any) -> Any:
    """One stored item, or a vector of them, as float32."""
    if item == types.float32:
        return value
    if item == BFLOAT:
        bits = builder.shl(builder.zext(value, _alike(value, I32)), like(value, 16, I32))
        return builder.bitcast(bits, _alike(value, F32))
    return (builder.sitofp if item.signed else builder.uitofp)(value, _alike(value, F32))


def _narrow(builder: Any, value: Any, item: Any) -> Any:
    if item == types.float32:
        return value
    assert item == BFLOAT
    rounded = builder.add(builder.bitcast(value, _alike(value, I32)), like(value, 0x8000, I32))
    return builder.trunc(builder.lshr(rounded, like(value, 16, I32)), _alike(value, ir.IntType(16)))


class MachineVectors(Vectors):
    def __init__(self, instructions: InstructionSet) -> None:
        super().__init__(instructions.lanes)
        self.instructions, self.maths = instructions, Maths(instructions)
        self.shorts, self.integers = ir.VectorType(ir.IntType(16), 2 * self.count), ir.VectorType(I32, self.count)

    def functions(self) -> dict[Any, Callable[..., Any]]:
        return super().functions() | {exp: self.maths.exp, maximum: self.maths.maximum, minimum: self.maths.minimum}

    def largest(self, builder: Any, values: Sequence[Any]) -> tuple[Any, Any]:
        """With its type, for `Site.call`."""
        return self.floats, reduce(partial(self.maths.maximum, builder), values)

    def lanes_below(self, builder: Any, stop: Any) -> Any:
        numbers = ir.Constant(ir.VectorType(I32, self.count), [I32(lane) for lane in range(self.count)])
        return builder.icmp_signed("<", numbers, spread(builder, builder.trunc(stop, I32), self.count))

    def load(self, builder: Any, address: Any, item: Any, count: Any) -> Any:
        kind = ir.VectorType(F32 if item == types.float32 else ir.IntType(item.bitwidth), self.count)
        pointer = builder.bitcast(address, kind.as_pointer())

        def masked() -> Any:
            mask, zeros = self.lanes_below(builder, count), ir.Constant(kind, None)
            return call(builder, f"llvm.masked.load.{llvm_name(kind)}.p0", kind, pointer, I32(1), mask, zeros)

        if self.instructions.masked_loads:
            value = masked()
        else:
            slot = cgutils.alloca_once(builder, kind)
            with builder.if_else(builder.icmp_signed(">=", count, I64(self.count)), likely=True) as (whole, part):
                with whole:
                    builder.store(builder.load(pointer, align=1), slot)
                with part:
                    builder.store(masked(), slot)
            value = builder.load(slot)
        return _widen(builder, value, item)

    def store(self, builder: Any, address: Any, item: Any, count: Any, value: Any) -> None:
        value = _narrow(builder, value, item)
        pointer = builder.bitcast(address, value.type.as_pointer())

        def masked() -> None:
            name = f"llvm.masked.store.{llvm_name(value.type)}.p0"
            call(builder, name, ir.VoidType(), value, pointer, I32(1), self.lanes_below(builder, count))

        if self.instructions.masked_stores:
            return masked()
        with builder.if_else(builder.icmp_signed(">=", count, I64(self.count)), likely=True) as (whole, part):
            with whole:
                builder.store(value, pointer, align=1)
            with part:
                masked()
        return None

    def expect(self, builder: Any, address: Any) -> None:
        prefetch(builder, builder.gep(address, [I64(READ_AHEAD)]))

    def install(self) -> None:
        super().install()
        primitive(primitives.fetch, types.void)(lambda site: prefetch(site.builder, site.values[0]))

        @primitive(get, types.float32)
        def get_item(site: Site) -> Any:
            return _widen(site.builder, site.builder.load(site.address()), site.types[0].dtype)

        @primitive(put, types.void)
        def put_item(site: Site) -> None:
            site.builder.store(_narrow(site.builder, site.cast(2, types.float32), site.types[0].dtype), site.address())

        @primitive(
            operator.add, lambda a, b: a if isinstance(a, types.CPointer) else None, (types.CPointer, types.Integer)
        )
        def advance(site: Site) -> Any:
            return site.address()

        @primitive(primitives.as_integers, types.CPointer(types.int64))
        def as_integers(site: Site) -> Any:
            return site.builder.bitcast(site.values[0], I64.as_pointer())

        @primitive(primitives.as_shorts, types.CPointer(types.int16))
        def as_shorts(site: Site) -> Any:
            return site.builder.bitcast(site.values[0], ir.IntType(16).as_pointer())

        @primitive(primitives.typed_as, lambda data, model: model)
        def typed_as(site: Site) -> Any:
            return site.builder.bitcast(site.values[0], site.values[1].type)

        @primitive(primitives.stack_floats, FLOATS)
        def stack_floats(site: Site) -> Any:
            room = cgutils.alloca_once(site.builder, ir.ArrayType(self.floats.llvm, primitives.STACK_VECTORS))
            return site.builder.bitcast(room, F32.as_pointer())

        @primitive(primitives.load_apart, self.floats)
        def load_apart(site: Site) -> Any:
            kind, (pointers, mask) = self.floats.llvm, self._apart(site)
            name = f"llvm.masked.gather.{llvm_name(kind)}.v{self.count}p0"
            return call(site.builder, name, kind, pointers, I32(4), mask, ir.Constant(kind, None))

        @primitive(primitives.store_apart, types.void)
        def store_apart(site: Site) -> None:
            pointers, mask = self._apart(site)
            name = f"llvm.masked.scatter.{llvm_name(self.floats.llvm)}.v{self.count}p0"
            call(site.builder, name, ir.VoidType(), site.values[4], pointers, I32(4), mask)

    def _apart(self, site: Site) -> tuple[Any, Any]:
        builder = site.builder
        pointers = ir.Constant(ir.VectorType(site.values[0].type, self.count), None)
        for lane in range(self.count):
            pointer = builder.gep(site.values[0], [builder.mul(site.integer(1), I64(lane))])
            pointers = builder.insert_element(pointers, pointer, I32(lane))
        before_first, before_stop = (self.lanes_below(builder, site.integer(position)) for position in (2, 3))
        return pointers, builder.select(before_first, ir.Constant(self.mask.llvm, None), before_stop)
