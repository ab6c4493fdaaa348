"""The optimiser: SGD, Adam or Muon, and the exponential moving average (EMA) of the weights, all on the device."""

import math

import numpy as np
from numpy.typing import NDArray

from darknet_cli.backends.program import Program
from darknet_cli.formats.weights import Floats
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.optimizer import CHUNK, GradientNorm, NesterovMomentum, OptimizerStep
from darknet_cli.graph.values import Parameter, Shape, Value
from darknet_cli.layers.net import NetOptions
from darknet_cli.network.network import Network
from darknet_cli.training import muon

AVERAGE = "optimizer/average"
MUON_MOMENTUM = "optimizer/muon"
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

        self._is_adam = net.adam or net.optimizer == "muon"
        matrices = muon.hidden_matrices(network.architecture) if net.optimizer == "muon" else set()
        self._orthogonalized = [parameter for parameter in self._learning if parameter in matrices]
        others = [parameter for parameter in self._learning if parameter not in matrices]

        graph = Graph(training=True, precise=True)
        weights = graph.parameter("weights", flat)
        gradients = graph.gradient_of(weights)
        iteration = graph.input("iteration", Shape(1, 1, 1, 1), "int32")
        all_chunks = graph.constant(np.concatenate(list(map(chunks_of, self._learning))), "int32")
        self._norm = graph.apply(GradientNorm(), gradients, all_chunks)
        velocity = graph.state(momentum_state(net), flat)
        average = graph.state(AVERAGE, flat) if net.ema_alpha else None

        def update(op: OptimizerStep, tables: tuple[Value, Value], name: str, *moments: Value | None) -> None:
            settings = graph.input(name, Shape(1, 1, 1, 3))
            graph.apply_all(op, weights, gradients, *tables, settings, iteration, self._norm, *moments, average)

        if self._orthogonalized:
            tables = self._tables(graph, self._orthogonalized, orthogonalized=True)
            graph.apply_all(NesterovMomentum(net.momentum), gradients, tables[0], iteration, self._norm, velocity)
            muon.orthogonalize_gradients(graph, self._orthogonalized)
            update(OptimizerStep(0), tables, "muon settings", None, None)
        if others and self._is_adam:
            squares = graph.state("optimizer/squares", flat)
            update(OptimizerStep(net.b1, net.b2, net.eps), self._tables(graph, others), "settings", velocity, squares)
        elif others:
            update(OptimizerStep(net.momentum), self._tables(graph, others), "settings", velocity, None)
        self._program = Program(graph, [self._norm], network.store)

    def _tables(self, graph: Graph, parameters: list[Parameter], orthogonalized: bool = False) -> tuple[Value, Value]:
        """The `chunks` and `rules` of an `OptimizerStep`."""
        net, layers = self._net, self._architecture.layers
        last_held = max((layer.index for layer in layers if layer.train_only_bn), default=-1)
        places, rules = [], []
        for parameter in parameters:
            layer, is_weights = layers[parameter.layer], parameter.role == "weights"
            first = NEVER if layer.index <= last_held else max(layer.dont_update + 1, layer.burnin_update * net.burn_in)
            factor = muon.rate_factor(parameter) if orthogonalized else 1
            if net.optimizer == "muon":  # Decoupled weight decay, as in AdamW, and only for the matrices.
                decay = net.weight_decay / factor * orthogonalized
            else:
                decay = net.decay * net.samples_per_iteration if is_weights or net.adam else 0
            clip = layer.clip if layer.clip and is_weights else float(np.finfo(np.float32).max)
            places.append(chunks_of(parameter, min(max(first, 0), NEVER)))
            rules.append(np.tile((layer.learning_rate * factor, decay, clip), (len(places[-1]), 1)))
        return graph.constant(np.concatenate(places), "int32"), graph.constant(np.concatenate(rules))

    def step(self, iteration: int, rate: float) -> None:
        """Apply the summed gradients, and clear them. A device may return before it is done."""
        net = self._net
        if self._is_adam:
            steps = iteration - self._began
            settings = [rate / (1 - net.b1**steps), 1 / math.sqrt(1 - net.b2**steps)]
        else:
            settings = [rate / net.samples_per_iteration, 0]
        averaging = self.is_averaging(iteration)
        replacing = averaging and iteration == net.max_batches - ITERATIONS_AFTER_AVERAGING
        for name, values in ("settings", settings), ("muon settings", [rate, 0]):
            if name in self._program.inputs:
                self._program.write(name, [*values, 1 if replacing else net.ema_alpha])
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


def momentum_state(net: NetOptions) -> str:
    return MUON_MOMENTUM if net.optimizer == "muon" else "optimizer/mean" if net.adam else "optimizer/velocity"


def chunks_of(parameter: Parameter, first_iteration: int = 0) -> NDArray[np.int64]:
    """Its rows of a chunk table."""
    starts = np.arange(parameter.offset, parameter.span.stop, CHUNK)
    lengths = np.minimum(CHUNK, parameter.span.stop - starts)
    return np.column_stack((starts, lengths, np.full_like(starts, first_iteration)))
