"""Precise BN (Wu and Johnson, 2021): batch-norm statistics estimated afresh, with the weights held still.

Rolling statistics average over the last few hundred mini-batches, and so describe older weights. After a short or fast
run, a model that uses them scores far below what it has learnt.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from darknet_cli.backends.program import Program
from darknet_cli.data.loader import BatchRequest
from darknet_cli.formats.weights import Floats
from darknet_cli.graph.batch_norm import ROLLING_MOMENTUM, rolling_updates
from darknet_cli.integers import ceil_div
from darknet_cli.network.network import Network
from darknet_cli.training.forward_backward import common_inputs, lower_for_training
from darknet_cli.training.schedule import frames_at, size_at
from darknet_cli.training.task import TrainTask

SAMPLES, MIN_MINI_BATCHES, MAX_MINI_BATCHES = 128, 8, 32


@contextmanager
def _swapped_in(network: Network, weights: Floats) -> Iterator[None]:
    """The network has these weights and a blank recurrent state, and gets its own back afterwards."""
    live, state = network.store.read_weights(), network.save_state()
    try:
        network.store.write_weights(weights)
        network.reset_state()
        yield
    finally:
        network.store.write_weights(live)
        network.restore_state(state)


def with_precise_bn(network: Network, task: TrainTask, seed: int, weights: Floats, eased: bool = False) -> Floats:
    """A copy of the weights with the statistics of the latest training samples. Frozen layers keep their own."""
    net, result = network.architecture.net, weights.copy()
    iteration, (width, height) = network.seen // net.samples_per_iteration, size_at(net, 0, 1, seed)
    graph = lower_for_training(network.architecture, width, height, iteration, task.one_hot).graph
    if not (updates := rolling_updates(graph)):
        return result
    end = iteration * net.subdivisions
    count = min(end, max(MIN_MINI_BATCHES, min(ceil_div(SAMPLES, net.mini_batch), MAX_MINI_BATCHES)))
    frames, eased = frames_at(net, iteration), eased or net.eases_off_at(iteration)
    requests = [
        BatchRequest(number * net.mini_batch, net.mini_batch, width, height, frames, eased)
        for number in range(end - count, end)
    ]
    # The ordinary rolling update serves: started from zero, it is a weighted sum whose weights have a known total.
    for parameter in updates:
        result[parameter.span] = 0
    with _swapped_in(network, result), closing(task.load(requests)) as batches:
        program = Program(graph, [], network.store)
        for request in requests:
            for name, values in (common_inputs(net, seed, request) | next(batches)).items():
                if name in program.inputs:
                    program.write(name, values)
            program.run()
        result = network.store.read_weights()
    for parameter, per_pass in updates.items():
        result[parameter.span] /= 1 - (1 - ROLLING_MOMENTUM) ** (per_pass * count)
    return result
