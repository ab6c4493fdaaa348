"""The C library's image."""

from ctypes import POINTER, c_float
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet_cli.api.model import device_lock
from darknet_cli.backends.device import Device, open_backend
from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.backends.program import Program
from darknet_cli.formats.images import ImageArray
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape
from darknet_cli.inference.preprocess import ImageInput, ResizeGeometry, stretch


class IMAGE:
    """Holds bytes, as the engine takes them, until a script gives or asks for `data`: planar floats from 0 to 1."""

    def __init__(self, w: int, h: int, c: int, data: Any = None) -> None:
        self.w, self.h, self.c, self._data = w, h, c, data
        self._pixels: ImageArray = np.zeros((h, w, c), np.uint8)

    @property
    def data(self) -> Any:
        if self._data is None:
            self._data = resized(self._pixels, self.w, self.h, stretch(0, 0, self.w, self.h))
        return self._data

    @data.setter
    def data(self, floats: Any) -> None:
        self._data = floats

    def fill(self, pixels: ImageArray) -> None:
        """They may have another size than `w` × `h`, and are then resized only when they are used."""
        self._pixels, self._data = pixels, None

    def image(self) -> ImageArray:
        return self.batch(Shape(1, self.h, self.w, self.c))[0]

    def batch(self, shape: Shape) -> list[ImageArray]:
        """A batch's floats have the network's size, while scripts set `w` and `h` to that of their images."""
        return [self._pixels] * shape.batch if self._data is None else as_images(self._data, shape)


def planar(data: Any, shape: Shape) -> NDArray[np.float32]:
    """(batch, height, width, channels), from a pointer to planar floats or an array of them."""
    order = shape.batch, shape.channels, shape.height, shape.width
    return np.ctypeslib.as_array(data, order).reshape(order).transpose(0, 2, 3, 1)


def as_images(data: Any, shape: Shape) -> list[ImageArray]:
    return list(np.rint(255 * planar(data, shape).clip(0, 1)).astype(np.uint8, order="C"))


def resized(image: ImageArray, width: int, height: int, geometry: ResizeGeometry) -> Any:
    """A pointer to planar floats, which keeps them alive."""
    graph, backend = Graph(), open_backend(Device(gpu=False))
    source = ImageInput(graph, Shape(1, height, width, image.shape[2]))
    with device_lock(backend):
        program = Program(graph, [source.value], ParameterStore(backend, 1))
        source.write(program, [image], [geometry])
        program.run()
        floats = program.read(source.value)[0].transpose(2, 0, 1).astype(np.float32, order="C")
    return floats.ctypes.data_as(POINTER(c_float))
