"""Device memory as kernels see it: buffers, pointers, strided tensors, and casts to and from bfloat16."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.graph.values import BATCH, ITEM_BYTES, Shape


def upcast(items: NDArray[Any], dtype: str) -> NDArray[np.float32]:
    """Stored items as float32."""
    if dtype == "bfloat16":
        return (items.astype(np.uint32) << 16).view(np.float32)
    return items.view(dtype).astype(np.float32)


def downcast(values: Any, dtype: str) -> Any:
    """What to assign to a `Pointer.view` of this type: the values, or bfloat16's bits rounded to even."""
    if dtype != "bfloat16":
        return values
    bits = np.asarray(values, np.float32).view(np.uint32).astype(np.int64)
    return np.where(np.isnan(values), 0x7FFF, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


@dataclass(eq=False)
class Buffer:
    """One allocation on a device."""

    address: int
    owner: Any  # Keeps the memory alive. Where kernels run on the host, it is the array of bytes itself.


@dataclass(eq=False, slots=True)
class Pointer:
    """A place in a buffer. Compiled code gets the machine address, and indexes it as this class does."""

    buffer: Buffer
    offset: int = 0  # In bytes.
    dtype: str = "float32"

    @property
    def address(self) -> int:
        return self.buffer.address + self.offset

    def __add__(self, items: int) -> "Pointer":
        return Pointer(self.buffer, self.offset + items * ITEM_BYTES[self.dtype], self.dtype)

    def moved(self, buffers: Mapping[Buffer, Buffer]) -> "Pointer":
        """Relocate: the same offset in the buffer that `buffers` maps this one's to, if it does."""
        return Pointer(buffers.get(self.buffer, self.buffer), self.offset, self.dtype)

    def view(self, count: int) -> NDArray[Any]:
        """The next items, of memory that the host can reach. NumPy has no bfloat16, so that comes as bits."""
        return np.ndarray(count, "uint16" if self.dtype == "bfloat16" else self.dtype, self.buffer.owner, self.offset)

    def __getitem__(self, index: int) -> Any:
        return (self + index).view(1)[0]

    def __setitem__(self, index: int, value: Any) -> None:
        (self + index).view(1)[0] = value


class Tensor(NamedTuple):
    """A strided NHWC view. Channels are adjacent; the strides, in items, may skip those of a wider buffer.

    Kernels may read the fields. The methods are for launchers.
    """

    data: Pointer
    batch: int
    height: int
    width: int
    channels: int
    image_stride: int
    row_stride: int
    pixel_stride: int

    @classmethod
    def at(cls, data: Pointer, shape: Shape, pixel_stride: int = 0) -> "Tensor":
        pixel = pixel_stride or shape.channels
        return cls(data, *shape, shape.height * shape.width * pixel, shape.width * pixel, pixel)

    @property
    def shape(self) -> Shape:
        return Shape(self.batch, self.height, self.width, self.channels)

    @property
    def dense(self) -> bool:
        return self.pixel_stride == self.channels

    def slice(self, axis: int, start: int, length: int) -> "Tensor":
        if axis == BATCH:
            return self._replace(data=self.data + start * self.image_stride, batch=length)
        return self._replace(data=self.data + start, channels=length)

    def broadcasting(self) -> "Tensor":
        """A broadcasting view: stride 0 along each outer axis of length 1."""
        return self._replace(
            image_stride=self.image_stride * (self.batch > 1),
            row_stride=self.row_stride * (self.height > 1),
            pixel_stride=self.pixel_stride * (self.width > 1),
        )
