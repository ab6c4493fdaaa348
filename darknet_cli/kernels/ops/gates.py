"""The fused gate of recurrent layers, logistic(gate)·activation(x), and its backward pass."""

from typing import NamedTuple

from darknet_cli.graph.elementwise import Gate, GateGradient
from darknet_cli.kernels.lang.lanes import At, add_optional, read, write
from darknet_cli.kernels.lang.launch import Body, Launch, Map, compiled, launches
from darknet_cli.kernels.lang.memory import Tensor
from darknet_cli.kernels.ops.activations import logistic
from darknet_cli.kernels.ops.unary import derivative, formula


class GateArgs(NamedTuple):
    gate: Tensor
    x: Tensor
    addend: Tensor | None
    output: Tensor
    function: Body
    parameter: float


@compiled
def gate(a: GateArgs, at: At) -> None:
    gate_value = logistic(read(a.gate, at), a.parameter)
    write(a.output, at, add_optional(gate_value * a.function(read(a.x, at), a.parameter), a.addend, at))


@launches.register
def _gate(op: Gate, logits: Tensor, x: Tensor, addend: Tensor | None, output: Tensor) -> list[Launch]:
    a = GateArgs(logits, x, addend, output, formula(op.activation), float(op.activation.parameter))
    return [Map(gate, a, output.shape)]


class GateGradientArgs(NamedTuple):
    delta: Tensor
    gate: Tensor
    x: Tensor
    gate_delta: Tensor
    x_delta: Tensor
    function: Body
    function_grad: Body
    parameter: float


@compiled
def gate_gradient(a: GateGradientArgs, at: At) -> None:
    gate_value, x = logistic(read(a.gate, at), a.parameter), read(a.x, at)
    gated = read(a.delta, at) * gate_value
    gate_delta, x_delta = gated * (1 - gate_value) * a.function(x, a.parameter), gated * a.function_grad(x, a.parameter)
    write(a.gate_delta, at, gate_delta)
    write(a.x_delta, at, x_delta)


@launches.register
def _gate_gradient(
    op: GateGradient, delta: Tensor, logits: Tensor, x: Tensor, gate_delta: Tensor, x_delta: Tensor
) -> list[Launch]:
    functions = formula(op.activation), derivative(op.activation)
    a = GateGradientArgs(delta, logits, x, gate_delta, x_delta, *functions, float(op.activation.parameter))
    return [Map(gate_gradient, a, x.shape)]
