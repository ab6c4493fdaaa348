"""The graph under construction: what layers, heads and gradient rules call."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknet_cli.graph.activation import LINEAR, Activation
from darknet_cli.graph.batch_norm import BatchNorm, BatchNormStats, FoldBatchNorm
from darknet_cli.graph.convolution import Conv, ConvTranspose, WeightGradient
from darknet_cli.graph.elementwise import Activate, Add, Broadcast, Gate, Multiply, Noise, Scale, SumTo
from darknet_cli.graph.movement import Concatenate, Gather, Slice
from darknet_cli.graph.op import Node, Op
from darknet_cli.graph.pooling import Pool, PoolKind, Upsample
from darknet_cli.graph.values import CHANNELS, Parameter, Role, Shape, Storage, Value
from darknet_cli.graph.window import Window

SEED = "seed"
"""The int32 input from which every `noise` of a run is drawn."""


class Graph:
    def __init__(self, training: bool = False, precise: bool = False) -> None:
        self.training = training
        self.precise = precise  # Every value stays float32, even where the back end would store 16 bits.
        self.loss_scaled = False  # Whoever runs it deals with an overflow, so it may train in float16.
        self.layer = -1  # The cfg layer that new nodes and parameters belong to.
        self.nodes: list[Node] = []
        self.inputs: dict[str, Value] = {}
        self.parameters: list[Parameter] = []
        self.deltas: list[tuple[Value, Value]] = []
        self.delta_redirects: dict[Value, Value | None] = {}
        self.sparse: set[Value] = set()  # Known to be nearly all zero.
        self.carried: list[tuple[Value, Value]] = []
        self.weight_gradients: dict[tuple[WeightGradient, Parameter], list[Node]] = {}

    def apply_all(self, op: Op, *inputs: Value | None) -> tuple[Value, ...]:
        outputs = tuple(Value(shape) for shape in op.shapes(*inputs))
        self.nodes.append(Node(op, inputs, outputs, self.layer))
        return outputs

    def apply(self, op: Op, *inputs: Value | None) -> Value:
        return self.apply_all(op, *inputs)[0]

    # Values that no op computes

    def input(self, name: str, shape: Shape, dtype: str = "float32") -> Value:
        """The input of this name; all who ask for it get the same one."""
        value = self.inputs.setdefault(name, Value(shape, Storage.INPUT, dtype, name))
        assert (value.shape, value.dtype) == (shape, dtype)
        return value

    def constant(self, data: ArrayLike, dtype: str = "float32") -> Value:
        array: NDArray[Any] = np.array(data, dtype, order="C", ndmin=4)
        return Value(Shape(*array.shape), Storage.CONSTANT, dtype, data=array)

    def parameter(self, role: Role, shape: Shape, initial: float = 0.0, spread: float = 0.0) -> Value:
        """Declare the next array of the weights file."""
        offset = self.parameters[-1].span.stop if self.parameters else 0
        trainable = role not in ("mean", "variance")
        self.parameters.append(Parameter(self.layer, role, shape, offset, initial, spread, trainable))
        return Value(shape, Storage.PARAMETER, parameter=self.parameters[-1])

    def state(self, name: str, shape: Shape) -> Value:
        """Memory that starts at zero. Programs on one store share it by name and shape."""
        return Value(shape, Storage.STATE, name=name)

    def carry(self, state: Value, value: Value) -> None:
        """Have the state hold this value once the run, backward pass included, is over."""
        self.carried.append((state, value))

    def noise(self, shape: Shape) -> Value:
        return self.apply(Noise(shape, len(self.nodes)), self.input(SEED, Shape(1, 1, 1, 1), "int32"))

    # Gradients. δ is Darknet's: the negative gradient, which updates add to the weights.

    def emit_delta(self, value: Value, delta: Value) -> None:
        """Seed back-propagation at a value. Heads give δ directly, as it is not always the gradient of a loss."""
        assert value.shape == delta.shape
        self.deltas.append((value, delta))

    def straight_through(self, value: Value, to: Value | None) -> None:
        """Straight-through estimator: pass a value's δ unchanged to an earlier value, or with None stop it (detach)."""
        self.delta_redirects[value] = to

    def gradient_of(self, value: Value) -> Value | None:
        """Where δ of a parameter is summed; None if it is frozen or the value is no parameter."""
        source = self.delta_redirects.get(value, value)
        if source is None or source.parameter is None or not source.parameter.trainable:
            return None
        return Value(source.shape, Storage.GRADIENT, parameter=source.parameter)

    def add_weight_gradient(self, op: WeightGradient, x: Value, delta: Value, weights: Value) -> None:
        """Note one use of the weights. The planner joins the uses, so that a recurrent layer makes one GEMM."""
        if (target := self.gradient_of(weights)) and target.parameter:
            self.weight_gradients.setdefault((op, target.parameter), []).append(
                Node(op, (x, delta, target), (), self.layer)
            )

    # Arithmetic

    def add(self, a: Value, b: Value) -> Value:
        return self.apply(Add(), a, b)

    def subtract(self, a: Value, b: Value) -> Value:
        return self.add(a, self.scale(b, -1))

    def multiply(self, a: Value, b: Value) -> Value:
        return self.apply(Multiply(), a, b)

    def scale(self, x: Value, gain: float, shift: float = 0.0) -> Value:
        return x if (gain, shift) == (1, 0) else self.apply(Scale(float(gain), float(shift)), x)

    def activate(self, x: Value, activation: Activation) -> Value:
        return x if activation == LINEAR else self.apply(Activate(activation), x)

    def gate(self, gate: Value, x: Value, activation: Activation = LINEAR, addend: Value | None = None) -> Value:
        return self.apply(Gate(activation), gate, x, addend)

    def sum_to(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.apply(SumTo(shape), x)

    def broadcast(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.apply(Broadcast(shape), x)

    def convolve(self, x: Value, weights: Value, window: Window, groups: int = 1) -> Value:
        sparse = x in self.sparse and window == Window() and groups == x.shape.height == x.shape.width == 1
        return self.apply(Conv(window, groups, sparse=sparse), x, weights)

    def deconvolve(self, x: Value, weights: Value, window: Window, height: int, width: int, groups: int = 1) -> Value:
        return self.apply(ConvTranspose(window, groups, height=height, width=width), x, weights)

    def batch_normalize(
        self, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, activation: Activation, rolling: bool
    ) -> Value:
        """Normalise by the rolling statistics, or by the batch's own, and then activate."""
        if rolling:
            gain, shift = self.apply_all(FoldBatchNorm(), scale, bias, mean, variance)
            return self.activate(self.add(self.multiply(x, gain), shift), activation)
        return self.apply(BatchNorm(activation), x, scale, bias, self.apply(BatchNormStats(), x, mean, variance))

    def pool(self, x: Value, window: Window, kind: PoolKind) -> Value:
        if min(window.rows.kernel, window.columns.kernel) > 3:
            # Separable pooling: 2k reads in place of k². Rows go first, which finds the same first maximum.
            return self.pool(self.pool(x, Window(columns=window.columns), kind), Window(rows=window.rows), kind)
        return self.apply(Pool(window, kind, return_indices=self.training and kind == "max"), x)

    # Movement

    def upsample(self, x: Value, stride: int) -> Value:
        return x if stride == 1 else self.apply(Upsample(stride), x)

    def slice(self, x: Value, axis: int, start: int, length: int) -> Value:
        return x if length == x.shape[axis] else self.apply(Slice(axis, start, length), x)

    def concatenate(self, parts: Sequence[Value], axis: int = CHANNELS) -> Value:
        return parts[0] if len(parts) == 1 else self.apply(Concatenate(axis), *parts)

    def gather(self, x: Value, table: ArrayLike) -> Value:
        """See `Gather`. A table of (height, width, channels) has one term; `flat_indices` helps to build it."""
        return self.apply(Gather(), x, self.constant(table, "int32"))


def flat_indices(x: Value) -> NDArray[np.int32]:
    """The flat indices by which a `gather` table names x's elements, as (height, width, channels)."""
    return np.arange(x.shape.size // x.shape.batch, dtype=np.int32).reshape(x.shape[1:])
