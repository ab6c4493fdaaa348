"""The machine code of kernels/lang/lanes.py, as LLVM's generic vectors. Runs in compiler processes only."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from darknet_cli.backends.compilation.extending import F32, I32, I64, Site, primitive
from darknet_cli.kernels.lang import lanes


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, item: Any, count: int) -> None:
        self.llvm = ir.VectorType(item, count)
        super().__init__(f"{item}x{count}")


register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))


def spread(builder: Any, value: Any, count: int) -> Any:
    """Broadcast a scalar to every lane."""
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, count), None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(I32, count), None))


def like(value: Any, number: float, item: Any = F32) -> Any:
    """A constant with as many lanes as the value, which may be a scalar."""
    if isinstance(value.type, ir.VectorType):
        return ir.Constant(ir.VectorType(item, value.type.count), [item(number)] * value.type.count)
    return item(number)


def llvm_name(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{llvm_name(kind.element)}"
    return {"float": "f32", "half": "f16"}.get(str(kind), str(kind))


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def maths(name: str, builder: Any, *arguments: Any) -> Any:
    kind = arguments[0].type
    return call(builder, f"llvm.{name}.{llvm_name(kind)}", kind, *arguments)


def pick(comparison: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


class Vectors:
    """A back end subclasses this for its loads and stores, and calls `install` once."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.floats, self.mask = Vector(F32, count), Vector(ir.IntType(1), count)

    def load(self, builder: Any, address: Any, item: Any, count: Any) -> Any:
        raise NotImplementedError

    def store(self, builder: Any, address: Any, item: Any, count: Any, value: Any) -> None:
        raise NotImplementedError

    def expect(self, builder: Any, address: Any) -> None:
        """A hint, which a device may ignore."""

    def functions(self) -> dict[Any, Callable[..., Any]]:
        """Emitters that take the builder and float32 operands, all vectors or all scalars. A back end adds `exp`."""
        named = {lanes.log: "log", lanes.sqrt: "sqrt", lanes.floor: "floor", lanes.absolute: "fabs"}
        return {
            lanes.maximum: partial(pick, ">"),
            lanes.minimum: partial(pick, "<"),
            **{function: partial(maths, name) for function, name in named.items()},
        }

    def divide(self, builder: Any, a: Any, b: Any) -> Any:
        return builder.fdiv(a, b, flags=["contract"])

    def operand(self, site: Site, position: int, vector: bool = True) -> Any:
        if site.types[position] == self.floats:
            return site.values[position]
        value = site.cast(position, types.float32)
        return spread(site.builder, value, self.count) if vector else value

    def install(self) -> None:
        self._install_operators()
        self._install_memory()
        primitive(lanes.lane_count, types.int64)(lambda site: I64(self.count))
        primitive(lanes.splat, self.floats)(lambda site: self.operand(site, 0))
        for function, emit in self.functions().items():
            primitive(function, self._widest)(partial(self._apply, emit))
        primitive(lanes.select, self._widest)(self._select)

    def _widest(self, *kinds: Any) -> Any:
        return self.floats if self.floats in kinds or self.mask in kinds else types.float32

    def _apply(self, emit: Callable[..., Any], site: Site) -> Any:
        vector = site.result_type != types.float32
        return emit(site.builder, *(self.operand(site, position, vector) for position in range(len(site.values))))

    def _select(self, site: Site) -> Any:
        vector = site.result_type == self.floats
        return site.builder.select(site.values[0], self.operand(site, 1, vector), self.operand(site, 2, vector))

    def _install_operators(self) -> None:
        pairs = (Vector, Vector), (Vector, types.Number), (types.Number, Vector)

        def define(name: str, result: Vector, emit: Callable[..., Any]) -> None:
            def typed(*kinds: Any) -> Any:
                return result if len(kinds) == 2 and self.floats in kinds else None

            primitive(getattr(operator, name), typed, *pairs)(partial(self._apply, emit))

        plain: dict[str, Any] = {
            name: partial(getattr(ir.IRBuilder, f"f{name}"), flags=["contract"]) for name in ("add", "sub", "mul")
        }
        for name, emit in {**plain, "truediv": self.divide}.items():
            for spelling in (name, f"i{name}"):
                define(spelling, self.floats, emit)
        for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
            define(name, self.mask, lambda builder, a, b, sign=sign: builder.fcmp_ordered(sign, a, b))
        define("ne", self.mask, lambda builder, a, b: builder.fcmp_unordered("!=", a, b))
        for name in ("and_", "or_"):
            primitive(getattr(operator, name), lambda a, b: a if a == b == self.mask else None, pairs[0])(
                partial(lambda method, site: method(site.builder, *site.values), getattr(ir.IRBuilder, name))
            )
        primitive(operator.neg, lambda x: x if x == self.floats else None, (Vector,))(
            lambda site: site.builder.fsub(like(site.values[0], -0.0), site.values[0])  # NVVM has no fneg.
        )

    def _install_memory(self) -> None:
        @primitive(lanes.load, self.floats)
        def load(site: Site) -> Any:
            return self.load(site.builder, site.address(), site.types[0].dtype, site.integer(2))

        @primitive(lanes.store, types.void)
        def store(site: Site) -> None:
            self.store(site.builder, site.address(), site.types[0].dtype, site.integer(2), self.operand(site, 3))

        primitive(lanes.prefetch_hint, types.void)(lambda site: self.expect(site.builder, site.address()))
