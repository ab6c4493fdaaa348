"""The CPU's bfloat16 maps, through every kind of layer that reads or writes one."""

import numpy as np
import pytest

from darknet_cli.backends.cpu import backend
from darknet_cli.backends.device import Device
from darknet_cli.inference.detect_program import DetectProgram
from darknet_cli.inference.forward import Forward
from darknet_cli.network.network import Network
from tests.cuda.zoo import BODY, YOLO
from tests.heads.harness import architecture


def network(precision):
    device = Device(False, 2, precision)
    return Network.load(architecture(BODY + YOLO, (1, 64, 64, 3)), device=device, seed=1, quiet=True)


@pytest.fixture
def half(monkeypatch):
    monkeypatch.setattr(backend, "BFLOAT16_MIN_SIZE", 0)
    monkeypatch.setattr(backend, "BFLOAT16_MIN_CHANNELS", 0)
    loaded = network("half")
    if loaded.store.backend.layout(training=False).dtype != "bfloat16":
        pytest.skip("this processor keeps its maps in float32")
    return loaded


@pytest.mark.parametrize("layer", [5, 10, 17])
def test_outputs_are_near_those_of_float32(half, layer):
    x = np.random.default_rng(0).random((2, 64, 64, 3), np.float32)
    got, wanted = (Forward(each, 2, layer=layer).floats(x) for each in (half, network("fp32")))
    assert 1e-4 < np.linalg.norm(got - wanted) / np.linalg.norm(wanted) < 1e-2


def test_scores_are_near_those_of_float32(half):
    image = np.random.default_rng(0).integers(256, size=(50, 70, 3), dtype=np.uint8)
    got, wanted = (DetectProgram(each).detect([image], 0, 0)[0] for each in (half, network("fp32")))
    assert len(got) == len(wanted) > 0
    np.testing.assert_allclose(np.sort(got.scores), np.sort(wanted.scores), atol=2e-3)
