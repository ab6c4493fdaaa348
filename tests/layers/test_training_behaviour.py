"""What layers do only in training: randomness, freezing, and state."""

import numpy as np
import pytest

from darknet_cli.errors import DarknetError
from darknet_cli.inference.forward import Forward
from darknet_cli.network.network import Network
from tests.layers.helpers import NET, architecture, training_pass

CONV = "conv filters=4 batch_normalize=1"


def load(layers, net=NET):
    return Network.load(architecture(layers, net), for_training=True, seed=1, quiet=True)


def test_dropout_drops_its_share_and_keeps_the_mean():
    network, x = load("dropout probability=0.3"), np.ones((100, 4, 4, 6))
    output, back = training_pass(network, x, inputs={"seed": [1]})
    assert np.unique(output) == pytest.approx([0, 1 / 0.7])
    assert (output == 0).mean() == pytest.approx(0.3, abs=0.02)
    assert np.array_equal(back, output)
    assert not np.array_equal(output, training_pass(network, x, inputs={"seed": [2]})[0])


@pytest.mark.parametrize(("seen", "side"), [(10, 1), (45, 2), (85, 4), (500, 4)])
def test_dropblock_drops_one_square_that_grows(seen, side):
    network = load(
        "dropout dropblock=1 dropblock_size_abs=4 probability=0.1", "width=9 height=7 channels=8 max_batches=100"
    )
    output, back = training_pass(network, np.ones((100, 8, 7, 9)), inputs={"seed": [1], "seen": [seen]})
    holes = (output == 0).reshape(-1, 7, 9)
    hit = holes[holes.any((1, 2))]
    assert len(hit) / len(holes) == pytest.approx(1 - (1 - 0.1 * min(seen / 85, 1) / side**2) ** 63, abs=0.06)
    assert {(hole.sum(), hole.any(0).sum(), hole.any(1).sum()) for hole in hit} == {(side**2, side, side)}
    assert hit.any(0).all()
    assert output.mean((1, 2, 3)) == pytest.approx(1, abs=1e-4)
    assert np.array_equal(back, output)


def test_crop_takes_every_place_and_both_mirrors_alike():
    network = load("crop crop_width=4 crop_height=3 flip=1 noadjust=1", "width=9 height=5 channels=1")
    image = np.arange(45.0).reshape(5, 9)
    output, _ = training_pass(network, np.tile(image, (1800, 1, 1, 1)), inputs={"seed": [1]})
    crops, counts = np.unique(output[:, 0], axis=0, return_counts=True)
    expected = [image[y : y + 3, x : x + 4][:, ::way] for y, x in np.ndindex(3, 6) for way in (1, -1)]
    assert np.array_equal(crops, np.unique(expected, axis=0))
    assert 25 < counts.min() <= counts.max() < 80


def test_crop_scales_saturation_and_exposure_but_not_hue():
    network = load("crop crop_width=1 crop_height=1 saturation=1.5 exposure=2", "width=1 height=1 channels=3")
    output, _ = training_pass(network, np.tile([0.4, 0.3, 0.2], (500, 1))[:, :, None, None], inputs={"seed": [1]})
    red, green, blue = (output[:, :, 0, 0].T + 1) / 2
    assert (green - blue) / (red - blue) == pytest.approx(0.5, abs=1e-4)
    for gains, most in ((red / 0.4, 2), ((1 - blue / red) / 0.5, 1.5)):
        assert (gains.min(), gains.max()) == pytest.approx((1 / most, most), rel=0.03)


def layers_that_learn(network, **lowering):
    random = np.random.default_rng(0)
    training_pass(network, random.normal(size=(3, 4, 4, 6)), random.normal(size=(3, 4, 4, 6)), **lowering)
    gradients = network.store.read_gradients()
    return {parameter.layer for parameter in network.parameters if gradients[parameter.span].any()}


def test_stopbackward_freezes_earlier_layers_and_their_statistics():
    network = load(f"{CONV} | {CONV} stopbackward=1 | {CONV} | shortcut from=0")
    before = network.store.read_weights()
    assert layers_that_learn(network) == {2}
    moved = network.store.read_weights() != before
    assert {parameter.layer for parameter in network.parameters if moved[parameter.span].any()} == {1, 2}
    assert {parameter.layer for parameter in network.parameters if parameter.trainable} == {1, 2}


@pytest.mark.parametrize(("iteration", "learning"), [(799, {2}), (800, {0, 1, 2})])
def test_stopbackward_may_end_at_an_iteration(iteration, learning):
    assert layers_that_learn(load(f"{CONV} | {CONV} stopbackward=800 | {CONV}"), iteration=iteration) == learning


def test_onlyforward_blocks_its_own_path_alone():
    assert layers_that_learn(load(f"{CONV} | {CONV} | route layers=-1 onlyforward=1 | shortcut from=0")) == {0}
    assert layers_that_learn(load(f"{CONV} | route layers=0 onlyforward=1 | {CONV} | shortcut from=0")) == {0, 2}


@pytest.mark.parametrize(("track", "carried"), [(0, False), (1, True)])
def test_crnn_continues_a_batch_of_images_only_when_tracking(track, carried):
    network, x = load("crnn output=2 hidden=2 pad=1", f"{NET} track={track}"), np.ones((1, 4, 4, 6))
    assert np.array_equal(training_pass(network, x)[0], training_pass(network, x)[0]) != carried


def test_state_is_saved_restored_and_reset():
    network = load("lstm output=3 | history history_size=2", "inputs=2")
    forward, x = Forward(network, 2), np.ones((2, 2))
    first, saved, second = forward.floats(x), network.save_state(), forward.floats(x)
    assert not np.array_equal(first, second)
    network.restore_state(saved)
    assert np.array_equal(forward.floats(x), second)
    network.restore_state(saved)
    network.reset_state([1])
    assert np.array_equal(forward.floats(x), [second[0], first[1]])
    network.reset_state()
    assert np.array_equal(forward.floats(x), first)


def test_a_network_is_resized_only_where_its_weights_allow():
    forward = Forward(load(f"{CONV} | avgpool | connected output=2"), width=9, height=9)
    assert forward.floats(np.ones((1, 9, 9, 4))).shape == (1, 2, 1, 1)
    with pytest.raises(DarknetError, match="layer 1 fit only a network of 6 x 4"):
        Forward(load(f"{CONV} | connected output=2"), width=9, height=9).floats(np.ones((1, 9, 9, 4)))
