"""The machine code of kernels/lang/lanes.py on a GPU."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from darknet_cli.backends.compilation import extending
from darknet_cli.backends.compilation.extending import F32, I32, I64, Site, primitive
from darknet_cli.backends.compilation.vectors import Vectors, like, pick
from darknet_cli.backends.cuda.compiler.ptx import I16, ptx
from darknet_cli.backends.cuda.jobs import VECTOR_BYTES
from darknet_cli.backends.cuda.kernels.threads import LANES
from darknet_cli.kernels.lang import lanes
from darknet_cli.kernels.lang.launch import COMPILED

LARGEST_FLOAT16 = 65504.0
WORDS = ir.VectorType(I32, 4)
FLOATS = ir.VectorType(F32, LANES)


class Half(types.Type):  # type: ignore[misc]
    """A 16-bit float, by its name in PTX. It has no arithmetic: only `load`, `store`, `get` and `put` take it."""


class SharedPointer(types.CPointer):  # type: ignore[misc]
    """Kernels load and store only whole, aligned vectors of shared memory."""

    def __init__(self) -> None:
        super().__init__(types.float32)
        self.name = "shared float32*"


register_model(Half)(lambda manager, kind: models.PrimitiveModel(manager, kind, I16))
register_model(SharedPointer)(models.PointerModel)
FLOAT16, BFLOAT16 = Half("f16"), Half("bf16")
ITEM_TYPES = {**extending.ITEM_TYPES, "float16": FLOAT16, "bfloat16": BFLOAT16}


def _items(builder: Any, vector: Any) -> list[Any]:
    return [builder.extract_element(vector, I32(lane)) for lane in range(vector.type.count)]


def vector_of(builder: Any, items: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(items[0].type, len(items)), None)
    for lane, item in enumerate(items):
        vector = builder.insert_element(vector, item, I32(lane))
    return vector


def instruction(name: str, builder: Any, *operands: Any) -> Any:
    """One float32 instruction, for a scalar or for each lane."""
    if operands[0].type == FLOATS:
        by_lane = zip(*(_items(builder, operand) for operand in operands), strict=True)
        return vector_of(builder, [instruction(name, builder, *items) for items in by_lane])
    places = ", ".join(f"${number}" for number in range(len(operands) + 1))
    return ptx(builder, f"{name}.f32 {places};", [F32], *operands, pure=True)[0]


def _exp(builder: Any, x: Any) -> Any:
    x = pick("<", builder, like(x, lanes.EXP_LIMIT), pick(">", builder, like(x, -lanes.EXP_LIMIT), x))
    return instruction("ex2.approx.ftz", builder, builder.fmul(x, like(x, 1 / math.log(2))))


def _log(builder: Any, x: Any) -> Any:
    return builder.fmul(instruction("lg2.approx", builder, x), like(x, math.log(2)))


def _upcast(site: Site, item: Any) -> Any:
    kind = site.types[0].dtype
    if kind == BFLOAT16:
        return site.builder.bitcast(site.builder.shl(site.builder.zext(item, I32), I32(16)), F32)
    if kind == FLOAT16:
        return ptx(site.builder, "cvt.f32.f16 $0, $1;", [F32], item, pure=True)[0]
    return site.context.cast(site.builder, item, kind, types.float32)


def _upcast_word(site: Site, word: Any) -> list[Any]:
    builder, kind = site.builder, site.types[0].dtype
    if kind == BFLOAT16:
        return [builder.bitcast(bits, F32) for bits in (builder.shl(word, I32(16)), builder.and_(word, I32(-65536)))]
    if kind == FLOAT16:
        text = "{ .reg .b16 a, b; mov.b32 {a, b}, $2; cvt.f32.f16 $0, a; cvt.f32.f16 $1, b; }"
        return list(ptx(builder, text, [F32, F32], word, pure=True))
    return [builder.bitcast(word, F32)]


def _downcast(site: Site, value: Any) -> Any:
    kind = site.types[0].dtype
    if isinstance(kind, Half):
        return ptx(site.builder, f"cvt.rn.{kind}.f32 $0, $1;", [I16], value, pure=True)[0]
    return site.context.cast(site.builder, value, types.float32, kind)


def _downcast_to_words(site: Site, values: list[Any]) -> list[Any]:
    builder, kind = site.builder, site.types[0].dtype
    if not isinstance(kind, Half):
        return [builder.bitcast(value, I32) for value in values]
    pairs = zip(values[::2], values[1::2], strict=True)
    return [ptx(builder, f"cvt.rn.{kind}x2.f32 $0, $2, $1;", [I32], *pair, pure=True)[0] for pair in pairs]


def _check_overflow(site: Site, values: list[Any]) -> None:
    """Raise the flag, to which every kernel's first parameter points, if float16 cannot hold these values."""
    if site.types[0].dtype == FLOAT16:
        sizes = [instruction("abs", site.builder, value) for value in values]
        text = (
            "{ .reg .pred p; .reg .u64 flag; setp.gt.f32 p, $0, $1; "
            "ld.param.u64 flag, [kernel_param_0]; @p st.global.u32 [flag], 1; }"
        )
        ptx(site.builder, text, [], reduce(partial(instruction, "max", site.builder), sizes), F32(LARGEST_FLOAT16))


