import numpy as np
import pytest

from darknet_cli.backends.cuda import selfcheck
from darknet_cli.backends.cuda.backend import CudaBackend
from darknet_cli.backends.cuda.kernels.threads import FastDivisor, fast_divmod
from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.backends.program import Program
from darknet_cli.errors import DarknetError
from darknet_cli.graph.activation import ACTIVATIONS
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape
from darknet_cli.inference.postprocess import suppress
from tests.heads.test_suppression import assert_rows, naive, scattered

SHAPE = Shape(1, 1, 1, 8)
FINE = 1 + 2**-10  # float16 holds it, and bfloat16 does not.


def there_and_back(backend, hidden=False):
    """Its one stored value is 1,024 times the input."""
    graph = Graph()
    y = graph.scale(graph.scale(graph.input("x", SHAPE), 1024), 1 / 1024)
    y = graph.activate(graph.scale(y, 2**-10), ACTIVATIONS["relu6"]) if hidden else y
    return Program(graph, [y], ParameterStore(backend, 0)), y


def answer(program, output, value):
    program.write("x", [value] * 8)
    program.run()
    return program.read(output).ravel()[0]


def test_inference_keeps_float16_until_it_overflows(half):
    program, y = there_and_back(half)
    assert [answer(program, y, value) for value in (FINE, 4096, FINE)] == [FINE, 4096, 1]


def test_an_overflow_that_a_later_op_would_hide(half):
    assert answer(*there_and_back(half, hidden=True), 4096) == 4


def test_the_repeated_run_does_not_see_the_next_input(half):
    program, y = there_and_back(half)
    program.write("x", [4096] * 8)
    program.run()
    program.write("x", [3] * 8)
    assert program.read(y).ravel()[0] == 4096
    program.run()
    assert program.read(y).ravel()[0] == 3


def test_an_overflow_is_mended_before_another_program_runs(half):
    (first, y), other = there_and_back(half), there_and_back(half)
    first.write("x", [4096] * 8)
    first.run()
    assert answer(*other, FINE) == FINE
    assert first.read(y).ravel()[0] == 4096


def test_a_program_with_state_cannot_overflow(half):
    graph = Graph()
    state = graph.state("total", SHAPE)
    total = graph.add(state, graph.scale(graph.input("x", SHAPE), 1024))
    graph.carry(state, total)
    program = Program(graph, [total], ParameterStore(half, 0))
    assert [answer(program, total, 1024) for _ in range(2)] == [2**20, 2**21]


def test_a_download_sees_an_upload_made_during_a_run(half):
    (program, _), store = there_and_back(half), ParameterStore(half, 3 << 20)
    weights = np.arange(store.parameter_count, dtype=np.float32)
    program.run()
    store.write_weights(weights)
    np.testing.assert_array_equal(store.read_weights(), weights)


@pytest.mark.parametrize("limit", [0.1, 0.45])
def test_nms_in_blocks(gpu, limit):
    found = scattered(70, [1, 7, 900])
    assert_rows(suppress(found, limit, CudaBackend(gpu, "fp32")), found, naive(found, limit))


def test_the_self_check_passes_and_can_fail(gpu, monkeypatch):
    backend, shape = CudaBackend(gpu, "fp32"), Shape(1, 3, 3, 4)
    selfcheck.check_kernels(backend, shape)
    download = gpu.download
    monkeypatch.setattr(gpu, "download", lambda *arguments: download(*arguments)[::-1].copy())
    with pytest.raises(DarknetError, match="convolution differs from the CPU's"):
        selfcheck.check_kernels(backend, shape)


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 13, 416, 65537, 2**30 + 1, 2**31 - 1])
def test_division_by_a_reciprocal(divisor):
    top = (2**31 - 1) // divisor * divisor
    for value in (0, divisor - 1, divisor, top - 1, top, 2**31 - 1):
        assert fast_divmod(value, FastDivisor.of(divisor)) == divmod(value, divisor)
