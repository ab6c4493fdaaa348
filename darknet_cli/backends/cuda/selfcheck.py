"""A quick check of each family of kernels, on a GPU's first use, against the same sums made by NumPy on the CPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from darknet_cli.backends.cuda.backend import CudaBackend
from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.backends.program import Program
from darknet_cli.errors import DarknetError
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape, Value
from darknet_cli.graph.window import Span, Window
from darknet_cli.kernels.lang.memory import downcast, upcast
from darknet_cli.planner.differentiate import differentiate

SHAPE = Shape(2, 9, 7, 32)
SAME = Window(Span(3, 1, 1, 1), Span(3, 1, 1, 1))
FAMILIES = "convolution", "grouped convolution", "depthwise convolution"  # Groups of two take the float32 path.

Array = NDArray[Any]


def check_kernels(backend: CudaBackend, shape: Shape = SHAPE) -> None:
    _check_convolutions(backend, shape, backend.needs_loss_scaling)
    if backend.needs_loss_scaling:  # Turing also has copies of its own for an image's pixels, and bfloat16 in software.
        _check_convolutions(backend, shape._replace(channels=3), loss_scaled=True)
        _check_bfloat16(backend)


def _compile(graph: Graph, outputs: list[Value], store: ParameterStore) -> Program:
    try:
        return Program(graph, outputs, store)
    except RuntimeError as error:
        raise DarknetError(f"its kernels do not compile ({str(error).strip().splitlines()[-1]})") from None


def _check_bfloat16(backend: CudaBackend) -> None:
    """Rounding up, down and to even, in a whole vector and in single items."""
    values = np.array([*(1 + np.arange(9) / 512), -1e30, np.nan], np.float32)
    graph = Graph(training=True)
    y = graph.scale(graph.scale(graph.input("x", Shape(1, 1, 1, values.size)), 2), 0.5)
    program = _compile(graph, [y], ParameterStore(backend, 0))
    program.write("x", values)
    program.run()
    if not np.array_equal(program.read(y).ravel(), upcast(downcast(values, "bfloat16"), "bfloat16"), equal_nan=True):
        raise DarknetError("its rounding to bfloat16 differs from the CPU's")


def _check_convolutions(backend: CudaBackend, shape: Shape, loss_scaled: bool) -> None:
    """Values of −1, 0 and 1 keep every sum exact in each precision, so results must be equal and not merely close."""
    graph, random = Graph(training=True), np.random.default_rng(0)
    graph.loss_scaled = loss_scaled
    x, outputs = graph.input("x", shape), []
    for groups in (1, shape.channels // 2, shape.channels):
        weights = graph.parameter("weights", Shape(shape.channels, shape.channels // groups, 3, 3))
        outputs.append(graph.convolve(x, weights, SAME, groups))
        graph.emit_delta(outputs[-1], graph.input("delta", shape))
    outputs += [graph.sum_to(x, Shape(1, 1, 1, shape.channels)), differentiate(graph, [x])[x]]
    store = ParameterStore(backend, graph.parameters[-1].span.stop)
    flat, inputs, delta = (random.integers(-1, 2, size).astype("f4") for size in (store.parameter_count, shape, shape))
    store.write_weights(flat)
    program = _compile(graph, outputs, store)
    program.write("x", inputs)
    program.write("delta", delta)
    program.run()
    filters = [flat[parameter.span].reshape(parameter.shape) for parameter in graph.parameters]
    results = [*map(program.read, outputs), store.read_gradients()]
    for result, (family, wanted) in zip(results, _expected(inputs, delta, filters), strict=True):
        if not np.array_equal(result.ravel(), wanted.ravel()):
            raise DarknetError(f"its {family} differs from the CPU's")


def _expected(x: Array, delta: Array, filters: list[Array]) -> Iterator[tuple[str, Array]]:
    def im2col(array: Array) -> Array:
        return sliding_window_view(np.pad(array, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))

    backward, gradients = np.zeros(x.shape), []
    for family, weights in zip(FAMILIES, filters, strict=True):
        size = weights.shape[1]
        ahead, behind = (im2col(array).reshape(*x.shape[:3], -1, size, 3, 3) for array in (x, delta))
        grouped = weights.reshape(-1, size, size, 3, 3)
        yield family, np.einsum("nyxgcij,gfcij->nyxgf", ahead, grouped)
        backward += np.einsum("nyxgfij,gfcij->nyxgc", behind[..., ::-1, ::-1], grouped).reshape(x.shape)
        gradients.append(np.einsum("nyxgcij,nyxgf->gfcij", ahead, behind[..., 1, 1]).ravel())
    yield "sum", x.sum((0, 1, 2))
    yield "input gradient", backward
    yield "weight gradient", np.concatenate(gradients)
