"""Each layer's outputs, its place in the weights file, and its gradients, against the float64 reference."""

import numpy as np
import pytest

from darknet_cli.inference.forward import Forward
from darknet_cli.network.network import Network
from tests.layers.helpers import architecture, file_values, sections, training_pass, write_weights
from tests.layers.reference import Reference, binarized, correlate

CONV = "conv filters=4 size=3 pad=1"
FEED_FORWARD = [
    f"{CONV} batch_normalize=1 activation=leaky",
    "conv filters=6 size=3 pad=1 groups=2 stride_x=2 stride_y=1",
    "conv filters=3 size=2 dilation=2",
    f"{CONV} flipped=1",
    f"{CONV} stride=2 antialiasing=1",
    f"{CONV} stride=2 antialiasing=2",
    f"{CONV} batch_normalize=1 | {CONV} batch_normalize=1 dilation=2 share_index=0",
    f"{CONV} activation=normalize_channels",
    f"{CONV} batch_normalize=1 activation=normalize_channels_softmax",
    f"{CONV} activation=normalize_channels_softmax_maxval",
    "deconv filters=3 size=4 stride=2 padding=1 batch_normalize=1",
    "deconv filters=5 size=3 stride=1",
    "connected output=7 batch_normalize=1 | connected output=3",
    "local filters=3 size=3 pad=1",
    "local filters=2 size=2 stride=2",
    f"{CONV} | batchnorm | activation activation=tanh | empty",
    "lrn size=3 alpha=0.5",
    "lrn size=4 alpha=2 beta=0.5 kappa=2",
    "l2norm",
    "maxpool size=3 stride=2",
    "maxpool size=5 stride=1",
    "maxpool size=2 stride=2 antialiasing=1",
    "maxpool maxpool_depth=1 out_channels=3",
    "local_avgpool size=3 stride=2",
    "upsample stride=2 scale=0.5",
    "upsample stride=-2 scale=3",
    "reorg stride=2",
    "reorg stride=2 reverse=1",
    "reorg flatten=1",
    "reorg extra=2",
    "reorg3d stride=2",
    f"{CONV} | conv filters=6 | route layers=-1,0,1 groups=2 group_id=1",
    f"{CONV} | avgpool | route layers=0,1 | connected output=2",
    f"{CONV} | {CONV} | {CONV} | shortcut from=-2,-3",
    "conv filters=3 | conv filters=5 | shortcut from=-2 alpha=0.3 beta=2 | conv filters=2 | shortcut from=-2",
    "conv filters=3 | conv filters=5 stride=2 | shortcut from=-2 | upsample stride=2 | shortcut from=1 alpha=0.5",
    f"{CONV} | {CONV} | shortcut from=-2 weights_type=per_channel",
    f"{CONV} | {CONV} | shortcut from=-2 weights_type=per_channel weights_normalization=relu",
    f"{CONV} | {CONV} | {CONV} | shortcut from=0,1 weights_type=per_feature weights_normalization=softmax",
    f"{CONV} | {CONV} | sam from=-2",
    f"{CONV} | avgpool | conv filters=4 | scale_channels from=0",
    f"{CONV} | conv filters=1 | scale_channels from=0 scale_wh=1",
    f"{CONV} | implicit filters=4 | scale_channels from=0",
    f"{CONV} | implicit filters=3 atoms=2 | route layers=0,1",
]
RECURRENT = [
    "rnn output=3 hidden=5 activation=leaky",
    "rnn output=3 hidden=5 activation=tanh batch_normalize=1 shortcut=1 logistic=2",
    "gru output=5 | gru output=3 tanh=1",
    "gru output=5 batch_normalize=1",
    "lstm output=5 | lstm output=3",
    "lstm output=5 batch_normalize=1",
    "crnn output=3 hidden=5 pad=1 activation=leaky batch_normalize=1",
    "conv_lstm output=3 pad=1 peephole=1 batch_normalize=1",
    "conv_lstm output=4 pad=1 bottleneck=1 groups=2 lstm_activation=leaky state_constrain=1",
    f"{CONV} | history history_size=3",
]
BINARY = [f"{CONV} binary=1", f"{CONV} xnor=1 batch_normalize=1", "conv filters=3 size=1 xnor=1 bin_output=1"]
STEPS, ROWS = 3, 12


def random(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32).astype(float)


def close(got, expected):
    assert got.shape == expected.shape
    assert np.linalg.norm(got - expected) <= 1e-4 * np.linalg.norm(expected)


