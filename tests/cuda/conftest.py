import os
from importlib.util import find_spec

import pytest

from darknet_cli.backends.cuda.backend import CudaBackend
from darknet_cli.backends.cuda.simulator import SIMULATED, SimulatedGpu
from darknet_cli.backends.device import Device, open_backend

ON_A_CARD = "TEST_GPU" in os.environ and "NUMBA_ENABLE_CUDASIM" not in os.environ


@pytest.fixture
def cuda_extra():
    if not find_spec("numba_cuda"):
        pytest.skip("needs the cuda extra")


@pytest.fixture
def card(cuda_extra, monkeypatch):
    """The card that TEST_GPU names, or else the simulator."""
    if ON_A_CARD:
        return open_backend(Device(gpu=int(os.environ["TEST_GPU"]), precision="fp32")).card
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    return SimulatedGpu(SIMULATED._replace(capability=(9, 0)))


@pytest.fixture
def half(card):
    if not card.chip.has_tensor_path:
        pytest.skip("this card has no half-precision path")
    return CudaBackend(card, half=True)


@pytest.fixture(params=["mma.sync", "wgmma"])
def tensor_cores(request, half, monkeypatch):
    """Hopper runs both kinds of instruction."""
    wanted = request.param == "wgmma"
    if wanted and not half.card.chip.has_warp_groups:
        pytest.skip("this card has no wgmma")
    monkeypatch.setattr(type(half.card.chip), "has_warp_groups", wanted)
    return half
