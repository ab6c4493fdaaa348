"""Element-wise kernels, with broadcasting."""

from typing import Any, NamedTuple

from darknet_cli.graph.elementwise import Activate, ActivateGradient, Add, Assign, Broadcast, Multiply, Scale
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.lang.lanes import At, Lanes, get, index_of, read, splat, write
from darknet_cli.kernels.lang.launch import Body, Launch, Map, compiled, launches
from darknet_cli.kernels.lang.memory import Tensor
from darknet_cli.kernels.ops.unary import derivative, formula


class ElementwiseArgs(NamedTuple):
    output: Tensor
    first: Tensor
    second: Tensor
    function: Body | None = None
    parameter: float = 0.0
    shift: float = 0.0


@compiled
def read_broadcast(tensor: Tensor, at: At) -> Lanes:
    if tensor.channels == 1:
        return splat(get(tensor.data, index_of(tensor, at.image, at.row, at.column, 0)))
    return read(tensor, at)


@compiled
def add(a: ElementwiseArgs, at: At) -> None:
    write(a.output, at, read_broadcast(a.first, at) + read_broadcast(a.second, at))


@compiled
def multiply(a: ElementwiseArgs, at: At) -> None:
    write(a.output, at, read_broadcast(a.first, at) * read_broadcast(a.second, at))


@compiled
def scale(a: ElementwiseArgs, at: At) -> None:
    write(a.output, at, read_broadcast(a.first, at) * a.parameter + a.shift)


@compiled
def activate(a: Any, at: At) -> None:
    write(a.output, at, a.function(read(a.first, at), a.parameter))


@compiled
def activate_gradient(a: Any, at: At) -> None:
    write(a.output, at, read(a.first, at) * a.function(read(a.second, at), a.parameter))


def _map(body: Body, output: Tensor, first: Tensor, second: Tensor, *settings: Any) -> list[Launch]:
    tensors = [output, first, second]
    if output.channels % 16 and all(tensor.dense and tensor.shape == output.shape for tensor in tensors):
        # Collapse width and channels into one axis: three channels would leave most SIMD lanes empty.
        shape = Shape(1, 1, output.batch * output.height, output.width * output.channels)
        tensors = [Tensor.at(tensor.data, shape) for tensor in tensors]
    output, first, second = (tensor.broadcasting() for tensor in tensors)
    return [Map(body, ElementwiseArgs(output, first, second, *settings), output.shape)]


def copy(source: Tensor, target: Tensor) -> list[Launch]:
    return _map(scale, target, source, source, None, 1.0)


@launches.register
def _add(op: Add, a: Tensor, b: Tensor, output: Tensor) -> list[Launch]:
    return _map(add, output, a, b)


@launches.register
def _multiply(op: Multiply, a: Tensor, b: Tensor, output: Tensor) -> list[Launch]:
    return _map(multiply, output, a, b)


@launches.register
def _scale(op: Scale, x: Tensor, output: Tensor) -> list[Launch]:
    return _map(scale, output, x, x, None, op.gain, op.shift)


@launches.register
def _activate(op: Activate, x: Tensor, output: Tensor) -> list[Launch]:
    return _map(activate, output, x, x, formula(op.activation), float(op.activation.parameter))


@launches.register
def _activate_gradient(op: ActivateGradient, delta: Tensor, x: Tensor, output: Tensor) -> list[Launch]:
    return _map(activate_gradient, output, delta, x, derivative(op.activation), float(op.activation.parameter))


@launches.register
def _broadcast(op: Broadcast, x: Tensor, output: Tensor) -> list[Launch]:
    return copy(x, output)


@launches.register
def _assign(op: Assign, target: Tensor, x: Tensor) -> list[Launch]:
    return _map(add, target, target, x) if op.accumulate else copy(x, target)
