"""The optimiser: SGD or Adam, and the exponential moving average (EMA) of the weights, all on the device."""

import math

import numpy as np
from numpy.typing import NDArray

from darknet_cli.backends.program import Program
from darknet_cli.formats.weights import Floats
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.optimizer import CHUNK, GradientNorm, OptimizerStep
from darknet_cli.graph.values import Parameter, Shape
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network

AVERAGE = "optimizer/average"
ITERATIONS_AFTER_AVERAGING = 1000
NEVER = 2**31 - 1


class Optimizer:
    """Its memory is in the store's states. `began` is the iteration after which they last started from zero."""

    def __init__(self, network: Network, began: int) -> None:
        self._store, self._architecture, self._began = network.store, network.architecture, began
        self._net = net = network.architecture.net
        self._learning = [parameter for parameter in network.parameters if parameter.trainable]
        self._flat = flat = Shape(1, 1, 1, network.store.parameter_count)
        self._has_average = (AVERAGE, flat) in network.store.states

        graph = Graph(training=True)
        weights = graph.parameter("weights", flat)
        gradients = graph.gradient_of(weights)
        places, rules = _tables(network.architecture, self._learning)
        chunks = graph.constant(places, "int32")
        self._norm = graph.apply(GradientNorm(), gradients, chunks)
        graph.apply_all(
            OptimizerStep(net.b1, net.b2, net.eps) if net.adam else OptimizerStep(net.momentum),
            weights,
            gradients,
            chunks,
            graph.constant(rules),
            graph.input("settings", Shape(1, 1, 1, 3)),
            graph.input("iteration", Shape(1, 1, 1, 1), "int32"),
            self._norm,
            graph.state("optimizer/mean" if net.adam else "optimizer/velocity", flat),
            graph.state("optimizer/squares", flat) if net.adam else None,
            graph.state(AVERAGE, flat) if net.ema_alpha else None,
        )
        self._program = Program(graph, [self._norm], network.store)

    def step(self, iteration: int, rate: float) -> None:
        """Apply the summed gradients, and clear them. A device may return before it is done."""
        net = self._net
        if net.adam:
            steps = iteration - self._began
            settings = [rate / (1 - net.b1**steps), 1 / math.sqrt(1 - net.b2**steps)]
        else:
            settings = [rate / net.samples_per_iteration, 0]
        averaging = self.is_averaging(iteration)
        replacing = averaging and iteration == net.max_batches - ITERATIONS_AFTER_AVERAGING
        self._program.write("settings", [*settings, 1 if replacing else net.ema_alpha])
        self._program.write("iteration", iteration)
        self._program.run()
        if averaging and not (self._has_average and self.is_averaging(iteration - 1)):
            self._store.write_state(AVERAGE, self._store.read_weights().reshape(self._flat))
            self._has_average = True
        if replacing:
            self._store.write_weights(self.averaged_weights())

    def was_skipped(self) -> bool:
        """Whether the last step left the weights alone, as its gradients were not finite."""
        return not np.isfinite(self._program.read(self._norm)).all()

    def is_averaging(self, iteration: int) -> bool:
        return bool(self._net.ema_alpha) and iteration >= max(1, self._net.max_batches // 2)

    def averaged_weights(self) -> Floats:
        """The live weights, with the convolutions' averages in place of theirs."""
        weights, average = self._store.read_weights(), self._store.read_state(AVERAGE, self._flat).ravel()
        for parameter in self._learning:
            if self._architecture.layers[parameter.layer].kind == "convolutional":
                weights[parameter.span] = average[parameter.span]
        return weights


def _tables(architecture: Architecture, learning: list[Parameter]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The `chunks` and `rules` of an `OptimizerStep`."""
    net = architecture.net
    last_held = max((layer.index for layer in architecture.layers if layer.train_only_bn), default=-1)
    places, rules = [], []
    for parameter in learning:
        layer, is_weights = architecture.layers[parameter.layer], parameter.role == "weights"
        first = NEVER if layer.index <= last_held else max(layer.dont_update + 1, layer.burnin_update * net.burn_in)
        decay = net.decay * net.samples_per_iteration if is_weights or net.adam else 0
        clip = layer.clip if layer.clip and is_weights else float(np.finfo(np.float32).max)
        places.append(chunks_of(parameter, min(max(first, 0), NEVER)))
        rules.append(np.tile((layer.learning_rate, decay, clip), (len(places[-1]), 1)))
    return np.concatenate(places), np.concatenate(rules)


def chunks_of(parameter: Parameter, first_iteration: int = 0) -> NDArray[np.int64]:
    """Its rows of a chunk table."""
    starts = np.arange(parameter.offset, parameter.span.stop, CHUNK)
    lengths = np.minimum(CHUNK, parameter.span.stop - starts)
    return np.column_stack((starts, lengths, np.full_like(starts, first_iteration)))
