"""Recurrent layers, unrolled over the time steps of a batch.

U acts on the input, for all steps in one GEMM. W acts on the state and V on the cell, step by step.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import ClassVar

from darknet_cli.formats.weights import Header, StoredArray
from darknet_cli.graph.activation import ACTIVATIONS, Activation
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import CHANNELS, Value
from darknet_cli.layers.activations import LOGISTIC, activate
from darknet_cli.layers.base import Layer, layer, option
from darknet_cli.layers.block import Binary, Block, declare_block, declare_connected, join_steps
from darknet_cli.layers.convolutional import ConvLayer
from darknet_cli.layers.scope import Scope
from darknet_cli.layers.tensor_ops import flatten, zeros

TANH = ACTIVATIONS["tanh"]


class Recurrent(Layer):
    output: int = option(default=1, minimum=1)
    batch_normalize: bool = option(default=False)

    def summary(self) -> str:
        return str(self.output)


class ConvolutionalRecurrent(Recurrent, ConvLayer):
    size: int = option(default=3, minimum=1, maximum=255)

    def check(self) -> None:
        super().check()
        span = self.window(self.strides, self.dilation).rows
        if span.stride != 1 or span.outputs(1) != 1:
            raise self.error(f"the state of [{self.kind}] must keep its size: use an odd size=, stride=1 and pad=1")

    def block(self, scope: Scope, inputs: int, outputs: int) -> Block:
        shape, window = self.weights_shape(inputs, outputs), self.window(self.strides, self.dilation)
        binary: Binary = "weights and inputs" if self.xnor else None
        return declare_block(
            scope, "convolutional", shape, window, self.batch_normalize, groups=self.groups, binary=binary
        )


class Elman(Recurrent):
    """Elman RNN: h ← f(U x) + f(W h), plus the old h with `shortcut`; the output is f(Out h)."""

    hidden: int = option(default=1, minimum=1)
    activation: Activation = option(default="logistic")
    shortcut: bool = option(default=False)

    @abstractmethod
    def block(self, scope: Scope, inputs: int, outputs: int) -> Block: ...

    def unroll(self, scope: Scope, x: Value, state_activation: Activation) -> Value:
        graph = scope.graph
        u = self.block(scope, x.shape.channels, self.hidden)
        w = self.block(scope, self.hidden, self.hidden)
        out = self.block(scope, self.hidden, self.output)
        hidden = state = scope.state("hidden", x, self.hidden)
        if scope.training and scope.net.takes_images and not scope.net.track:
            hidden = zeros(graph, state.shape)  # One batch of images does not continue the last.
        history = []
        for projected in u.apply_to_steps(scope, x, self.activation):
            update = graph.add(w.apply(scope, hidden, state_activation), projected)
            hidden = graph.add(update, hidden) if self.shortcut else update
            history.append(hidden)
        graph.carry(state, hidden)
        return join_steps(scope, out.apply_to_steps(scope, join_steps(scope, history), self.activation))


@layer("rnn")
class Rnn(Elman):
    logistic: int = option(default=0, minimum=0, maximum=2)

    def check(self) -> None:
        if not self.given("hidden"):
            self.hidden = self.output  # As in the original project, which has no such key.

    def block(self, scope: Scope, inputs: int, outputs: int) -> Block:
        return declare_connected(scope, inputs, outputs, self.batch_normalize)

    def lower(self, scope: Scope, x: Value) -> Value:
        state_activation = (self.activation, LOGISTIC, ACTIVATIONS["loggy"])[self.logistic]
        return self.unroll(scope, flatten(scope.graph, x), state_activation)


@layer("crnn")
class ConvolutionalRnn(ConvolutionalRecurrent, Elman):
    # The original project's names. With them, the window is always 3 × 3 and padded.
    output_filters: int = option(default=0, minimum=1)
    hidden_filters: int = option(default=0, minimum=1)

    def check(self) -> None:
        if self.output_filters or self.hidden_filters:
            self.output, self.hidden = self.output_filters or self.output, self.hidden_filters or self.hidden
            self.pad = True
        super().check()

    def lower(self, scope: Scope, x: Value) -> Value:
        return self.unroll(scope, x, self.activation)


class Gated(Recurrent):
    """Gates that read the same value are stacked in one block, so the file's order differs from the buffer's."""

    # The file's blocks, each as (declared block, place in its stack).
    order: ClassVar[Sequence[tuple[int, int]]]
    pjreddie_order: ClassVar[Sequence[tuple[int, int]]]

    def stored_arrays(self, scope: Scope, header: Header) -> list[StoredArray]:
        order, blocks = self.pjreddie_order if header.pjreddie else self.order, scope.blocks[self.index]
        return [array for block, part in order for array in blocks[block].stored_arrays(header, part)]

    def stack(self, scope: Scope, inputs: int, gates: int) -> Block:
        return declare_connected(scope, inputs, self.output, self.batch_normalize, gates)

    def gates(self, graph: Graph, stacked: Value, first: int, count: int = 1) -> Value:
        return graph.slice(stacked, CHANNELS, first * self.output, count * self.output)


@layer("gru")
class Gru(Gated):
    """Gated recurrent unit (Cho and others, 2014). The stacks are U (z, r, h), W (z, r) and W (h)."""

    tanh: bool = option(default=False)

    order = (0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (2, 0)
    pjreddie_order = *order[3:], *order[:3]

    def lower(self, scope: Scope, x: Value) -> Value:
        graph, x = scope.graph, flatten(scope.graph, x)
        u = self.stack(scope, x.shape.channels, 3)
        w_gates, w_candidate = self.stack(scope, self.output, 2), self.stack(scope, self.output, 1)
        hidden = state = scope.state("hidden", x, self.output)
        history = []
        for projected in u.apply_to_steps(scope, x):
            both = graph.activate(graph.add(w_gates.apply(scope, hidden), self.gates(graph, projected, 0, 2)), LOGISTIC)
            update_gate, reset_gate = self.gates(graph, both, 0), self.gates(graph, both, 1)
            candidate = graph.add(
                w_candidate.apply(scope, graph.multiply(reset_gate, hidden)), self.gates(graph, projected, 2)
            )
            candidate = graph.activate(candidate, TANH if self.tanh else LOGISTIC)
            hidden = graph.add(candidate, graph.multiply(update_gate, graph.subtract(hidden, candidate)))
            history.append(hidden)
        graph.carry(state, hidden)
        return join_steps(scope, history)


@layer("lstm")
class Lstm(Gated):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997). The stacks are W and U, each (f, i, o, g)."""

    order = tuple((block, gate) for block in (0, 1) for gate in (0, 1, 3, 2))
    pjreddie_order = tuple((block, gate) for block in (0, 1) for gate in (1, 0, 2, 3))

    def lower(self, scope: Scope, x: Value) -> Value:
        graph, x = scope.graph, flatten(scope.graph, x)
        w, u = self.stack(scope, self.output, 4), self.stack(scope, x.shape.channels, 4)
        hidden, cell = states = scope.state("hidden", x, self.output), scope.state("cell", x, self.output)
        history = []
        if not w.normalizes:  # Then both biases can be added, and their δ summed, for all steps at once.
            u = u._replace(values={**u.values, "bias": graph.add(u.values["bias"], w.values["bias"])})
        for projected in u.apply_to_steps(scope, x):
            sums = graph.add((w.apply if w.normalizes else w.linear)(scope, hidden), projected)
            forget_gate, input_gate, output_gate, candidate = (self.gates(graph, sums, gate) for gate in range(4))
            cell = graph.gate(input_gate, candidate, TANH, addend=graph.gate(forget_gate, cell))
            hidden = graph.gate(output_gate, cell, TANH)
            history.append(hidden)
        graph.carry(states[0], hidden)
        graph.carry(states[1], cell)
        return join_steps(scope, history)


