"""Dynamic loss scaling (Micikevicius and others, 2018), for a device that trains in float16.

δ is multiplied by a power of two, so that small values do not underflow, and the gradients are divided by it before the
update. If they overflow, the optimiser skips that update and the scale falls.
"""

import numpy as np

from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.backends.program import Program
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.optimizer import CopyChunks
from darknet_cli.graph.values import Parameter, Shape
from darknet_cli.progress import note
from darknet_cli.training.optimizer import chunks_of

STATE, SCALAR = "optimizer/loss_scale", Shape(1, 1, 1, 1)
# Darknet's δ is of a sum over the batch, and not of a mean, so it needs less than PyTorch's 65,536.
LARGEST = 1024.0
BACKOFF, GROWTH, GROWTH_INTERVAL = 0.25, 2.0, 500  # The last is in iterations.


def scale_deltas(graph: Graph) -> None:
    """Call this before `differentiate`."""
    scale = graph.state(STATE, SCALAR)
    graph.deltas = [(value, graph.multiply(delta, scale)) for value, delta in graph.deltas]
    graph.loss_scaled = True


class LossScale:
    """The scale is a state of the store, so checkpoints keep it."""

    def __init__(self, store: ParameterStore, parameters: list[Parameter]) -> None:
        self._store, graph = store, Graph(training=True, precise=True)
        gradients = graph.gradient_of(graph.parameter("weights", Shape(1, 1, 1, store.parameter_count)))
        chunks = np.concatenate([chunks_of(parameter) for parameter in parameters if parameter.trainable])
        factors = graph.input("factors", Shape(1, 1, len(chunks), 1))
        graph.apply_all(CopyChunks(), gradients, gradients, graph.constant(chunks, "int32"), factors)
        self._program = Program(graph, [], store)
        self._set(store.read_state(STATE, SCALAR).item() or LARGEST)

    def _set(self, scale: float) -> None:
        self._scale = scale
        self._store.write_state(STATE, np.full(SCALAR, scale, np.float32))
        self._program.write("factors", np.full(self._program.inputs["factors"].shape, 1 / scale))

    def unscale(self) -> None:
        self._program.run()

    def update(self, iteration: int, overflowed: bool) -> None:
        if overflowed:
            self._set(self._scale * BACKOFF)
            note(f"The gradients were too large for float16, so the loss scale is now {self._scale:g}.")
        elif iteration % GROWTH_INTERVAL == 0 and self._scale < LARGEST:
            self._set(self._scale * GROWTH)
