"""The gates of recurrent layers."""

from typing import NamedTuple

from darknet_cli.graph.elementwise import Gate, GateGradient
from darknet_cli.kernels.lang.lanes import At, add_optional, read, write
from darknet_cli.kernels.lang.launch import Body, Launch, Map, compiled, launches
from darknet_cli.kernels.lang.memory import Tensor
from darknet_cli.kernels.ops.activations import logistic
from darknet_cli.kernels.ops.unary import derivative, formula


class Gating(NamedTuple):
    gate: Tensor
    x: Tensor
    addend: Tensor | None
    output: Tensor
    function: Body
    parameter: float


@compiled
def gate(a: Gating, at: At) -> None:
    opening = logistic(read(a.gate, at), a.parameter)
    write(a.output, at, add_optional(opening * a.function(read(a.x, at), a.parameter), a.addend, at))


@launches.register
def _gate(op: Gate, opener: Tensor, x: Tensor, addend: Tensor | None, output: Tensor) -> list[Launch]:
    a = Gating(opener, x, addend, output, formula(op.activation), float(op.activation.parameter))
    return [Map(gate, a, output.shape)]


class Backward(NamedTuple):
    delta: Tensor
    gate: Tensor
    x: Tensor
    of_gate: Tensor
    of_x: Tensor
    function: Body
    slope: Body
    parameter: float


@compiled
def gate_gradient(a: Backward, at: At) -> None:
    opening, x = logistic(read(a.gate, at), a.parameter), read(a.x, at)
    passed = read(a.delta, at) * opening
    of_gate, of_x = passed * (1 - opening) * a.function(x, a.parameter), passed * a.slope(x, a.parameter)
    write(a.of_gate, at, of_gate)
    write(a.of_x, at, of_x)


@launches.register
def _gate_gradient(
    op: GateGradient, delta: Tensor, opener: Tensor, x: Tensor, of_gate: Tensor, of_x: Tensor
) -> list[Launch]:
    functions = formula(op.activation), derivative(op.activation)
    a = Backward(delta, opener, x, of_gate, of_x, *functions, float(op.activation.parameter))
    return [Map(gate_gradient, a, x.shape)]
