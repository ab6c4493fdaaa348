import numpy as np
import pytest

from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.backends.program import Program
from darknet_cli.graph.activation import ACTIVATIONS, Activation
from darknet_cli.graph.graph import SEED, Graph, flat_indices
from darknet_cli.graph.values import BATCH, CHANNELS, Shape
from darknet_cli.graph.window import Span, Window
from tests.ops import reference
from tests.ops.harness import assert_close, check, normal, run

SHAPE = (2, 3, 2, 19)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(backend, name):
    x = (
        np.append(np.linspace(-7.03, 7.01, 36), [-100.3, -25.3, 25.3, 100.3])
        .astype("f4")
        .astype(float)
        .reshape(1, 1, 2, 20)
    )
    result = run(backend, lambda graph, x: graph.activate(x, ACTIVATIONS[name]), [x])
    function = reference.ACTIVATIONS[name]
    np.testing.assert_allclose(result.output, function(x), rtol=2e-6, atol=5e-7)
    assert_close(result.gradients[0], result.delta * (function(x + 1e-6) - function(x - 1e-6)) / 2e-6)


@pytest.mark.parametrize("name", ["leaky", "relu", "relu6", "mish", "logistic"])
def test_activations_do_not_hide_a_diverged_network(backend, name):
    x = np.full((1, 1, 1, 3), np.nan)
    assert np.isnan(
        run(backend, lambda graph, x: graph.activate(x, ACTIVATIONS[name]), [x], training=False).output
    ).all()


def test_gates_with_and_without_an_addend(backend):
    logistic = reference.ACTIVATIONS["logistic"]
    check(
        backend,
        lambda graph, a, b, c, d: graph.gate(a, b, ACTIVATIONS["tanh"], addend=graph.gate(c, d)),
        lambda a, b, c, d: logistic(a) * np.tanh(b) + logistic(c) * d,
        [normal(2, 1, 1, 19, seed=seed) for seed in range(4)],
    )


FUNCTIONS = {
    Activation("exp"): np.exp,
    Activation("log"): np.log,
    Activation("sqrt"): np.sqrt,
    Activation("reciprocal"): np.reciprocal,
    Activation("power", -0.75): lambda x: x**-0.75,
    Activation("absolute"): np.abs,
    Activation("above", 1.0): lambda x: (x > 1) * 1.0,
}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.function)
def test_function(backend, function):
    check(
        backend, lambda graph, x: graph.activate(x, function), FUNCTIONS[function], [np.abs(normal(1, 1, 2, 9)) + 0.25]
    )


@pytest.mark.parametrize("other", [SHAPE, (1, 1, 1, 19), (2, 1, 1, 19), (2, 3, 2, 1), (1, 3, 2, 19), (1, 1, 1, 1)])
def test_broadcast_arithmetic(backend, other):
    check(
        backend,
        lambda graph, a, b: graph.scale(graph.add(b, graph.multiply(a, b)), 0.5, 3),
        lambda a, b: (b + a * b) * 0.5 + 3,
        [normal(*SHAPE)],
        [normal(*other, seed=1)],
    )


@pytest.mark.parametrize("axes", [(1, 2), (0, 1, 2), (3,), (0,), (1, 2, 3)])
def test_sum(backend, axes):
    shape = Shape(*np.zeros(SHAPE).sum(axes, keepdims=True).shape)
    check(backend, lambda graph, x: graph.sum_to(x, shape), lambda x: x.sum(axes, keepdims=True), [normal(*SHAPE)])


@pytest.mark.parametrize("kind", ["max", "mean", "sum"])
@pytest.mark.parametrize("span", [Span(2, 2, 0, 1), Span(2, 1, 0, 1), Span(3, 2, 1, 1), Span(5, 1, 2, 2)], ids=str)
def test_pool(backend, kind, span):
    window = Window(span, span)
    check(
        backend,
        lambda graph, x: graph.pool(x, window, kind),
        lambda x: reference.pool(x, window, kind),
        [normal(1, 5, 4, 3)],
    )


@pytest.mark.parametrize("size", [2, 5])
def test_the_first_maximum_gets_the_gradient(backend, size):
    x = np.ones((1, size, size, 1))
    x[0, 0, 0] = 0
    result = run(backend, lambda graph, x: graph.pool(x, Window(Span(size, size), Span(size, size)), "max"), [x])
    assert np.flatnonzero(result.gradients[0]).tolist() == [1]


def test_upsample(backend):
    check(backend, lambda graph, x: graph.upsample(x, 2), lambda x: x.repeat(2, 1).repeat(2, 2), [normal(*SHAPE)])