class _Access:
    """A `load` or `store`: 16 bytes at a time where the address allows, and otherwise item by item."""

    def __init__(self, site: Site) -> None:
        self.site, self.builder = site, site.builder
        kind = site.types[0].dtype
        self.shared = isinstance(site.types[0], SharedPointer)
        self.per_vector = 8 if isinstance(kind, Half) else 4 if kind == types.float32 else 0
        self.address = site.address()
        self.count = site.cast(2, types.int32)

    def has(self, lane: int) -> Any:
        return self.builder.icmp_signed(">", self.count, I32(lane))

    def is_aligned(self) -> Any:
        builder = self.builder
        if self.shared or not self.per_vector:
            return ir.IntType(1)(self.shared)
        whole = builder.icmp_unsigned("==", builder.and_(self.site.integer(1), I64(self.per_vector - 1)), I64(0))
        return builder.and_(is_aligned(builder, self.site.values[0]), whole)

    def vector_at(self, lane: int) -> Any:
        return self.builder.bitcast(self.builder.gep(self.address, [I32(lane)]), WORDS.as_pointer())

    def masked(self, values: list[Any]) -> list[Any]:
        return [self.builder.select(self.has(lane), value, F32(0)) for lane, value in enumerate(values)]

    def load(self) -> Any:
        if not self.per_vector:
            return self._load_items()
        return _if_else(self.builder, self.is_aligned(), self._load_vectors, self._load_items)

    def _load_vectors(self) -> Any:
        """An aligned vector that starts inside a buffer ends inside it, so a tail needs only a mask."""
        builder, values = self.builder, []
        for lane in range(0, LANES, self.per_vector):
            fetch = partial(builder.load, self.vector_at(lane), align=VECTOR_BYTES)
            words = _if_else(builder, self.has(lane), fetch, lambda: WORDS(None))
            values += [value for word in _items(builder, words) for value in _upcast_word(self.site, word)]
        return vector_of(builder, self.masked(values))

    def _load_items(self) -> Any:
        builder = self.builder

        def fetch() -> Any:
            places = [builder.select(self.has(lane), I32(lane), I32(0)) for lane in range(LANES)]
            items = [builder.load(builder.gep(self.address, [place])) for place in places]
            return vector_of(builder, self.masked([_upcast(self.site, item) for item in items]))

        return _if_else(builder, self.has(0), fetch, lambda: FLOATS(None))

    def store(self, vector: Any) -> None:
        builder, values = self.builder, _items(self.builder, vector)
        _check_overflow(self.site, self.masked(values))
        with builder.if_else(builder.and_(self.is_aligned(), self.has(LANES - 1))) as (at_once, by_item):
            with at_once:
                for lane in range(0, LANES, self.per_vector) if self.per_vector else ():
                    words = _downcast_to_words(self.site, values[lane : lane + self.per_vector])
                    builder.store(vector_of(builder, words), self.vector_at(lane), align=VECTOR_BYTES)
            with by_item:
                for lane, value in enumerate(values):
                    with builder.if_then(self.has(lane)):
                        builder.store(_downcast(self.site, value), builder.gep(self.address, [I32(lane)]))


