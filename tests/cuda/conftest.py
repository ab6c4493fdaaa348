import os
from importlib.util import find_spec

import pytest

from darknet_cli.backends.cuda.backend import CudaBackend
from darknet_cli.backends.cuda.gpu import held_back
from darknet_cli.backends.cuda.simulator import SIMULATED, SimulatedGpu
from darknet_cli.backends.device import Device, open_backend

ON_A_GPU = "TEST_GPU" in os.environ and "NUMBA_ENABLE_CUDASIM" not in os.environ


@pytest.fixture
def cuda_extra():
    if not find_spec("numba_cuda"):
        pytest.skip("needs the cuda extra")


@pytest.fixture
def gpu(cuda_extra, monkeypatch):
    """The GPU that TEST_GPU names, or else the simulator."""
    if ON_A_GPU:
        return open_backend(Device(gpu=int(os.environ["TEST_GPU"]), precision="fp32")).gpu
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    return SimulatedGpu(SIMULATED._replace(compute_capability=(9, 0)))


@pytest.fixture
def half(gpu):
    if not gpu.spec.has_mma_sync:
        pytest.skip("this GPU has no half-precision path")
    return CudaBackend(gpu, "half")


@pytest.fixture
def turing(half, monkeypatch):
    """Half precision with Turing's kernels, which every later GPU can run too."""
    monkeypatch.setenv("DARKNET_CUDA_ARCH", "7.5")
    if ON_A_GPU:
        from darknet_cli.backends.cuda.opening import open_gpu

        return CudaBackend(open_gpu(int(os.environ["TEST_GPU"]), "fp32").gpu, "half")
    return CudaBackend(SimulatedGpu(held_back(SIMULATED._replace(shared_bytes=64 * 1024))), "half")


@pytest.fixture(params=["turing", "mma.sync", "wgmma"])
def tensor_cores(request, half, monkeypatch):
    """Hopper runs every kind of instruction."""
    if request.param == "turing":
        return request.getfixturevalue("turing")
    wanted = request.param == "wgmma"
    if wanted and not half.gpu.spec.has_wgmma:
        pytest.skip("this GPU has no wgmma")
    monkeypatch.setattr(type(half.gpu.spec), "has_wgmma", wanted)
    return half
