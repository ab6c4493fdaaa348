"""The update kernel, against the rules written out in float64."""

import numpy as np
import pytest

from darknet_cli.network.network import Network
from darknet_cli.training import muon
from darknet_cli.training.optimizer import Optimizer
from tests.training.projects import convolution, linear, section, write_cfg

BATCH, DECAY, RATE = 8, 0.01, 0.05
# Arrays of odd sizes, from under one vector to several chunks.
LAYERS = (
    convolution(3)
    + convolution(19, stopbackward=1, learning_rate=0.5)
    + convolution(7, clip=0.05)
    + linear(5, dont_update=2)
    + linear(5, burnin_update=2)
    + section("connected", output=2)
)


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def network(layers=LAYERS, **keys):
        write_cfg(layers, batch=BATCH, decay=DECAY, burn_in=2, **keys)
        return Network.load("net.cfg", for_training=True, seed=0, quiet=True)

    return network


def give_gradients(network, random):
    gradients = np.zeros(network.store.parameter_count, np.float32)
    for parameter in network.parameters:
        gradients[parameter.span] = random.normal(size=parameter.shape.size) * parameter.trainable
    network.store.backend.upload(network.store.gradients, gradients)
    return gradients.astype(float)


@pytest.mark.parametrize("adam", [0, 1])
def test_update(build, adam):
    network, random = build(adam=adam, momentum=0.8, B1=0.7, B2=0.9, eps=0.01), np.random.default_rng(1)
    optimizer, weights = Optimizer(network, 0), network.store.read_weights().astype(float)
    first, second = np.zeros((2, len(weights)))
    for t in range(1, 6):
        gradients = give_gradients(network, random)
        optimizer.step(t, RATE)
        for parameter in network.parameters:
            if parameter.role in ("mean", "variance") or t < {0: 99, 3: 3, 4: 4}.get(parameter.layer, 0):
                continue
            w, m, v, g = (array[parameter.span] for array in (weights, first, second, gradients))
            rate = RATE * (0.5 if parameter.layer == 1 else 1)
            g -= DECAY * BATCH * w * (adam or parameter.role == "weights")
            if adam:
                m[:], v[:] = 0.7 * m + 0.3 * g, 0.9 * v + 0.1 * g**2
                w += rate * m / (1 - 0.7**t) / (np.sqrt(v / (1 - 0.9**t)) + 0.01)
            else:
                m[:] = 0.8 * m + g
                w += rate / BATCH * m
            if (parameter.layer, parameter.role) == (2, "weights"):
                w.clip(-0.05, 0.05, out=w)
        np.testing.assert_allclose(network.store.read_weights(), weights, atol=2e-6)
        assert not network.store.read_gradients().any()
        assert not optimizer.was_skipped()


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_gradients_that_are_not_finite_change_nothing(build, poison):
    network = build()
    optimizer, store = Optimizer(network, 0), network.store
    before = store.read_weights()
    give_gradients(network, np.random.default_rng(0))
    store.backend.upload(store.gradients + (store.parameter_count - 1), np.float32([poison]))
    optimizer.step(1, RATE)
    assert optimizer.was_skipped()
    assert np.array_equal(store.read_weights(), before)
    assert not store.read_gradients().any()
    assert not any(store.read_state(*key).any() for key in store.states)


def test_train_only_bn_holds_the_layers_up_to_it(build):
    network = build(convolution(3) + convolution(3, train_only_bn=1) + linear(3))
    before = network.store.read_weights()
    give_gradients(network, np.random.default_rng(0))
    Optimizer(network, 0).step(1, RATE)
    moved = network.store.read_weights() != before
    assert {parameter.layer for parameter in network.parameters if moved[parameter.span].any()} == {2}


def test_averages_replace_the_convolutions_1000_iterations_before_the_end(build):
    network = build(linear(5) + section("connected", output=2), ema_alpha=0.6, max_batches=2008)
    random, optimizer = np.random.default_rng(0), Optimizer(network, 1002)
    convolutional = slice(network.parameters[1].span.stop)
    for t in range(1003, 1008):
        give_gradients(network, random)
        optimizer.step(t, RATE)
        live = network.store.read_weights()
        assert optimizer.is_averaging(t) == (t >= 1004)
        if t <= 1004:
            average = live.astype(float)
        average = 0.6 * average + 0.4 * live
    assert np.abs(live - average)[convolutional].max() > 1e-3
    np.testing.assert_allclose(optimizer.averaged_weights()[convolutional], average[convolutional], atol=1e-6)
    assert np.array_equal(optimizer.averaged_weights()[convolutional.stop :], live[convolutional.stop :])
    optimizer.step(1008, RATE)
    np.testing.assert_allclose(network.store.read_weights()[convolutional], average[convolutional], atol=1e-6)


def orthogonalized(x):
    """Newton-Schulz in float64, on the matrix itself."""
    x = x / np.linalg.norm(x @ x.T) ** 0.5
    a, b, c = muon.NEWTON_SCHULZ
    for _ in range(muon.STEPS):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


def test_muon_moves_hidden_matrices_and_adam_the_rest(build, monkeypatch):
    monkeypatch.setattr(muon, "MAX_ROWS", 40)
    # Tall, wide, in two blocks and held back, depthwise, and an output layer.
    layers = convolution(32) + convolution(7) + convolution(64, dont_update=1) + convolution(64, groups=64) + linear(5)
    network = build(layers, optimizer="muon", weight_decay=DECAY, momentum=0.8, B1=0.7, B2=0.9, eps=0.01)
    random = np.random.default_rng(1)
    optimizer, weights = Optimizer(network, 0), network.store.read_weights().astype(float)
    first, second = np.zeros((2, len(weights)))
    for t in range(1, 4):
        gradients = give_gradients(network, random)
        optimizer.step(t, RATE)
        for parameter in network.parameters:
            if not parameter.trainable or (t, parameter.layer) == (1, 2):
                continue
            w, m, v, g = (array[parameter.span] for array in (weights, first, second, gradients))
            if parameter.role == "weights" and parameter.layer < 3:
                m[:] = 0.8 * m + g
                blocks = (g + 0.8 * m).reshape([(1, 32, 27), (1, 7, 288), (2, 32, 63)][parameter.layer])
                step = np.ravel([orthogonalized(block) for block in blocks])
                gain = muon.RATE_FACTOR * max(1, blocks.shape[1] / blocks.shape[2]) ** 0.5
                w += RATE * (gain * step - DECAY * w)
            else:
                m[:], v[:] = 0.7 * m + 0.3 * g, 0.9 * v + 0.1 * g**2
                w += RATE * m / (1 - 0.7**t) / (np.sqrt(v / (1 - 0.9**t)) + 0.01)
    np.testing.assert_allclose(network.store.read_weights(), weights, atol=2e-4)
    assert not network.store.read_gradients().any()


@pytest.mark.parametrize("gradient", [0, 1e-20, 1e15, np.nan])
def test_muon_survives_extreme_gradients(build, gradient):
    network = build(convolution(8) + linear(5), optimizer="muon")
    optimizer, before = Optimizer(network, 0), network.store.read_weights()
    network.store.backend.upload(network.store.gradients, np.full(len(before), gradient, np.float32))
    optimizer.step(1, RATE)
    assert optimizer.was_skipped() == np.isnan(gradient)
    give_gradients(network, np.random.default_rng(0))
    optimizer.step(2, RATE)
    assert 0 < np.abs(network.store.read_weights() - before).max() < 2 * RATE * muon.RATE_FACTOR