def prepare(tmp_path, layers, pjreddie=False):
    """Our network and the reference's arrays, from the same file."""
    reference = Reference(sections(layers), pjreddie=pjreddie)
    reference(random((1, 4, 4, 6)))
    path = write_weights(tmp_path / "w", np.concatenate([[], *reference.arrays]), (0, 2, 0 if pjreddie else 5))
    return Network.load(architecture(layers), path, quiet=True), reference.arrays


def check_inference(network, reference):
    forward = Forward(network, ROWS, time_steps=STEPS)
    for seed in (1, 2):  # The second run starts from the state that the first left.
        x = random((ROWS, 4, 4, 6), seed)
        close(forward.floats(x.transpose(0, 2, 3, 1)), reference(x))


@pytest.mark.parametrize("layers", FEED_FORWARD + RECURRENT + BINARY)
def test_inference(tmp_path, layers):
    network, arrays = prepare(tmp_path, layers)
    check_inference(network, Reference(sections(layers), arrays, steps=STEPS))


@pytest.mark.parametrize("layers", ["gru output=5 batch_normalize=1", "lstm output=5", f"{CONV} | batchnorm"])
def test_pjreddie_order_loads_and_is_saved_in_ours(tmp_path, layers):
    network, arrays = prepare(tmp_path, layers, pjreddie=True)
    network.save(tmp_path / "saved")
    for loaded in network, Network.load(network.architecture, tmp_path / "saved", quiet=True):
        check_inference(loaded, Reference(sections(layers), arrays, steps=STEPS, pjreddie=True))


@pytest.mark.parametrize("layers", FEED_FORWARD + RECURRENT)
def test_training(tmp_path, layers):
    network, arrays = prepare(tmp_path, layers)
    x = random((ROWS, 4, 4, 6))
    reference = Reference(sections(layers), arrays, training=True, steps=STEPS)
    start = {}
    if layers.startswith(("gru", "lstm", "conv_lstm")):
        # Statistics over a state of zeros are ill-conditioned, so start from a warm one.
        training_pass(network, x, time_steps=STEPS)
        reference(x)
        start = dict(reference.memory)
    before = network.store.read_gradients()
    expected = reference(x)
    delta = random(expected.shape, 1)
    output, back = training_pass(network, x, delta, time_steps=STEPS)
    close(output, expected)

    def objective(x, *arrays):
        nudged = Reference(sections(layers), arrays, training=True, steps=STEPS)
        nudged.memory = dict(start)
        return (nudged(x) * delta).sum()

    network.save(tmp_path / "gradients", network.store.read_gradients() - before)
    gradients = np.split(file_values(tmp_path / "gradients"), np.cumsum([array.size for array in arrays]))[:-1]
    point = [x, *arrays]
    for index, gradient in enumerate([back, *gradients]):
        direction = random(gradient.shape, index + 2)
        up, down = ([*point[:index], point[index] + step * direction, *point[index + 1 :]] for step in (1e-7, -1e-7))
        slope = (objective(*up) - objective(*down)) / 2e-7
        assert abs((gradient * direction).sum() - slope) <= 1e-3 * np.linalg.norm(gradient) + 1e-4, index


@pytest.mark.parametrize("xnor", [0, 1])
def test_binary_layers_pass_gradients_straight_through(tmp_path, xnor):
    network, (_, weights) = prepare(tmp_path, f"{CONV} activation=linear {'xnor' if xnor else 'binary'}=1")
    x, delta = random((2, 4, 4, 6)), random((2, 4, 4, 6), 1)
    _, back = training_pass(network, x, delta)
    mirrored = binarized(weights.reshape(4, 4, 3, 3)).swapaxes(0, 1)[:, :, ::-1, ::-1]
    close(back, correlate(delta, mirrored, padding=1) * (np.abs(x) < 1 if xnor else 1))
    seen, direction = np.sign(x) if xnor else x, random((4, 4, 3, 3), 2)
    slope = (correlate(seen, direction, padding=1) * delta).sum()
    assert network.store.read_gradients()[4:] @ direction.ravel() == pytest.approx(slope, rel=1e-4)


def test_reverse_reorg3d_undoes_reorg():
    x = random((2, 4, 4, 6))
    forward = Forward(Network.load(architecture("reorg stride=2 | reorg3d stride=2 reverse=1"), quiet=True), 2)
    close(forward.floats(x.transpose(0, 2, 3, 1)), x)
