"""The forward and backward pass over one mini-batch."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from darknet_cli.backends.base import DeviceMemoryError
from darknet_cli.backends.device import Device
from darknet_cli.backends.program import Program
from darknet_cli.data.loader import Batch, BatchRequest
from darknet_cli.errors import DarknetError
from darknet_cli.graph.graph import SEED, Graph
from darknet_cli.graph.values import Shape
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.loss import LossStats
from darknet_cli.layers.net import NetOptions
from darknet_cli.layers.scope import Scope
from darknet_cli.network.network import Network
from darknet_cli.planner.differentiate import differentiate
from darknet_cli.ranks import ranks
from darknet_cli.training.distributed.data_parallel import DataParallel
from darknet_cli.training.loss_scale import scale_deltas
from darknet_cli.training.schedule import generator

CONTINUES = "continues"
"""The input that is 1 for each sequence whose recurrent state carries over to the next mini-batch, and else 0."""


class Stage(NamedTuple):
    """What a plan depends on. When it changes, the graph is planned again."""

    width: int
    height: int
    backward_stop: int


def training_device(net: NetOptions, device: Device) -> Device:
    """`mixed_precision` settles the precision of training, where the user has not."""
    return replace(device, precision="half") if net.mixed_precision and device.precision is None else device


def lower_for_training(
    architecture: Architecture, width: int, height: int, iteration: int = 1, one_hot: bool = False
) -> Scope:
    net, graph = architecture.net, Graph(training=True)
    pixels = graph.input("pixels", net.input_shape(net.mini_batch, width, height), "uint8")
    x = graph.scale(pixels, 1 / 255)
    if one_hot:
        graph.sparse.add(x)
    scope = architecture.lower(graph, x, net.time_steps, iteration=iteration)
    if not scope.losses:
        message = "this network has no loss to learn from; end it with a layer such as [yolo], [softmax] or [cost]"
        raise DarknetError(message, architecture.path)
    if graph.carried:
        continues = graph.input(CONTINUES, Shape(net.mini_batch // net.time_steps, 1, 1, 1))
        graph.carried = [(state, graph.multiply(value, continues)) for state, value in graph.carried]
    return scope


def common_inputs(net: NetOptions, seed: int, request: BatchRequest) -> Batch:
    """The graph's inputs that do not come from the data."""
    seen, sequences = request.first + request.count, request.count // net.time_steps
    sequence_ends = net.track and seen // sequences % request.frames == 0
    return {
        "seen": np.array(seen, np.float32),
        SEED: np.array(generator(seed, "noise", seen).getrandbits(31), np.int32),
        CONTINUES: np.full(sequences, not sequence_ends, np.float32),
    }


class ForwardBackward:
    """Adds a mini-batch's δ to the store's gradients."""

    def __init__(self, network: Network, stage: Stage, iteration: int, one_hot: bool = False) -> None:
        self.stage = stage
        scope = lower_for_training(network.architecture, stage.width, stage.height, iteration, one_hot)
        self._data_parallel = DataParallel(network, scope.graph) if ranks().world_size > 1 else None
        if network.store.backend.needs_loss_scaling:
            scale_deltas(scope.graph)
        differentiate(scope.graph)
        build = self._data_parallel.build if self._data_parallel else None
        self._losses = scope.losses
        try:
            self._program = Program(scope.graph, [loss.totals for loss in scope.losses], network.store, build)
        except DeviceMemoryError as error:
            raise _with_advice(error, network.architecture.net) from None
        self._path = network.architecture.path

    def write(self, inputs: Batch) -> None:
        for name, value in self._program.inputs.items():
            if name not in inputs or inputs[name].size != value.shape.size:
                raise DarknetError(
                    f"the network's loss needs {name!r} of {value.shape.size // value.shape.batch} values a sample, "
                    "which this command's data does not give; check the command, and the last layer's size",
                    self._path,
                )
            self._program.write(name, inputs[name])

    def run(self, is_first: bool, is_last: bool) -> None:
        """The flags place the mini-batch among this rank's in the iteration."""
        if self._data_parallel:
            self._data_parallel.run_pass(self._program, is_first, is_last)
        else:
            self._program.run()

    def read(self) -> list[LossStats]:
        return [loss.read(self._program.read(loss.totals).ravel()) for loss in self._losses]


def _with_advice(error: DeviceMemoryError, net: NetOptions) -> DarknetError:
    """Memory goes with the mini-batch. Some is left over for the convolutions' working space."""
    least = net.subdivisions * max(1.01, 1.25 * error.needed / max(error.available, 1))
    fitting = next((count for count in range(1, net.batch + 1) if count >= least and net.batch % count == 0), None)
    advice = f"subdivisions={fitting} should fit" if fitting else "Lower width= and height=, or time_steps="
    return net.error(f"{error.message}. {advice}", "subdivisions")
