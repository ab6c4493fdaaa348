"""Every activation that a cfg can name: the element-wise ones, and those that normalise each pixel's channels."""

from darknet_cli.graph.activation import ACTIVATIONS, Activation
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import CHANNELS, Value
from darknet_cli.layers.tensor_ops import channel_maximum

ACROSS_CHANNELS = ("normalize_channels", "normalize_channels_softmax", "normalize_channels_softmax_maxval")
NAMED_ACTIVATIONS = ACTIVATIONS | {name: Activation(name) for name in ACROSS_CHANNELS}
NAMED_ACTIVATIONS["silu"] = ACTIVATIONS["swish"]  # PyTorch's name for it.

EXP, LOGISTIC, RECIPROCAL, RELU = (
    Activation("exp"),
    Activation("logistic"),
    Activation("reciprocal"),
    ACTIVATIONS["relu"],
)


def activate(graph: Graph, x: Value, activation: Activation) -> Value:
    if activation.function not in ACROSS_CHANNELS:
        return graph.activate(x, activation)
    if activation.function.endswith("maxval"):
        x = graph.subtract(x, channel_maximum(graph, x))
    return normalize_sum(graph, graph.activate(x, EXP if "softmax" in activation.function else RELU), CHANNELS)


def normalize_sum(graph: Graph, x: Value, axis: int) -> Value:
    """x / (10⁻⁴ + its sum along the axis)."""
    total = graph.scale(graph.sum_to(x, x.shape.resized(axis, 1)), 1, 1e-4)
    return graph.multiply(x, graph.activate(total, RECIPROCAL))


def above(graph: Graph, x: Value, threshold: float = 0.0) -> Value:
    """1 where x exceeds the threshold, and 0 elsewhere."""
    return graph.activate(x, Activation("above", float(threshold)))
