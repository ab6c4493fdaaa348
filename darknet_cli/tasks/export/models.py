"""The ONNX models that a network can become."""

import onnx

from darknet_cli.network.network import Network
from darknet_cli.tasks.export.builder import Port
from darknet_cli.tasks.export.operators import planar
from darknet_cli.tasks.export.translation import Translation


def raw_model(
    network: Network, width: int | None = None, height: int | None = None, batch: int | None = 1
) -> onnx.ModelProto:
    """The forward pass alone. Its outputs are what each detection head reads or, without heads, the last layer's.

    They are (batch, channels, height, width), and named after the layer that gives them: "layer29".
    """
    translation, architecture = Translation(network, batch, width, height), network.architecture
    layers = [head.index - 1 for head in architecture.heads] or [len(architecture.layers) - 1]
    values = [translation.scope.output_of(index) for index in layers]
    outputs = zip(layers, values, translation.tensors(values), strict=True)
    return translation.model({f"layer{index}": Port(tensor, planar(value.shape)) for index, value, tensor in outputs})
