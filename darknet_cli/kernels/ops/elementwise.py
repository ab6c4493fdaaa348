"""Kernels that treat each element by itself."""

from typing import Any, NamedTuple

from darknet_cli.graph.elementwise import Activate, ActivateGradient, Add, Assign, Broadcast, Multiply, Scale
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.lang.lanes import At, Lanes, get, index_of, read, splat, write
from darknet_cli.kernels.lang.launch import Body, Launch, Map, compiled, launches
from darknet_cli.kernels.lang.memory import Tensor
from darknet_cli.kernels.ops.unary import derivative, formula


class Operands(NamedTuple):
    output: Tensor
    first: Tensor
    second: Tensor
    function: Body | None = None
    parameter: float = 0.0
    shift: float = 0.0


@compiled
def read_repeating(tensor: Tensor, at: At) -> Lanes:
    if tensor.channels == 1:
        return splat(get(tensor.data, index_of(tensor, at.image, at.row, at.column, 0)))
    return read(tensor, at)


@compiled
def add(a: Operands, at: At) -> None:
    write(a.output, at, read_repeating(a.first, at) + read_repeating(a.second, at))


@compiled
def multiply(a: Operands, at: At) -> None:
    write(a.output, at, read_repeating(a.first, at) * read_repeating(a.second, at))


@compiled
def scale(a: Operands, at: At) -> None:
    write(a.output, at, read_repeating(a.first, at) * a.parameter + a.shift)


@compiled
def activate(a: Any, at: At) -> None:
    write(a.output, at, a.function(read(a.first, at), a.parameter))


@compiled
def activate_gradient(a: Any, at: At) -> None:
    write(a.output, at, read(a.first, at) * a.function(read(a.second, at), a.parameter))


def _over(body: Body, output: Tensor, first: Tensor, second: Tensor, *settings: Any) -> list[Launch]:
    tensors = [output, first, second]
    if output.channels % 16 and all(tensor.dense and tensor.shape == output.shape for tensor in tensors):
        # Three channels would leave most lanes empty, so run along the rows.
        shape = Shape(1, 1, output.batch * output.height, output.width * output.channels)
        tensors = [Tensor.at(tensor.data, shape) for tensor in tensors]
    output, first, second = (tensor.broadcasting() for tensor in tensors)
    return [Map(body, Operands(output, first, second, *settings), output.shape)]


def copy(source: Tensor, target: Tensor) -> list[Launch]:
    return _over(scale, target, source, source, None, 1.0)


@launches.register
def _add(op: Add, a: Tensor, b: Tensor, output: Tensor) -> list[Launch]:
    return _over(add, output, a, b)


@launches.register
def _multiply(op: Multiply, a: Tensor, b: Tensor, output: Tensor) -> list[Launch]:
    return _over(multiply, output, a, b)


@launches.register
def _scale(op: Scale, x: Tensor, output: Tensor) -> list[Launch]:
    return _over(scale, output, x, x, None, op.gain, op.shift)


@launches.register
def _activate(op: Activate, x: Tensor, output: Tensor) -> list[Launch]:
    return _over(activate, output, x, x, formula(op.activation), float(op.activation.parameter))


@launches.register
def _activate_gradient(op: ActivateGradient, delta: Tensor, x: Tensor, output: Tensor) -> list[Launch]:
    return _over(activate_gradient, output, delta, x, derivative(op.activation), float(op.activation.parameter))


@launches.register
def _broadcast(op: Broadcast, x: Tensor, output: Tensor) -> list[Launch]:
    return copy(x, output)


@launches.register
def _assign(op: Assign, target: Tensor, x: Tensor) -> list[Launch]:
    return _over(add, target, target, x) if op.accumulate else copy(x, target)
