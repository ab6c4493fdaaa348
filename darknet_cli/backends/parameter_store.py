"""A network's persistent memory on its device."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet_cli.backends.base import Backend
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.lang.memory import Pointer


class ParameterStore:
    """The flat weights, their accumulated gradients and all states. Programs of any size or mode can share one."""

    def __init__(self, backend: Backend, parameter_count: int) -> None:
        self.backend = backend
        self.parameter_count = parameter_count
        self.weights = self._floats(parameter_count)
        self.states: dict[tuple[str, Shape], Pointer] = {}
        self.version = 0  # Rises whenever the weights may have changed, so that programs know to prepare again.

    def _floats(self, count: int) -> Pointer:
        return Pointer(self.backend.allocate(4 * count))

    @cached_property
    def gradients(self) -> Pointer:
        return self._floats(self.parameter_count)

    def state(self, name: str, shape: Shape) -> Pointer:
        if (name, shape) not in self.states:
            self.states[name, shape] = self._floats(shape.size)
        return self.states[name, shape]

    def read_weights(self) -> NDArray[np.float32]:
        return self.backend.download(self.weights, self.parameter_count)

    def view_weights(self) -> NDArray[np.float32]:
        """Good only until they change, as is `view_state`."""
        return self.backend.view(self.weights, self.parameter_count)

    def write_weights(self, values: NDArray[np.float32], offset: int = 0) -> None:
        assert offset + values.size <= self.parameter_count
        self._upload(self.weights + offset, values)
        self.version += 1

    def read_gradients(self) -> NDArray[np.float32]:
        return self.backend.download(self.gradients, self.parameter_count)

    def read_state(self, name: str, shape: Shape) -> NDArray[np.float32]:
        return self.backend.download(self.state(name, shape), shape.size).reshape(shape)

    def view_state(self, name: str, shape: Shape) -> NDArray[np.float32]:
        return self.backend.view(self.state(name, shape), shape.size).reshape(shape)

    def write_state(self, name: str, values: NDArray[np.float32]) -> None:
        self._upload(self.state(name, Shape(*values.shape)), values)

    def _upload(self, target: Pointer, values: NDArray[Any]) -> None:
        self.backend.upload(target, np.ascontiguousarray(values, np.float32))
