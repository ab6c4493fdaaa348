"""Splitting a kernel's arguments into what it is compiled for and what it is given at run time."""

import struct
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

from darknet_cli.kernels.lang.launch import Fixed
from darknet_cli.kernels.lang.memory import Pointer, Tensor

_FLOAT, _BITS = struct.Struct("f"), struct.Struct("i")


class Signature(NamedTuple):
    """The type of an argument.

    | kind                 | detail                | words at run time                        |
    |----------------------|-----------------------|------------------------------------------|
    | int, float           |                       | one; a float's bits are in the low half  |
    | pointer              | the item type         | one                                      |
    | fixed                | the integer           | none                                     |
    | constant             | None, a function or any other hashable with a faithful repr | none |
    | tuple                | the class             | those of its `fields`, in order          |
    """

    kind: str
    detail: Any = None
    fields: tuple["Signature", ...] = ()

    def __str__(self) -> str:
        """The same text in every process."""
        detail = self.detail
        name = f"{detail.__module__}.{detail.__qualname__}" if isinstance(detail, type | FunctionType) else repr(detail)
        return f"{self.kind} {name}({','.join(map(str, self.fields))})"

    def modules(self) -> Iterator[str]:
        """Where its classes and functions are defined."""
        if module := getattr(self.detail, "__module__", None):
            yield module
        for field in self.fields:
            yield from field.modules()


_INT, _REAL = Signature("int"), Signature("float")


def split(argument: Any, words: list[Any]) -> Signature:
    """Append the argument's run-time words (integers and `Pointer`s) to `words`, and return its signature."""
    kind = type(argument)
    if kind is int or kind is bool:
        words.append(argument)
        return _INT
    if kind is Pointer:
        words.append(argument)
        return Signature("pointer", argument.dtype)
    if kind is Tensor and Fixed not in map(type, argument):  # Most words are in tensors.
        words += argument
        return Signature("tuple", Tensor, (Signature("pointer", argument.data.dtype), *[_INT] * 7))
    if kind is Fixed:
        return Signature("fixed", int(argument))
    if isinstance(argument, float):
        words.append(_BITS.unpack(_FLOAT.pack(argument))[0])
        return _REAL
    if isinstance(argument, tuple):
        return Signature("tuple", kind, tuple([split(field, words) for field in argument]))
    # A NumPy number would pass for a constant, and be compiled anew for each value.
    assert kind.__module__ != "numpy", f"convert {argument!r} to int or float"
    return Signature("constant", argument)


def addresses(words: list[Any]) -> list[int]:
    return [word.address if type(word) is Pointer else word for word in words]
