"""A network's layers as an ONNX graph, to which the outputs are still to be added."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray

from darknet_cli.backends.program import Program
from darknet_cli.errors import DarknetError
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Storage, Value
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.base import Layer
from darknet_cli.layers.recurrent import History, Recurrent
from darknet_cli.network.network import Network
from darknet_cli.onnx.builder import FLOAT, FLOAT16, Builder, OnnxTensor, Port
from darknet_cli.onnx.operators import Values, emit, planar
from darknet_cli.onnx.patterns import join_pools
from darknet_cli.planner.fuse import fuse
from darknet_cli.planner.layout import Layout
from darknet_cli.planner.plan import prune, static_values

INPUT, ANY_BATCH = "images", "batch"
MAX_PARAMETERS = 500_000_000  # A protobuf message ends at 2 GiB.


def refusal(layer: Layer, reason: str, key: str | None = None) -> DarknetError:
    return layer.error(f"layer {layer.index}, [{layer.kind}], cannot be exported: {reason}", key)


class Translation:
    """The graph is lowered for one image. No operator depends on the batch, so `batch` may be None, for any.

    With `half` the layers are in float16, between casts, and the input and all that follows them stay float32.
    """

    def __init__(
        self, network: Network, batch: int | None, width: int | None, height: int | None, half: bool = False
    ) -> None:
        _check(network.architecture)
        self.network, self.builder, graph = network, Builder(), Graph()
        self.shape = network.architecture.net.input_shape(1, width, height)
        self.scope = network.architecture.lower(graph, graph.input(INPUT, self.shape))
        self._batch: int | str = batch or ANY_BATCH
        self._half = half
        self._input = OnnxTensor(self.builder, INPUT)

    def tensors(self, outputs: Sequence[Value]) -> list[OnnxTensor]:
        """Add the operators that compute these values of the scope."""
        nodes = prune(self.scope.graph.nodes, outputs)
        static = static_values(nodes)
        nodes = join_pools(fuse([node for node in nodes if static.isdisjoint(node.outputs)], outputs, static, Layout()))
        needed = dict.fromkeys([*outputs, *(value for node in nodes for value in node.operands)])
        known = self._evaluate([value for value in needed if value in static or value.parameter])
        first = self._cast(self._input, FLOAT16)
        values = Values(self.builder, first, known, {self.scope.input: first})
        for node in nodes:
            self.builder.prefix = f"layer{node.layer}/"
            try:
                values.tensors[node.outputs[0]] = emit(node.op, node, values)
            except DarknetError as error:
                raise refusal(self.scope.layers[node.layer], error.message) from None
        self.builder.prefix = ""
        results = [values.batched(output) for output in outputs]
        return [self._cast(result, FLOAT) for result in results]

    def _cast(self, tensor: OnnxTensor, float_type: int) -> OnnxTensor:
        """In a half model, change to that type for this tensor and for the operators to come."""
        if not self._half:
            return tensor
        self.builder.float_type = float_type
        return tensor.apply("Cast", to=float_type)

    def model(self, outputs: Mapping[str, Port]) -> onnx.ModelProto:
        """The outputs' shapes are those for one image."""
        batched = {name: port._replace(shape=(self._batch, *port.shape)) for name, port in outputs.items()}
        return self.builder.model("darknet", [Port(self._input, (self._batch, *planar(self.shape)))], batched)

    def _evaluate(self, values: Sequence[Value]) -> dict[Value, NDArray[Any]]:
        """Constant folding: the engine computes what follows from the weights alone, such as a batch norm's gain."""
        store, known = self.network.store, {}
        if computed := [value for value in values if value.storage is Storage.TEMPORARY]:
            program = Program(self.scope.graph, computed, store)
            program.run()
            known = {value: program.read(value) for value in computed}
        weights = store.read_weights()
        for value in values:
            if value.parameter:
                known[value] = weights[value.parameter.span].reshape(value.shape)
            elif value.data is not None:
                known[value] = value.data
        return known


def _check(architecture: Architecture) -> None:
    for layer in architecture.layers:
        if isinstance(layer, Recurrent | History):
            raise refusal(layer, "it remembers earlier inputs, and an ONNX model keeps nothing between runs")
    if architecture.parameter_count > MAX_PARAMETERS:
        message = f"this network has {architecture.parameter_count:,} weights; an ONNX file holds {MAX_PARAMETERS:,}"
        raise DarknetError(message, architecture.path)