@layer("conv_lstm")
class ConvolutionalLstm(ConvolutionalRecurrent):
    activation: Activation = option(default="linear")
    lstm_activation: Activation = option(default="tanh")
    peephole: bool = option(default=False)
    bottleneck: bool = option(default=False)
    state_constrain: int | None = option(default=None, minimum=0)
    time_normalizer: float = option(default=1.0)

    refused = ("shortcut",)

    def check_trainable(self) -> None:
        super().check_trainable()
        if self.time_normalizer != 1:
            raise self.error("time_normalizer= is not supported in training; remove the line", "time_normalizer")

    def lower(self, scope: Scope, x: Value) -> Value:
        graph, size = scope.graph, self.output
        if self.bottleneck and x.shape.channels != size:
            raise self.error(f"bottleneck=1 needs output={x.shape.channels}, the input's channels", "output")
        v = {gate: self.block(scope, size, size) for gate in ("fio" if self.peephole else "")}
        w = {gate: self.block(scope, size << self.bottleneck, size) for gate in ("f" if self.bottleneck else "figo")}
        u = {gate: self.block(scope, x.shape.channels, size) for gate in "figo"}
        projected = (
            {} if self.bottleneck else {gate: iter(u[gate].apply_to_steps(scope, x, self.activation)) for gate in u}
        )
        hidden, cell = states = scope.state("hidden", x, size), scope.state("cell", x, size)
        history = []
        for current in scope.steps(x):
            if self.bottleneck:
                joint = w["f"].apply(scope, graph.concatenate([hidden, current]), self.activation)
                joint = activate(graph, joint, self.lstm_activation)
                sums = {gate: u[gate].apply(scope, joint, self.activation) for gate in u}
            else:
                sums = {
                    gate: graph.add(w[gate].apply(scope, hidden, self.activation), next(projected[gate])) for gate in u
                }
            hidden, cell = self._step(scope, sums, v, cell)
            history.append(hidden)
        graph.carry(states[0], hidden)
        graph.carry(states[1], cell)
        return join_steps(scope, history)

    def _step(self, scope: Scope, sums: dict[str, Value], v: dict[str, Block], cell: Value) -> tuple[Value, Value]:
        graph = scope.graph

        def gate_value(gate: str, state: Value) -> Value:
            peepholes = [v[gate].apply(scope, state, self.activation)] if v else []
            return graph.activate(reduce(graph.add, [*peepholes, sums[gate]]), LOGISTIC)

        candidate = activate(graph, sums["g"], self.lstm_activation)
        cell = graph.add(graph.multiply(gate_value("f", cell), cell), graph.multiply(gate_value("i", cell), candidate))
        hidden = graph.multiply(gate_value("o", cell), activate(graph, cell, self.lstm_activation))
        limit = 32 * scope.time_steps if self.state_constrain is None else self.state_constrain
        return hidden, graph.activate(cell, Activation("clamp", float(limit))) if limit else cell


@layer("history")
class History(Layer):
    """The current input and then the previous ones, side by side."""

    history_size: int = option(default=4, minimum=1, maximum=1000)

    def lower(self, scope: Scope, x: Value) -> Value:
        graph, kept = scope.graph, (self.history_size - 1) * x.shape.channels
        if not kept:
            return x
        past = state = scope.state("past", x, kept)
        history = []
        for current in scope.steps(x):
            history.append(graph.concatenate([current, past]))
            past = graph.slice(history[-1], CHANNELS, 0, kept)
        graph.carry(state, past)
        return join_steps(scope, history)
