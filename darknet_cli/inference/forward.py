"""A network's raw outputs, for images or for floats."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from darknet_cli.backends.program import Program
from darknet_cli.backends.streams import Streams
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray
from darknet_cli.formats.weights import Floats
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Value
from darknet_cli.inference.preprocess import ImageInput, ResizeGeometry
from darknet_cli.network.network import Network


class Forward:
    """Runs up to `batch` inputs at a time, as far as `layer` (by default, the last), for `streams` threads at once.

    For a recurrent network the rows are `batch // time_steps` sequences, time-major, and the state carries over.
    Outputs are (inputs, channels, height, width), which is Darknet's memory order.
    """

    def __init__(
        self,
        network: Network,
        batch: int = 1,
        width: int | None = None,
        height: int | None = None,
        layer: int | None = None,
        time_steps: int = 1,
        streams: int = 1,
    ) -> None:
        architecture = network.architecture
        if layer is not None and not 0 <= layer < len(architecture.layers):
            message = f"there is no layer {layer}: they are numbered from 0 to {len(architecture.layers) - 1}"
            raise DarknetError(message, architecture.path)
        self.network, self.shape = network, architecture.net.input_shape(batch, width, height)
        self._layer, self._time_steps, self._streams = layer, time_steps, streams

    def floats(self, values: ArrayLike) -> Floats:
        """`values` are (inputs, height, width, channels), or flat vectors for a network that takes those."""
        streams, output = self._for_floats
        array = np.asarray(values, np.float32).reshape(-1, *self.shape[1:])
        return streams.run(partial(_run, lambda program: program.write("input", array), output, len(array)))

    def images(self, images: Sequence[ImageArray], geometries: Sequence[ResizeGeometry]) -> Floats:
        source, streams, output = self._for_images
        return streams.run(
            partial(_run, lambda program: source.write(program, images, geometries), output, len(images))
        )

    def build_for_images(self) -> "Forward":
        """Now rather than at the first call, which several threads might make together."""
        _ = self._for_images
        return self

    @cached_property
    def _for_floats(self) -> tuple[Streams, Value]:
        graph = Graph()
        return self._built(graph, graph.input("input", self.shape))

    @cached_property
    def _for_images(self) -> tuple[ImageInput, Streams, Value]:
        net = self.network.architecture.net
        if not net.takes_images:
            raise net.error("this network takes flat vectors, not images: it has no width=, height= and channels=")
        graph = Graph()
        source = ImageInput(graph, self.shape)
        return source, *self._built(graph, source.value)

    def _built(self, graph: Graph, x: Value) -> tuple[Streams, Value]:
        output = self.network.architecture.lower(graph, x, self._time_steps, last=self._layer).output
        return Streams(graph, [output], self.network.store, self._streams), output


def _run(write: Callable[[Program], None], output: Value, count: int, program: Program) -> Floats:
    write(program)
    program.run()
    return program.view(output)[:count].transpose(0, 3, 1, 2).copy()
