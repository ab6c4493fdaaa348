"""Whole commands in the simulator, beside the CPU."""

import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

from darknet_cli.backends.device import Device
from darknet_cli.network.network import Network
from tests.cuda.zoo import convolutional
from tests.heads.harness import section

CFG = (
    section("net", batch=2, width=16, height=16, channels=3, max_batches=2, learning_rate=0.02, burn_in=0)
    + convolutional(8, 3, "leaky", stride=2, batch_normalize=1)
    + section("maxpool", size=2, stride=2)
    + convolutional(8, 3, "mish", groups=8, batch_normalize=1)
    + section("shortcut", **{"from": -2})
    + convolutional(6)
    + section("yolo", classes=1, anchors=[6, 6], max=3)
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("commands"), np.random.default_rng(0)
    for number in range(4):
        cv2.imwrite(str(folder / f"{number}.png"), random.integers(0, 256, (20, 24, 3), np.uint8))
        (folder / f"{number}.txt").write_text(f"0 {0.3 + number / 10} 0.5 0.4 0.4\n")
    (folder / "train.txt").write_text("".join(f"{number}.png\n" for number in range(4)))
    (folder / "net.names").write_text("thing\n")
    (folder / "net.cfg").write_text(CFG)
    Network.load(folder / "net.cfg", device=Device(gpu=False), seed=0, quiet=True).save(folder / "random.weights")
    return folder


def darknet(folder, *arguments):
    environment = {
        **os.environ,
        "NUMBA_ENABLE_CUDASIM": "1",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    command = [sys.executable, "-m", "darknet_cli", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert ("simulator" in done.stderr) == ("-i" in arguments)


def trained(folder, name, *flags):
    (folder / f"{name}.data").write_text(f"classes=1\ntrain=train.txt\nnames=net.names\nbackup={name}\n")
    darknet(folder, "detector", "train", f"{name}.data", "net.cfg", "-srand", "1", "-clear", *flags)
    return np.fromfile(folder / name / "net_final.weights", np.float32, offset=20)


def boxes(folder, *flags):
    arguments = "cpu.data", "net.cfg", "random.weights", "0.png", "-thresh", "0.1", "-out", "boxes.json"
    darknet(folder, "detector", "test", *arguments, "-dont_show", *flags)
    (image,) = json.loads((folder / "boxes.json").read_text())
    return np.array(sorted([*box["relative_coordinates"].values(), box["confidence"]] for box in image["objects"]))


@pytest.mark.parametrize(
    ("precision", "generation", "tolerance"), [("fp32", "", 1e-4), ("half", "", 0.03), ("half", "7.5", 0.03)]
)
def test_training_and_detection_agree_with_the_cpu(cuda_extra, folder, monkeypatch, precision, generation, tolerance):
    monkeypatch.setenv("DARKNET_CUDA_ARCH", generation)
    flags = "-i", "0", "-precision", precision
    (folder / "net.cfg").write_text(CFG.replace("learning_rate=0.02", "learning_rate=1e-12"))
    start = trained(folder, f"start-{precision}", "-nogpu")
    (folder / "net.cfg").write_text(CFG)
    wanted, got = trained(folder, "cpu", "-nogpu"), trained(folder, precision, *flags)
    assert np.linalg.norm(got - wanted) < tolerance * np.linalg.norm(wanted - start)
    wanted, got = boxes(folder, "-nogpu"), boxes(folder, *flags)
    assert len(wanted) > 1
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=1e-5)


@pytest.mark.parametrize(
    ("precision", "generation", "tolerance"), [("fp32", "", 1e-4), ("", "", 0.03), ("", "7.5", 0.03)]
)
def test_the_modern_recipe_agrees_with_the_cpu(cuda_extra, folder, monkeypatch, precision, generation, tolerance):
    """The task-aligned loss, Muon and precise BN, and with no flag `mixed_precision`. Each kind of value by itself."""
    monkeypatch.setenv("DARKNET_CUDA_ARCH", generation)
    modern = CFG.replace("[net]\n", "[net]\noptimizer=muon\nmixed_precision=1\n") + "assigner=task_aligned\n"
    modern = modern.replace("maxpool", "local_avgpool").replace("leaky", "mish")  # No kink for a rounding to cross.
    (folder / "net.cfg").write_text(modern.replace("learning_rate=0.02", "learning_rate=1e-12"))
    start = trained(folder, "start", "-nogpu", "-precision", "fp32")
    (folder / "net.cfg").write_text(modern.replace("learning_rate=0.02", "learning_rate=0.005"))
    wanted = trained(folder, "cpu", "-nogpu", "-precision", "fp32")
    got = trained(folder, "gpu", "-i", "0", *["-precision", precision] * bool(precision))
    rolling = np.fromfile(folder / "gpu" / "net_last.weights", np.float32, offset=20)
    statistics, orthogonalized, head = slice(16, 32), slice(32, 32 + 8 * 27), slice(-6 * 9, None)
    for part, before in (statistics, rolling), (orthogonalized, start), (head, start):
        assert np.linalg.norm(got[part] - wanted[part]) < tolerance * np.linalg.norm(wanted[part] - before[part])
