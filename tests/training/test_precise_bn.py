"""Weights that are scored or handed over have fresh batch-norm statistics, and `_last` keeps the rolling ones."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_cli import Network
from darknet_cli.data.detection import DetectionSampler
from darknet_cli.errors import DarknetError
from darknet_cli.layers.architecture import Architecture
from darknet_cli.training.forward_backward import ForwardBackward
from tests.training.projects import (
    BEST,
    FINAL,
    LAST,
    TRAIN,
    convolution,
    linear,
    section,
    seen,
    values,
    write_cfg,
    write_squares,
    yolo,
)


def statistics(path, layer):
    parameters = Architecture.read("net.cfg").parameters
    return [values(path)[each.span] for each in parameters if each.layer == layer and each.role in ("mean", "variance")]


def pixels(squares):
    return np.stack([cv2.imread(str(path))[..., ::-1].transpose(2, 0, 1) / 255 for path, *_ in squares])


def first_layer_statistics(squares, path):
    padded = np.pad(pixels(squares), ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    sums = np.einsum("bchwij,fcij->fbhw", windows, values(path)[32:248].reshape(8, 3, 3, 3)).reshape(8, -1)
    return [sums.mean(1), sums.var(1)]


def test_saved_statistics_are_those_of_the_saved_weights(darknet):
    squares = write_squares(8, saveweights=3)
    layers = convolution(8) + convolution(16) + convolution(16) + yolo(jitter=0)
    write_cfg(layers, flip=0, ema_alpha=0.1, learning_rate=0.001)
    darknet(*TRAIN, "-map")
    for path in FINAL, BEST, Path("backup/net_3.weights"), Path("backup/net_ema.weights"):
        np.testing.assert_allclose(statistics(path, 0), first_layer_statistics(squares, path), rtol=1e-3, atol=1e-5)
    # Six rolling steps from zero have covered 6% of the way.
    assert (statistics(LAST, 0)[1] < 0.1 * statistics(FINAL, 0)[1]).all()
    assert np.abs(Network("net.cfg", FINAL).forward(pixels(squares), layer=2)).max() < 20


def test_so_are_a_classifier_s(darknet):
    squares = write_squares(8, valid="images")
    layers = convolution(8) + linear(2) + section("avgpool") + section("softmax")
    write_cfg(layers, flip=0, min_crop=32, max_crop=32)
    darknet("classifier", *TRAIN[1:], "-topk")
    for path in FINAL, BEST:
        np.testing.assert_allclose(statistics(path, 0), first_layer_statistics(squares, path), rtol=1e-3, atol=1e-5)


def test_frozen_layers_keep_their_statistics(darknet):
    write_squares()
    write_cfg(convolution(8) + convolution(16, stopbackward=1) + convolution(16) + yolo())
    darknet(*TRAIN)
    np.testing.assert_array_equal(statistics(FINAL, 0), [[0] * 8, [1] * 8])
    assert not np.array_equal(statistics(FINAL, 1), statistics(LAST, 1))


def test_carrying_on_from_final_is_exact(darknet):
    write_squares()
    write_cfg(max_batches=9)
    darknet(*TRAIN, "-srand", 1)
    unbroken = LAST.read_bytes(), FINAL.read_bytes()
    write_cfg(max_batches=4)
    darknet(*TRAIN, "-srand", 1)
    write_cfg(max_batches=9)
    darknet(*TRAIN, FINAL)
    assert (LAST.read_bytes(), FINAL.read_bytes()) == unbroken


@pytest.mark.parametrize("subdivisions", [1, 2])
def test_a_failing_loader_costs_no_iteration(darknet, monkeypatch, subdivisions):
    write_squares(saveweights=4)
    write_cfg(subdivisions=subdivisions)
    fill = DetectionSampler.fill

    def failing(self, batch, row, request):
        if request.first + row >= 4 * 8 + 7:
            raise DarknetError("this image is gone")
        fill(self, batch, row, request)

    monkeypatch.setattr(DetectionSampler, "fill", failing)
    assert "this image is gone" in darknet(*TRAIN, status=1).err
    assert seen(LAST) == seen("backup/net_4.weights") == 4 * 8


@pytest.mark.parametrize(("mixing", "most"), [({}, 900), ({"mixup": 1}, 1800)])
def test_every_box_is_learnt_whatever_max_says(darknet, monkeypatch, mixing, most):
    for path, *_ in write_squares(4):
        path.with_suffix(".txt").write_text("".join(f"0 {0.2 + n / 1500} 0.5 0.2 0.2\n" for n in range(900)))
    write_cfg(convolution(8) + convolution(16) + convolution(16) + yolo(jitter=0), max_batches=1, **mixing)
    counts, write = set(), ForwardBackward.write

    def counting(self, inputs):
        counts.update((inputs["boxes"][:, 0, :, 3] > 0).sum(1).tolist())
        write(self, inputs)

    monkeypatch.setattr(ForwardBackward, "write", counting)
    darknet(*TRAIN, "-srand", 1)
    assert counts == {900, most}
