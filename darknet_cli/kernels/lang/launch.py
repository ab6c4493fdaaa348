"""Kernel launches (map, reduction, parallel for): how an op asks any back end to run a kernel body.

A body takes one NamedTuple of arguments, and is compiled once for each combination of their types:

| Field                                         | In compiled code                                    |
|-----------------------------------------------|-----------------------------------------------------|
| int or bool, float, `Pointer`                 | int64, float32, a machine address; all set at run time |
| a NamedTuple of such fields (`Tensor`)        | the same                                            |
| `Fixed`, a `@compiled` function, None         | a constant, for which the code is specialised       |

Numba drops the dead side of `if x is None` only where x is a parameter of the function that tests it.
"""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple, TypeVar

from darknet_cli.graph.op import Op
from darknet_cli.graph.values import Shape

Body = Callable[..., Any]
Function = TypeVar("Function", bound=Body)

COMPILED: list[Body] = []


def compiled(function: Function) -> Function:
    """Mark a kernel body or a function that one calls. It may not allocate or raise, and is always inlined."""
    COMPILED.append(function)
    return function


class Fixed(int):
    """A compile-time constant integer: the kernel is specialised for its value."""


class Map(NamedTuple):
    """Vectorised map: `body(arguments, at)` for every pixel of the shape and every vector of its channels."""

    body: Body
    arguments: Any
    shape: Shape


class Sum(NamedTuple):
    """Deterministic reduction: two sums for each channel, in a fixed order of addition.

    `body(arguments, at)` returns two `Lanes`, which are added up over all pixels, or each image's with `per_image`.
    Then `finish(arguments, at, first, second)` gets the totals, with `at` on the image's (or batch's) first pixel.
    """

    body: Body
    finish: Body
    arguments: Any
    shape: Shape
    per_image: bool = False


class Each(NamedTuple):
    """Parallel for: `body(arguments, index)` for every index below `count`, in any order. For scalar work."""

    body: Body
    arguments: Any
    count: int  # type: ignore[assignment]  # It hides a tuple's method, which nothing needs.
    cost: int = 1  # Roughly the elements that one call touches; it sets the grain size of the parallel loop.


Launch = Map | Sum | Each


@singledispatch
def launches(op: Op, *tensors: Any) -> Sequence[Launch]:
    """An op's portable kernel launches, given a `Tensor` (or None) for each input and then each output."""
    raise NotImplementedError(f"{type(op).__name__} has no portable kernel")
