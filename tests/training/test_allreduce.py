"""The parts of data parallelism that two ranks on a CPU do not show."""

import numpy as np
import pytest

from darknet_cli import ranks
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.training.distributed import allreduce, data_parallel
from darknet_cli.training.forward_backward import ForwardBackward, Stage


class TwoEqualRanks(ranks.Ranks):
    """This rank, and another that has the same of everything."""

    world_size = 2

    def all_gather(self, item):
        return [item, item]

    def all_reduce(self, array):
        array *= 2


@pytest.fixture
def network(monkeypatch):
    monkeypatch.setattr(ranks, "_ranks", TwoEqualRanks())
    architecture = Architecture.read("cfg/yolov4-tiny.cfg")
    architecture.net.batch = architecture.net.subdivisions = 2
    return Network.load(architecture, for_training=True, seed=0, quiet=True)


def test_buckets_leave_complete_and_during_the_backward_pass(network, monkeypatch):
    store, sent, left_to_do = network.store, [], []

    class Watcher:
        def start(self, values, count):
            sent.append(values.view(count).copy())
            left_to_do.append(not store.read_gradients()[network.parameters[4].span].any())

        def finish(self):
            pass

    monkeypatch.setattr(data_parallel, "open_allreduce", lambda _: Watcher())
    step = ForwardBackward(network, Stage(64, 64, -1), 1)
    pixels = np.random.default_rng(0).integers(256, size=(1, 64, 64, 3), dtype=np.uint8)
    step.write({"pixels": pixels, "boxes": np.zeros((1, 1, 200, 6), np.float32)})
    step.run(is_first=True, is_last=True)
    assert np.array_equal(np.concatenate(sent[::-1]), store.read_gradients())
    assert left_to_do == [True, True, True, False]
    assert len(sent[-1]) < 0.03 * store.parameter_count


def test_a_gpu_without_nccl_sums_through_the_host(network, monkeypatch, capfd):
    monkeypatch.setattr(network.store.backend, "is_gpu", True)
    monkeypatch.setattr(network.store.backend, "host_memory", False)
    store, before = network.store, network.store.read_weights()
    summing = allreduce.open_allreduce.__wrapped__(store.backend)
    summing.start(store.weights + 10, 1000)
    summing.finish()
    before[10:1010] *= 2
    assert np.array_equal(store.read_weights(), before)
    assert "NCCL is not used" in capfd.readouterr().err
