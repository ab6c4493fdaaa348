import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_cli.backends.cpu.backend import CpuBackend
from darknet_cli.graph.activation import ACTIVATIONS
from darknet_cli.graph.batch_norm import BatchNorm
from darknet_cli.graph.convolution import Conv
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import BATCH, CHANNELS, Shape
from darknet_cli.graph.window import Span, Window
from darknet_cli.planner.differentiate import differentiate
from darknet_cli.planner.layout import Layout
from darknet_cli.planner.plan import make_plan
from tests.ops.harness import assert_close, normal, run

LEAKY = ACTIVATIONS["leaky"]
BLOCK = Window(*[Span(2, 2, 0, 1)] * 2)


@pytest.fixture(scope="module")
def cpu():
    return CpuBackend(2)


def normalized_convolution(graph, x):
    weights = graph.parameter("weights", Shape(8, x.shape.channels, 3, 3))
    arrays = [graph.parameter(role, Shape(1, 1, 1, 8)) for role in ("scale", "bias", "mean", "variance")]
    return graph.batch_normalize(
        graph.convolve(x, weights, Window(*[Span(3, 1, 1, 1)] * 2)), *arrays, LEAKY, rolling=not graph.training
    )


def test_a_residual_block_is_two_convolutions_and_nothing_else():
    graph = Graph()
    first = normalized_convolution(graph, graph.input("x", Shape(1, 4, 4, 3)))
    plan = make_plan(graph, [graph.add(first, normalized_convolution(graph, first))], Layout())
    assert [type(node.op) for node in plan.step] == [Conv, Conv]
    assert len(plan.setup) == 2


@pytest.mark.parametrize(("fuses", "is_output", "ops"), [(True, False, 1), (False, False, 2), (True, True, 2)])
def test_a_pool_is_fused_only_if_wanted_and_if_nothing_else_reads_its_input(fuses, is_output, ops):
    graph = Graph()
    y = normalized_convolution(graph, graph.input("x", Shape(1, 4, 4, 3)))
    outputs = [graph.pool(y, BLOCK, "max"), *[y] * is_output]
    assert len(make_plan(graph, outputs, Layout(fuses_pooling=fuses)).step) == ops


def test_a_long_chain_needs_the_memory_of_two_maps():
    graph = Graph()
    x = graph.input("x", Shape(1, 32, 32, 8))
    weights = graph.parameter("weights", Shape(8, 8, 1, 1))
    for _ in range(20):
        x = graph.convolve(x, weights, Window())
    assert make_plan(graph, [x], Layout()).arena_bytes == 2 * 4 * x.shape.size


def test_recomputing_halves_the_memory_of_training():
    graph = Graph(training=True)
    x = graph.input("x", Shape(1, 32, 32, 8))
    for _ in range(20):
        x = normalized_convolution(graph, x)
    graph.emit_delta(x, x)
    differentiate(graph)
    kept, recomputed = (make_plan(graph, [], Layout(recompute_min_size=size)) for size in (None, 0))
    assert recomputed.arena_bytes < 0.6 * kept.arena_bytes
    assert sum(isinstance(node.op, BatchNorm) for node in recomputed.step) == 39


def test_recomputing_changes_no_gradient(cpu, monkeypatch):
    def build(graph, x, first, second, *norm):
        y = graph.batch_normalize(graph.convolve(x, first, Window()), *norm, LEAKY, rolling=False)
        return graph.convolve(graph.concatenate([graph.slice(y, CHANNELS, 2, 4), y]), second, Window())

    parameters = [normal(8, 3, 1, 1), normal(5, 12, 1, 1), *(normal(1, 1, 1, 8, seed=seed) for seed in range(4))]
    kept = run(cpu, build, [normal(2, 4, 4, 3)], parameters)
    monkeypatch.setattr(cpu, "layout", lambda training: Layout(recompute_min_size=0))
    for got, wanted in zip(run(cpu, build, [normal(2, 4, 4, 3)], parameters).gradients, kept.gradients, strict=True):
        np.testing.assert_array_equal(got, wanted)


@given(st.lists(st.tuples(st.sampled_from(["add", "scale", "slice", "join"]), *[st.integers(0, 99)] * 2), max_size=25))
def test_views_and_reused_memory_change_no_result(cpu, recipe):
    """A random linear graph: its output is NumPy's, and its δ is the transpose."""

    def follow(x, add, scale, cut, join):
        values = [scale(x)]
        for kind, first, second in recipe:
            a, axis = values[-1 - first % len(values)], (BATCH, CHANNELS)[second % 2]
            alike = [b for b in values if all(b.shape[n] == a.shape[n] for n in range(4) if kind == "add" or n != axis)]
            b, start = alike[second % len(alike)], first % a.shape[axis]
            if kind == "join" and a.shape[axis] < 40:
                values.append(join([a, b], axis))
            elif kind == "slice":
                values.append(cut(a, axis, start, 1 + second % (a.shape[axis] - start)))
            else:
                values.append(add(a, b) if kind == "add" else scale(a))
        return values[-1]

    def build(graph, x):
        return follow(x, graph.add, lambda a: graph.scale(a, -0.5), graph.slice, graph.concatenate)

    def reference(x):
        return follow(
            x, np.add, lambda a: -0.5 * a, lambda a, n, at, size: a.take(range(at, at + size), n), np.concatenate
        )

    x, other = normal(3, 1, 2, 5), normal(3, 1, 2, 5, seed=1)
    result = run(cpu, build, [x])
    assert_close(result.output, reference(x))
    assert np.vdot(result.gradients[0], other) == pytest.approx(np.vdot(result.delta, reference(other)), abs=1e-3)
