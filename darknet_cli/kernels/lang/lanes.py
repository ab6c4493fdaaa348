"""Portable SIMD intrinsics: the primitives that kernel bodies are made of.

Each back end replaces these functions with machine code; here is their reference implementation, which the CUDA
simulator runs. `Lanes` is a SIMD vector of float32 for adjacent channels, as wide as suits the device. It has
+ − * /, comparisons, and & | on their results, and a number of any type beside it counts as float32.

The maths also takes a single float32. There Numba's own rules hold, by which `0.5 * x` and `1 + x` are float64,
so scalar code wraps its constants in `f32`.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor, downcast, upcast

Lanes: TypeAlias = Any
Scalar: TypeAlias = Any

f32 = np.float32
PLAIN_LANES = 8
EXP_LIMIT = 87.0


def lane_count() -> int:
    return PLAIN_LANES


def splat(value: Scalar) -> Lanes:
    return np.full(PLAIN_LANES, value, f32)


def load(data: Pointer, index: int, count: int) -> Lanes:
    """Masked load of up to `count` items from data[index] on, as float32. Other lanes are zero and touch no memory."""
    lanes, used = splat(0), min(max(count, 0), PLAIN_LANES)
    if used:
        lanes[:used] = upcast((data + index).view(used), data.dtype)
    return lanes


def store(data: Pointer, index: int, count: int, lanes: Lanes) -> None:
    if used := min(max(count, 0), PLAIN_LANES):
        (data + index).view(used)[:] = downcast(lanes[:used], data.dtype)


def prefetch_hint(data: Pointer, index: int) -> None:
    """Software prefetch: a hint that the items after this one will be accessed next."""


def get(data: Pointer, index: int) -> Scalar:
    """One item of any stored type, as float32. Plain indexing suits only int32 and values known to be float32."""
    return upcast((data + index).view(1), data.dtype)[0]


def put(data: Pointer, index: int, value: Scalar) -> None:
    data[index] = downcast(value, data.dtype)


def select(condition: Lanes, chosen: Lanes, other: Lanes) -> Lanes:
    return np.asarray(np.where(condition, chosen, other), f32)[()]


def maximum(a: Lanes, b: Lanes) -> Lanes:
    """The larger; b if either is NaN. Pass the data as b, so that NaN propagates and divergence shows."""
    return select(a > b, a, b)


def minimum(a: Lanes, b: Lanes) -> Lanes:
    return select(a < b, a, b)


def exp(x: Lanes) -> Lanes:
    """eˣ, with x clamped to ±87 so that the result is finite and normal."""
    return np.exp(np.clip(x, -EXP_LIMIT, EXP_LIMIT), dtype=f32)


def log(x: Lanes) -> Lanes:
    with np.errstate(all="ignore"):
        return np.log(x, dtype=f32)


def sqrt(x: Lanes) -> Lanes:
    with np.errstate(all="ignore"):
        return np.sqrt(x, dtype=f32)


def floor(x: Lanes) -> Lanes:
    return np.floor(x, dtype=f32)


def absolute(x: Lanes) -> Lanes:
    return np.abs(x, dtype=f32)


class At(NamedTuple):
    """The NHWC coordinates of one call of a `Map` or `Sum` body."""

    image: int
    row: int
    column: int
    channel: int
    lanes: int  # Channels left from here on, for masked loads and stores. It may exceed the vector width.


@compiled
def index_of(tensor: Tensor, image: int, row: int, column: int, channel: int) -> int:
    return image * tensor.image_stride + row * tensor.row_stride + column * tensor.pixel_stride + channel


@compiled
def read(tensor: Tensor, at: At) -> Lanes:
    index = index_of(tensor, at.image, at.row, at.column, at.channel)
    prefetch_hint(tensor.data, index)
    return load(tensor.data, index, at.lanes)


@compiled
def add_optional(lanes: Lanes, addend: Tensor | None, at: At) -> Lanes:
    if addend is None:
        return lanes
    return lanes + read(addend, at)


@compiled
def write(tensor: Tensor, at: At, lanes: Lanes) -> None:
    index = index_of(tensor, at.image, at.row, at.column, at.channel)
    prefetch_hint(tensor.data, index)
    store(tensor.data, index, at.lanes, lanes)


@compiled
def pixel_at(extent: Any, pixel: int) -> tuple[int, int, int]:
    """Unravel a flat pixel index of a `Tensor` or `Shape` into image, row and column."""
    line = pixel // extent.width
    image = line // extent.height
    return image, line - image * extent.height, pixel - line * extent.width
