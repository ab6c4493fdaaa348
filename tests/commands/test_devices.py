from pathlib import Path
from types import SimpleNamespace

import pytest

import darknet_cli
from darknet_cli import Classifier, Detector, Device
from darknet_cli.api.model import device_lock
from darknet_cli.backends import device as devices
from darknet_cli.cli.parallel import device_for_rank
from darknet_cli.data import threads
from tests.commands import squares
from tests.commands.squares import GREEN, RED, labelled, write_lines


@pytest.fixture
def pool_sizes(darknet, monkeypatch):
    """The size of each thread pool that is made, on a machine that seems to have 8 cores."""
    sizes, pool = [], threads._Pool
    monkeypatch.setattr(threads, "usable_cores", lambda: 8)
    monkeypatch.setattr(threads, "_Pool", lambda size: sizes.append(size) or pool(size))
    write_lines("list.txt", [labelled("red.png", [(RED, 0, 0)]), labelled("green.png", [(GREEN, 1, 0)])])
    return sizes


@pytest.mark.parametrize(("kind", "method"), [(Detector, "detect_batch"), (Classifier, "classify_batch")])
def test_a_devices_threads_bound_its_own_pools_only(pool_sizes, kind, method):
    data, *files = getattr(squares, kind.__name__.lower())()
    for count, model in [(count, kind(*files, device=Device(gpu=False, threads=count))) for count in (1, 2)]:
        pool_sizes.clear()
        getattr(model, method)(["red.png", "green.png"])
        model.evaluate(data)
        assert pool_sizes == [count, count]


@pytest.mark.parametrize("kind", ["detector", "classifier"])
def test_a_devices_threads_bound_the_check_the_loader_and_validation(pool_sizes, kind):
    data, cfg, weights = getattr(squares, kind)()
    Path(cfg).write_text(Path(cfg).read_text().replace("[net]", "[net]\nbatch=2\nmax_batches=2\nlearning_rate=0.001"))
    getattr(darknet_cli, f"train_{kind}")(data, cfg, weights, validate=True, device=Device(gpu=False, threads=1))
    assert len(pool_sizes) >= 3 and set(pool_sizes) == {1}


def test_the_threads_flag_bounds_commands_that_load_no_network(darknet, pool_sizes):
    data, cfg, _ = squares.detector()
    darknet("detector", "check", data, cfg, "-threads", "3")
    darknet("detector", "calc_anchors", data, "-num_of_clusters", "1", "-width", "64", "-height", "64", "-threads", "3")
    assert pool_sizes == [3, 3]


def test_one_cpu_has_one_lock(monkeypatch):
    monkeypatch.setattr(devices, "_has_driver", lambda: False)
    monkeypatch.setattr(devices, "_open", devices._open.__wrapped__)
    assert devices.open_backend(Device()) is devices.open_backend(Device(gpu=False))
    asked = Device(), Device(gpu=False), Device(threads=1), Device(precision="half")
    assert len({device_lock(devices.open_backend(device)) for device in asked}) == 1


def test_no_gpu_is_not_gpu_0():
    assert Device(gpu=False) != Device(gpu=0)
    assert len({Device(), Device(gpu=False), Device(gpu=False), Device(gpu=0), Device(0)}) == 3


@pytest.mark.parametrize(
    ("asked", "gpus", "present", "expected"),
    [
        (Device(), [], 2, Device(1, 4)),
        (Device(), [], 0, Device(None, 4)),
        (Device(threads=2), [5, 6, 7], 8, Device(5, 2)),
        (Device(gpu=0), [], 2, Device(0, 4)),
        (Device(gpu=False), [0, 1], 2, Device(False, 4)),
    ],
)
def test_each_rank_gets_a_gpu_and_a_share_of_the_cores(monkeypatch, asked, gpus, present, expected):
    monkeypatch.setattr(devices, "gpu_count", lambda: present)
    assert device_for_rank(asked, SimpleNamespace(world_size=4, local_rank=3, cores=4), gpus) == expected
