import math

import pytest

from darknet_cli.errors import DarknetError
from darknet_cli.layers.architecture import Architecture
from darknet_cli.training.schedule import frames_at, rate_at, size_at
from tests.training.projects import write_cfg


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(**keys):
        write_cfg(**{"learning_rate": 2, "max_batches": 1000} | keys)
        return Architecture.read("net.cfg").net

    return read


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ({}, {1: 2, 1000: 2}),
        ({"burn_in": 10, "power": 2, "policy": "exp", "gamma": 0.5}, {1: 0.02, 9: 1.62, 10: 2 / 1024}),
        ({"policy": "step", "step": 10, "scale": 0.5}, {9: 2, 10: 1, 29: 0.5}),
        ({"policy": "steps", "steps": "5,8", "scales": "10,.01"}, {4: 2, 5: 20, 8: 0.2}),
        ({"policy": "poly", "power": 2}, {500: 0.5, 1000: 0}),
        ({"policy": "poly", "power": 1, "cooldown": 0.6}, {1: 2, 400: 2, 700: 1, 1000: 0}),
        ({"policy": "sigmoid", "gamma": 3, "step": 5}, {5: 1, 6: 2 / (1 + math.e**3), 1000: 0}),
        ({"policy": "sgdr", "sgdr_cycle": 4, "learning_rate_min": 1}, {2: 1.5, 4: 1, 8: 1.5, 12: 1, 20: 1.5}),
        ({"policy": "sgdr", "sgdr_cycle": 4, "sgdr_mult": 1, "learning_rate_min": 0}, {4: 0, 6: 1, 998: 1}),
    ],
)
def test_rates(net, keys, rates):
    options = net(**keys)
    assert {iteration: rate_at(options, iteration, 0) for iteration in rates} == pytest.approx(rates)


def test_random_rates_follow_the_seed(net):
    options = net(policy="random", power=3)
    rates = [rate_at(options, iteration, 7) for iteration in range(1, 1001)]
    assert sum(rates) / 1000 == pytest.approx(2 / 4, abs=0.06)
    assert rates[4] == rate_at(options, 5, 7) != rate_at(options, 5, 8)


def test_a_rate_that_overflows_is_an_error(net):
    with pytest.raises(DarknetError, match="not finite at iteration 999"):
        rate_at(net(policy="exp", gamma=10), 999, 0)


def test_random_sizes(net):
    options = net(width=416, height=416)
    sizes = [size_at(options, 1.4, iteration, 0)[0] for iteration in range(1, 1001)]
    assert set(sizes[:10] + sizes[910:]) == {608}
    assert set(sizes) <= set(range(320, 609, 32))
    assert len(set(sizes)) >= 8
    assert sizes == [size for size in sizes[::10] for _ in range(10)]


def test_sequences_lengthen_with_seq_scales(net):
    options = net(track=1, time_steps=3, subdivisions=4, policy="steps", steps="5,9", scales="1,1", seq_scales=".5,.1")
    assert [frames_at(options, iteration) for iteration in (5, 6, 10)] == [3, 6, 12]