@pytest.mark.parametrize("axis", [BATCH, CHANNELS])
def test_overlapping_slices_and_repeated_parts(backend, axis):
    def build(graph, x):
        doubled = graph.scale(x, 2)
        tail = graph.scale(graph.slice(doubled, axis, 2, 3), 3)
        return graph.concatenate([graph.concatenate([tail, graph.slice(doubled, axis, 1, 2)], axis), tail], axis)

    def wanted(x):
        return np.concatenate(
            [6 * x.take([2, 3, 4], axis), 2 * x.take([1, 2], axis), 6 * x.take([2, 3, 4], axis)], axis
        )

    check(backend, build, wanted, [normal(6, 1, 2, 6)])


def test_gather_with_repeats_and_zeros(backend):
    table = np.random.default_rng(0).integers(-1, 12, (2, 5, 3))

    def build(graph, x):
        part = graph.slice(x, CHANNELS, 1, 2)
        assert flat_indices(part).max() == 11
        return graph.gather(part, table)

    check(backend, build, lambda x: x[..., 1:3].reshape(2, -1)[:, table] * (table >= 0), [normal(2, 3, 2, 4)])


@pytest.mark.parametrize("name", ["leaky", "mish"])
def test_batch_normalization(backend, name):
    x, channels = normal(*SHAPE) + 2, SHAPE[3]
    scale, bias, mean, variance = (normal(1, 1, 1, channels, seed=seed) for seed in range(4))
    result = check(
        backend,
        lambda graph, *values: graph.batch_normalize(*values, ACTIVATIONS[name], rolling=False),
        lambda x, scale, bias, *_: reference.ACTIVATIONS[name](reference.batch_normalize(x, scale, bias)),
        [x],
        [scale, bias, mean, variance],
    )
    rolled = result.store.read_weights().reshape(4, 1, 1, 1, channels)
    assert_close(rolled[2], 0.99 * mean + 0.01 * x.mean((0, 1, 2)))
    assert_close(rolled[3], 0.99 * variance + 0.01 * x.var((0, 1, 2)))


def test_batch_normalization_of_values_far_from_zero(backend):
    x = (normal(2, 4, 4, 3) + 1000).astype("f4").astype(float)
    ones = np.ones((1, 1, 1, 3))
    result = run(
        backend, lambda graph, *values: graph.batch_normalize(*values, ACTIVATIONS["linear"], False), [x], [ones] * 4
    )
    assert_close(result.output, reference.batch_normalize(x, ones, ones), 1e-4)


def test_rolling_normalization(backend):
    x, scale, bias, mean = normal(*SHAPE), *(normal(1, 1, 1, SHAPE[3], seed=seed) for seed in range(3))
    variance = np.abs(scale)
    build = lambda graph, *values: graph.batch_normalize(*values, ACTIVATIONS["linear"], rolling=True)  # noqa: E731
    result = run(backend, build, [x], [scale, bias, mean, variance])
    gain = scale / np.sqrt(variance + 1e-5)
    assert_close(result.output, gain * (x - mean) + bias)
    assert_close(result.gradients[0], gain * result.delta)


def test_noise_is_uniform_and_follows_its_seed(backend):
    graph = Graph()
    first, second = graph.noise(Shape(1, 4, 4, 64)), graph.noise(Shape(1, 4, 4, 64))
    program, draws = Program(graph, [first, second], ParameterStore(backend, 0)), []
    for seed in (1, -2, 1):
        program.write(SEED, [seed])
        program.run()
        draws += [program.read(first).ravel(), program.read(second).ravel()]
    assert (draws[0] == draws[4]).all()
    assert np.abs(np.corrcoef(draws[:4]) - np.eye(4)).max() < 0.12
    assert np.abs(np.sort(draws[0]) - np.linspace(0, 1, 1024)).max() < 0.06


def test_state_is_carried_after_the_run(backend):
    graph = Graph()
    state = graph.state("count", Shape(1, 1, 1, 2))
    graph.carry(state, graph.scale(state, 1, 1))
    seen = graph.scale(state, 10)
    program = Program(graph, [seen], ParameterStore(backend, 0))
    for count in range(3):
        program.run()
        assert program.read(seen).ravel().tolist() == [10 * count] * 2


def test_a_program_follows_changed_weights(backend):
    graph = Graph()
    y = graph.convolve(graph.input("x", Shape(1, 1, 1, 1)), graph.parameter("weights", Shape(1, 1, 1, 1)), Window())
    store = ParameterStore(backend, 1)
    program = Program(graph, [y], store)
    program.write("x", [2])
    for weight in (3, 5):
        store.write_weights(np.float32([weight]))
        program.run()
        assert program.read(y).item() == 2 * weight