def is_aligned(builder: Any, pointer: Any) -> Any:
    return builder.icmp_unsigned("==", builder.and_(builder.ptrtoint(pointer, I64), I64(VECTOR_BYTES - 1)), I64(0))


def _if_else(builder: Any, condition: Any, *emitters: Callable[[], Any]) -> Any:
    """The value of the first emitter's code if the condition holds, and else of the second's."""
    incoming = []
    with builder.if_else(condition) as branches:
        for branch, emit in zip(branches, emitters, strict=True):
            with branch:
                incoming.append((emit(), builder.block))
    result = builder.phi(incoming[0][0].type)
    for value, block in incoming:
        result.add_incoming(value, block)
    return result


def _index_of(site: Site) -> Any:
    """In 32 bits, and in a form in which the compiler, which looks only a few steps back, sees a multiple of 8."""
    builder, fields = site.builder, site.types[0].fields
    names = "image_stride", "row_stride", "pixel_stride"
    strides = [builder.trunc(builder.extract_value(site.values[0], fields.index(name)), I32) for name in names]
    *places, channel = (site.cast(position, types.int32) for position in range(1, 5))
    index = reduce(builder.add, map(builder.mul, places, strides), channel)
    low_bits = builder.and_(reduce(builder.or_, strides, channel), I32(LANES - 1))
    mask = builder.select(builder.icmp_unsigned("==", low_bits, I32(0)), I32(-LANES), I32(-1))
    return builder.sext(builder.and_(index, mask), I64)


class ThreadLanes(Vectors):
    def functions(self) -> dict[Any, Callable[..., Any]]:
        named = {lanes.sqrt: "sqrt.approx", lanes.floor: "cvt.rmi.f32", lanes.absolute: "abs"}
        own = {function: partial(instruction, name) for function, name in named.items()}
        return {**super().functions(), **own, lanes.exp: _exp, lanes.log: _log}

    def divide(self, builder: Any, a: Any, b: Any) -> Any:
        """By an approximate reciprocal: within 2 ULP, at a fifth of the cost of rounding exactly."""
        return builder.fmul(a, instruction("rcp.approx.ftz", builder, b))

    def _install_memory(self) -> None:
        def moved(*kinds: Any) -> Any:
            return kinds[0] if isinstance(kinds[0], types.CPointer) and isinstance(kinds[1], types.Integer) else None

        COMPILED.remove(lanes.index_of)
        primitive(lanes.index_of, types.int64)(_index_of)
        primitive(operator.add, moved, (types.CPointer, types.Integer))(Site.address)
        primitive(lanes.prefetch_hint, types.void)(lambda site: None)
        primitive(lanes.load, self.floats)(lambda site: _Access(site).load())
        primitive(lanes.store, types.void)(lambda site: _Access(site).store(self.operand(site, 3)))
        primitive(lanes.get, types.float32)(lambda site: _upcast(site, site.builder.load(site.address())))

        @primitive(lanes.put, types.void)
        def put(site: Site) -> None:
            kind = site.types[0].dtype
            if isinstance(kind, Half):
                value = site.cast(2, types.float32)
                _check_overflow(site, [value])
                site.builder.store(_downcast(site, value), site.address())
            else:
                site.builder.store(site.cast(2, kind), site.address())
