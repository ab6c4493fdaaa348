"""The executor: one for training and inference, on every device."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, NDArray

from darknet_cli.backends.base import BuildOptions, Call, Executable
from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.op import Node
from darknet_cli.graph.values import ITEM_BYTES, Storage, Value
from darknet_cli.kernels.lang.memory import Buffer, Pointer, Tensor
from darknet_cli.planner.plan import make_plan

Builder = Callable[[Sequence[Call], Sequence[Call], BuildOptions], Executable]


class Program:
    """A graph, planned and compiled. To train, `differentiate` the graph first.

    A device overlaps copying with computing if the next inputs are written between `run` and `read`.
    """

    def __init__(
        self,
        graph: Graph,
        outputs: Sequence[Value],
        store: ParameterStore,
        build: Builder | None = None,
        streams: int = 1,
    ) -> None:
        """`build` may stand in for the back end's, to do something between the calls."""
        self.inputs = graph.inputs
        self._store, self._backend = store, store.backend
        self._outputs = set(outputs)
        self._plan = plan = make_plan(graph, outputs, self._backend.layout(graph.training))
        self._arena = self._backend.allocate(plan.arena_bytes)
        # The arena's first part. Replicas share it, and have the rest to themselves.
        self._setup_memory = Buffer(self._arena.address, self._arena.owner)
        self._setup_roots = {plan.placements[value].root for node in plan.setup for value in node.outputs}
        self._roots: dict[Value, Pointer] = {}
        self._changes_weights = any(
            node.op.has_effects and value.storage is Storage.PARAMETER for node in plan.step for value in node.operands
        )
        options = BuildOptions(graph.training, streams, graph.loss_scaled)
        self._executable = (build or self._backend.build)(self._calls(plan.setup), self._calls(plan.step), options)
        self._prepared_for = -1
        self._sources: dict[str, object] = {}

    def replica(self, stream: int) -> "Program":
        """The same program with its own inputs and activations. It may run whenever this one is prepared."""
        sizes = {self._root(value).buffer: _bytes_of(value) for value in self.inputs.values()}
        sizes[self._arena] = self._plan.arena_bytes
        moved = {buffer: self._backend.allocate(size) for buffer, size in sizes.items()}
        replica = copy(self)
        replica._arena, replica._sources = moved[self._arena], {}
        replica._roots = {value: pointer.moved(moved) for value, pointer in self._roots.items()}
        replica._executable = self._backend.replica(self._executable, stream, moved)
        return replica

    def write_if_new(self, name: str, source: object, make: Callable[[], ArrayLike]) -> None:
        """Set an input, unless it was last made from an equal `source`. An interrupted write counts as none."""
        if self._sources.get(name) != source:
            self._sources.pop(name, None)
            self.write(name, make())
            self._sources[name] = source

    def write(self, name: str, data: ArrayLike, start: int = 0) -> None:
        """Set an input, or its elements from `start` on. It keeps its contents until it is written again."""
        value = self.inputs[name]
        array = np.ascontiguousarray(data, value.dtype)
        assert start + array.size <= value.shape.size
        self._backend.upload(self._root(value) + start, array)

    def input_view(self, name: str, count: int, start: int = 0) -> NDArray[Any] | None:
        """Elements of an input, to be filled in place; None on a device with memory of its own."""
        return None if self._backend.is_gpu else (self._root(self.inputs[name]) + start).view(count)

    def run(self) -> None:
        self.prepare()
        self._executable.run()
        # A program that changes weights (rolling statistics, an update) outdates the others' setup, but not its own.
        self._store.version += self._changes_weights
        self._prepared_for = self._store.version

    def read(self, value: Value) -> NDArray[Any]:
        """A copy of one of the outputs, as (batch, height, width, channels)."""
        return self._output(value, self._backend.download)

    def view(self, value: Value) -> NDArray[Any]:
        """The same, good only until the next run."""
        return self._output(value, self._backend.view)

    def _output(self, value: Value, get: Callable[[Pointer, int], NDArray[Any]]) -> NDArray[Any]:
        assert value in self._outputs
        tensor = self._tensor(value)
        items = get(tensor.data, (value.shape.pixels - 1) * tensor.pixel_stride + tensor.channels)
        strides = (tensor.image_stride, tensor.row_stride, tensor.pixel_stride, 1)
        return as_strided(items, value.shape, [stride * items.itemsize for stride in strides])

    def read_leading(self, value: Value, count: int) -> NDArray[Any]:
        """A copy of the first elements of an output that is a single pixel."""
        assert value in self._outputs and value.shape.pixels == 1 and count <= value.shape.size
        return self._backend.download(self._tensor(value).data, count)

    def profile(self) -> dict[int, float]:
        """Run once, slowly, and give the seconds spent on each layer."""
        self.prepare()
        seconds: dict[int, float] = defaultdict(float)
        for node, taken in zip(self._plan.step, self._executable.profile(), strict=True):
            seconds[node.layer] += taken
        return seconds

    def prepare(self) -> None:
        if self._prepared_for != self._store.version:
            self._executable.prepare()
            self._prepared_for = self._store.version

    def _calls(self, nodes: Sequence[Node]) -> list[Call]:
        def tensors(node: Node) -> tuple[Tensor | None, ...]:
            return tuple(self._tensor(value) if value else None for value in (*node.inputs, *node.outputs))

        return [Call(node.op, tensors(node), node.layer) for node in nodes]

    def _tensor(self, value: Value) -> Tensor:
        place = self._plan.placements[value]
        return Tensor.at(self._root(place.root) + place.offset, value.shape, place.pixel_stride)

    def _root(self, value: Value) -> Pointer:
        if value not in self._roots:
            self._roots[value] = self._find_memory(value)
        return self._roots[value]

    def _find_memory(self, value: Value) -> Pointer:
        if value.storage is Storage.TEMPORARY:
            memory = self._setup_memory if value in self._setup_roots else self._arena
            return Pointer(memory, self._plan.offsets[value], self._plan.placements[value].dtype)
        if value.storage is Storage.STATE:
            return self._store.state(value.name, value.shape)
        if value.parameter:
            flat = self._store.weights if value.storage is Storage.PARAMETER else self._store.gradients
            return flat + value.parameter.offset
        own = Pointer(self._backend.allocate(_bytes_of(value)), 0, value.dtype)
        if value.data is not None:
            self._backend.upload(own, value.data)
        return own


def _bytes_of(value: Value) -> int:
    return value.shape.size * ITEM_BYTES[value.dtype]
