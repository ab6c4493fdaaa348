"""Running a few ops on a back end, forward and backward."""

from typing import NamedTuple

import numpy as np

from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.backends.program import Program
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape
from darknet_cli.planner.differentiate import differentiate


class Result(NamedTuple):
    output: np.ndarray
    delta: np.ndarray  # What was sent back from the output.
    gradients: list  # For each input, and then each parameter.
    store: ParameterStore


def normal(*shape, seed=0):
    """Float64 values that float32 holds exactly."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32).astype(float)


def run(backend, build, inputs, parameters=(), training=True, delta=None):
    """`build(graph, *inputs, *parameters)` gives the output."""
    graph = Graph(training)
    graph.loss_scaled = training and backend.needs_loss_scaling  # By 1.
    values = [graph.input(str(number), Shape(*array.shape)) for number, array in enumerate(inputs)]
    output = build(graph, *values, *(graph.parameter("weights", Shape(*array.shape)) for array in parameters))
    delta, deltas = normal(*output.shape, seed=99) if delta is None else delta, []
    if training:
        graph.emit_delta(output, graph.input("delta", output.shape))
        deltas = list(differentiate(graph, values).values())
    store = ParameterStore(backend, sum(array.size for array in parameters))
    if parameters:
        store.write_weights(np.concatenate([array.ravel() for array in parameters]))
    program = Program(graph, [output, *deltas], store)
    for name, array in zip(graph.inputs, [*inputs, delta], strict=False):
        program.write(name, array)
    program.run()
    gradients = [program.read(value) for value in deltas]
    if training and parameters:
        flat = store.read_gradients()
        gradients += [flat[parameter.span].reshape(parameter.shape) for parameter in graph.parameters]
    return Result(program.read(output), delta, gradients, store)


def assert_close(got, wanted, tolerance=2e-5):
    """No element is off by more than this share of the largest."""
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def numeric_gradient(function, arrays, position, delta, step=1e-6):
    array, gradient = arrays[position], np.zeros(arrays[position].shape)
    for index in np.ndindex(array.shape):
        kept, sides = array[index], []
        for moved in (kept + step, kept - step):
            array[index] = moved
            sides.append(np.vdot(function(*arrays), delta))
        array[index], gradient[index] = kept, (sides[0] - sides[1]) / (2 * step)
    return gradient


def check(backend, build, reference, inputs, parameters=()):
    """The output equals the reference's, and every gradient its central differences."""
    arrays = [*inputs, *parameters]
    result = run(backend, build, inputs, parameters)
    assert_close(result.output, reference(*arrays))
    assert len(result.gradients) == len(arrays)
    for position, gradient in enumerate(result.gradients):
        assert_close(gradient, numeric_gradient(reference, arrays, position, result.delta))
    return result
