"""Data parallelism, as in PyTorch's DDP: each rank takes some mini-batches, and all end with the same weights."""

from collections.abc import Callable, Sequence

import numpy as np

from darknet_cli.backends.base import BuildOptions, Call, Executable
from darknet_cli.backends.program import Program
from darknet_cli.graph.batch_norm import ROLLING_MOMENTUM, rolling_updates
from darknet_cli.graph.convolution import WeightGradient
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.optimizer import CopyChunks
from darknet_cli.graph.values import Shape
from darknet_cli.integers import ceil_div
from darknet_cli.layers.net import NetOptions
from darknet_cli.network.network import Network
from darknet_cli.ranks import ranks
from darknet_cli.training.distributed.allreduce import open_allreduce
from darknet_cli.training.optimizer import chunks_of
from darknet_cli.training.schedule import frames_at

# The share of the gradients that is still to come at each pause. The first layers hold few weights but take much of the
# time, so the last bucket, which nothing can hide, is small.
_BUCKET_BOUNDS = 0.6, 0.25, 0.03


def own_mini_batches(net: NetOptions) -> range:
    """Which of an iteration's mini-batches are this rank's."""
    count, sequences = ranks().world_size, net.mini_batch // net.time_steps
    if net.subdivisions % count:
        more = ceil_div(net.subdivisions, count) * count
        values = [str(value) for value in range(count, net.batch + 1, count) if net.batch % value == 0]
        ways = [f"subdivisions={' or '.join(values[:4])}"] if values else []
        ways.append(f"batch={more * sequences} with subdivisions={more}")
        message = f"{count} ranks cannot share subdivisions={net.subdivisions} evenly. Use {', or '.join(ways)}"
        raise net.error(message, "subdivisions")
    share = net.subdivisions // count
    if count > 1 and net.track and any(share * net.time_steps % frames_at(net, step + 1) for step in (0, *net.steps)):
        message = f"a sequence cannot pass between ranks; make sequential_subdivisions a multiple of {count} throughout"
        raise net.error(message, "sequential_subdivisions")
    return range(ranks().rank * share, (ranks().rank + 1) * share)


class DataParallel:
    """Gradient bucketing: the backward pass pauses whenever a bucket is complete, and starts its all-reduce.

    Rolling statistics are summed too, in their own unused places among the gradients. They decay by a known factor with
    each mini-batch, so one process would end with the sum of what each rank adds, decayed by the later ranks' share.
    """

    def __init__(self, network: Network, graph: Graph) -> None:
        self._store = network.store
        self._allreduce = open_allreduce(network.store.backend)
        self._moved = rolling_updates(graph)
        self._first = min(each.offset for each in graph.parameters if each.trainable or each in self._moved)
        self._parts: list[tuple[Executable, slice]] = []
        self._summing = False
        later = (ranks().world_size - 1 - ranks().rank) * len(own_mini_batches(network.architecture.net))
        self._forget = self._copier("weights", "weights", lambda _: ranks().is_root)
        self._send = self._copier("gradients", "weights", lambda moves: (1 - ROLLING_MOMENTUM) ** (moves * later))
        self._receive = self._copier("weights", "gradients", lambda _: 1)

    def run_pass(self, program: Program, is_first: bool, is_last: bool) -> None:
        """Run one of this rank's mini-batches. After its last, the store holds the whole iteration's sums."""
        if is_first:
            self._forget()
        self._summing = is_last
        program.run()
        if is_last:
            self._allreduce.finish()
            self._receive()

    def build(self, setup: Sequence[Call], step: Sequence[Call], purpose: BuildOptions) -> Executable:
        start, stop = 0, self._store.parameter_count
        for end, low in [*self._pauses(step), (len(step), self._first)]:
            part = self._store.backend.build(() if start else setup, step[start:end], purpose)
            self._parts.append((part, slice(low, stop)))
            start, stop = end, low
        return self

    def prepare(self) -> None:
        for part, _ in self._parts:
            part.prepare()

    def run(self) -> None:
        for number, (part, bucket) in enumerate(self._parts):
            part.run()
            if self._summing:
                if number == 0:
                    self._send()
                self._allreduce.start(self._store.gradients + bucket.start, bucket.stop - bucket.start)

    def profile(self) -> list[float]:
        return [seconds for part, _ in self._parts for seconds in part.profile()]

    def _pauses(self, step: Sequence[Call]) -> list[tuple[int, int]]:
        """Pairs of a call's number, and the place from which the gradients are complete before that call."""
        ends = np.array([*map(self._end_of_gradients, step), self._first])
        unfinished = np.maximum.accumulate(ends[::-1])[::-1]
        products = [number + 1 for number, call in enumerate(step) if isinstance(call.op, WeightGradient)][:-1]
        pauses = {}
        for share in _BUCKET_BOUNDS:
            limit = self._first + share * (self._store.parameter_count - self._first)
            if early := [number for number in products if self._first < unfinished[number] <= limit]:
                pauses[early[0]] = int(unfinished[early[0]])
        return list(pauses.items())

    def _end_of_gradients(self, call: Call) -> int:
        """Of those that a call adds to."""
        targets = [tensor for tensor in call.tensors if tensor and tensor.data.buffer is self._store.gradients.buffer]
        return max((tensor.data.offset // 4 + tensor.batch * tensor.image_stride for tensor in targets), default=0)

    def _copier(self, target: str, source: str, factor: Callable[[int], float]) -> Callable[[], None]:
        """Copies the rolling statistics between flat buffers. `factor` gets how often a pass moves an array."""
        if not self._moved:
            return lambda: None
        graph = Graph(training=True)
        weights = graph.parameter("weights", Shape(1, 1, 1, self._store.parameter_count))
        flat = {"weights": weights, "gradients": graph.gradient_of(weights)}
        chunks = [chunks_of(parameter) for parameter in self._moved]
        factors = np.repeat([float(factor(moves)) for moves in self._moved.values()], list(map(len, chunks)))
        tables = graph.constant(np.concatenate(chunks), "int32"), graph.constant(factors[:, None])
        graph.apply_all(CopyChunks(), flat[target], flat[source], *tables)
        return Program(graph, [], self._store).run
