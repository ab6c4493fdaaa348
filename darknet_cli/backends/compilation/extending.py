"""Teaching Numba our kernels' vocabulary: primitives, constants and arguments. Runs in compiler processes only."""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import lower_builtin, models, register_jitable, register_model

from darknet_cli.backends.compilation.signature import Signature
from darknet_cli.kernels.lang.launch import COMPILED, Body

OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False, "no_cfunc_wrapper": True}
I32, I64, F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
ITEM_TYPES = {"float32": types.float32, "int32": types.int32, "int16": types.int16, "uint8": types.uint8}

_registered: set[Body] = set()


def register_bodies() -> None:
    """Let compiled code call every `@compiled` function imported so far."""
    for function in set(COMPILED) - _registered:
        register_jitable(forceinline=True, **OPTIONS)(function)
        _registered.add(function)


class Site:
    """One call of a primitive, as its code is being emitted."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.values, self.result_type = signature.args, values, signature.return_type

    def cast(self, position: int, to: Any) -> Any:
        return self.context.cast(self.builder, self.values[position], self.types[position], to)

    def integer(self, position: int) -> Any:
        return self.cast(position, types.int64)

    def address(self) -> Any:
        """Of the item that the first two arguments name: a pointer and an index."""
        return self.builder.gep(self.values[0], [self.integer(1)])

    def call(self, position: int, *arguments: tuple[Any, Any]) -> Any:
        """Call a `@compiled` function that was passed to the primitive, with pairs of type and value."""
        kinds, values = zip(*arguments, strict=True)
        signature = self.context.typing_context.resolve_function_type(self.types[position], kinds, {})
        return self.context.get_function(self.types[position], signature)(self.builder, values)

    def argument(self, position: int) -> tuple[Any, Any]:
        return self.types[position], self.values[position]


def number(value: int) -> tuple[Any, Any]:
    """A constant for `Site.call`."""
    return types.int64, I64(value)


Emitter = Callable[[Site], Any]


def primitive(function: Any, result: Any, *patterns: tuple[Any, ...]) -> Callable[[Emitter], Emitter]:
    """Give a function its machine code. `result` is a type, or a function of the argument types that may decline.

    Lowering straight to LLVM costs almost nothing, where Numba's `overload` compiles a function for each use.
    """

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            kinds = [types.unliteral(kind) for kind in arguments]
            kind = result if isinstance(result, types.Type) else result(*kinds)
            return None if kind is None else kind(*kinds)

    infer_global(function)(Typing)

    def register(emit: Emitter) -> Emitter:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(Site(context, builder, signature, values))
            return context.get_dummy_value() if signature.return_type == types.void else value

        for pattern in patterns or [(types.VarArg(types.Any),)]:
            lower_builtin(function, *pattern)(lower)
        return emit

    return register


class Constant(types.Dummy):  # type: ignore[misc]
    """A Python object known at compile time. Primitives see the object, and kernels can read its attributes."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(f"Constant({value!r})")


register_model(Constant)(models.OpaqueModel)


@infer_getattr
class _ConstantAttributes(AttributeTemplate):  # type: ignore[misc]
    key = Constant

    def generic_resolve(self, constant: Constant, name: str) -> Any:
        value = getattr(constant.value, name)
        return types.int64 if isinstance(value, int) else Constant(value)


@lower_getattr_generic(Constant)  # type: ignore[untyped-decorator]
def _constant_attribute(context: Any, builder: Any, constant: Constant, _: Any, name: str) -> Any:
    value = getattr(constant.value, name)
    return I64(int(value)) if isinstance(value, int) else context.get_dummy_value()


def numba_type(signature: Signature, typing_context: Any, item_types: dict[str, Any]) -> Any:
    kind, detail, fields = signature
    if kind == "tuple":
        members = [numba_type(field, typing_context, item_types) for field in fields]
        return types.BaseTuple.from_types(members, None if detail is tuple else detail)
    if kind == "constant":
        plain = detail is None or detail in COMPILED
        return typing_context.resolve_value_type(detail) if plain else Constant(detail)
    if kind == "pointer":
        return types.CPointer(item_types[str(detail)])
    return types.float32 if kind == "float" else types.int64


def assemble(site: Site, signature: Signature, kind: Any, words: Iterator[Any]) -> Any:
    """The argument of this signature and Numba type, built from its 64-bit words."""
    context, builder = site.context, site.builder
    match signature.kind:
        case "tuple":
            members = [assemble(site, *pair, words) for pair in zip(signature.fields, kind, strict=True)]
            return context.make_tuple(builder, kind, members)
        case "constant":
            return context.get_dummy_value()
        case "fixed":
            return I64(signature.detail)
        case "pointer":
            return builder.inttoptr(next(words), context.get_value_type(kind))
        case "float":
            return builder.bitcast(builder.trunc(next(words), I32), F32)
    return next(words)
