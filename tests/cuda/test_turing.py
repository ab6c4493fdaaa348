"""What Turing does without bfloat16 MMA: its fallback, loss scaling and self-check."""

import numpy as np
import pytest

from darknet_cli.backends.cuda import selfcheck
from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.backends.program import Program
from darknet_cli.errors import DarknetError
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape
from darknet_cli.graph.window import Window
from darknet_cli.planner.differentiate import differentiate
from darknet_cli.training import loss_scale
from darknet_cli.training.loss_scale import LossScale, scale_deltas
from tests.cuda.test_backend import FINE, answer, there_and_back

ONE = Shape(1, 1, 1, 1)


def test_a_convolution_that_overflows_is_repeated_on_cuda_cores(turing):
    graph, store = Graph(), ParameterStore(turing, 8)
    y = graph.convolve(graph.input("x", Shape(1, 1, 1, 8)), graph.parameter("weights", Shape(1, 8, 1, 1)), Window())
    store.write_weights(np.ones(8, np.float32))
    program = Program(graph, [y], store)
    assert [answer(program, y, value) for value in (FINE, 2**20)] == [8 * FINE, 2**23]


def test_loss_scaling_keeps_small_gradients_and_backs_off_from_large_ones(turing):
    graph, store = Graph(training=True), ParameterStore(turing, 1)
    graph.emit_delta(graph.scale(graph.parameter("weights", ONE), 2), graph.input("delta", ONE))
    scale_deltas(graph)
    differentiate(graph)
    program, scale = Program(graph, [], store), LossScale(store, graph.parameters)

    def gradient(delta, iteration=1):
        turing.upload(store.gradients, np.zeros(1, np.float32))
        program.write("delta", delta)
        program.run()
        scale.unscale()
        found = store.read_gradients().item()
        scale.update(iteration, overflowed=not np.isfinite(found))
        return found

    assert gradient(2**-30) == 2**-29  # The smallest float16 is 2⁻²⁴.
    assert [gradient(64), gradient(64)] == [np.inf, 128]
    scale = LossScale(store, graph.parameters)  # As after resuming.
    assert [gradient(64, loss_scale.GROWTH_INTERVAL), gradient(64)] == [128, np.inf]
    assert answer(*there_and_back(turing), FINE) == FINE  # Training's overflow is not taken for inference's.


def test_the_self_check_sees_a_wrong_rounding(turing, monkeypatch):
    selfcheck._check_bfloat16(turing)
    monkeypatch.setattr(selfcheck, "downcast", lambda values, _: values.view(np.uint32) >> 16)
    with pytest.raises(DarknetError, match="rounding to bfloat16"):
        selfcheck._check_bfloat16(turing)
