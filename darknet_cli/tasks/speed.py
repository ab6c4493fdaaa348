"""`speed`: timing the forward pass, whole or layer by layer."""

import time
from statistics import median

import numpy as np

from darknet_cli.backends.program import Program
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Value
from darknet_cli.layers.base import dimensions
from darknet_cli.network.network import Network
from darknet_cli.progress import progress

_PROFILES = 11


class ForwardBenchmark:
    """The forward pass at batch 1, with nothing left out: every head is an output."""

    def __init__(self, network: Network) -> None:
        self._network, architecture = network, network.architecture
        graph, shape = Graph(), architecture.net.input_shape(1)
        outputs = architecture.lower(graph, graph.input("input", shape)).outputs
        self._outputs: list[Value] = [*(outputs[head.index] for head in architecture.heads), outputs[-1]]
        self._program = Program(graph, list(dict.fromkeys(self._outputs)), network.store)
        self._program.write("input", np.random.default_rng(0).random(shape, np.float32))
        self._run(1)  # The first pass also packs the weights.

    def report(self, count: int) -> str:
        seconds = self._run(count)
        each = seconds / count
        return f"\n{count} evals, {seconds:f} Seconds\nSpeed: {each:f} sec/eval\nSpeed: {1 / each:f} Hz\n"

    def _run(self, count: int) -> float:
        start = time.perf_counter()
        for _ in progress(range(count), unit="pass"):
            self._program.run()
        self._program.read(self._outputs[-1])  # This synchronizes with a GPU.
        return time.perf_counter() - start

    def layer_table(self) -> str:
        """Rates count a direct convolution's operations, so Winograd's layers can pass 100% of the peak."""
        architecture, peak = self._network.architecture, self._network.store.backend.peak_rate()
        profiles = [self._program.profile() for _ in range(_PROFILES)]
        times = [median(profile[layer.index] for profile in profiles) for layer in architecture.layers]
        operations, total = architecture.outline.operations, sum(times)

        def figures(seconds: float, work: int) -> str:
            if not seconds:
                return f"{'fused':>9}"
            rate = f"{work / seconds / 1e9:10.1f}" + (f"{work / seconds / peak:9.0%}" if peak else "")
            return f"{1000 * seconds:9.3f}{seconds / total:7.1%}{rate if work else ''}"

        lines = [f"{'layer':<47}{'output':>16}{'ms':>9}{'share':>7}{'GFLOP/s':>10}{'of peak' if peak else '':>9}"]
        for layer, shape, seconds, work in zip(
            architecture.layers, architecture.shapes, times, operations, strict=True
        ):
            about = f"{layer.index:4} {layer.kind:<15}{layer.summary():<27}{dimensions(shape):>16}"
            lines.append(about + figures(seconds, work))
        lines.append(f"{'all':<63}{figures(total, sum(operations))}")
        return "\n".join([*lines, f"Peak: {peak / 1e9:.0f} GFLOP/s" if peak else "This device's peak is not known."])
