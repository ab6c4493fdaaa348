"""The batched GEMM and the transposition that Muon is made of."""

import pytest

from darknet_cli.graph.matmul import MatMul, Transpose
from tests.ops.harness import assert_close, normal, run


def precisely(op):
    def build(graph, *inputs):
        graph.precise = True
        return graph.apply(op, *inputs)

    return build


@pytest.mark.parametrize(("batch", "m", "k", "n"), [(1, 1, 1, 1), (3, 7, 19, 5), (1, 27, 131, 70), (2, 5, 3, 130)])
def test_matmul(backend, batch, m, k, n):
    a, b = normal(batch, 1, m, k), normal(batch, 1, k, n, seed=1)
    assert_close(run(backend, precisely(MatMul()), [a, b], training=False).output, a @ b)


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 1, 17, 35), (1, 1, 130, 3)])
def test_transpose(backend, shape):
    x = normal(*shape)
    assert (run(backend, precisely(Transpose()), [x], training=False).output == x.swapaxes(2, 3)).all()
