import re
import subprocess
import sys

import pytest

from darknet_cli.backends import device as choice
from darknet_cli.backends.device import Device, gpu_report, open_backend
from darknet_cli.errors import DarknetError


@pytest.fixture
def machine(monkeypatch):
    """Pretend that the driver and the extra are there, or are not."""
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    monkeypatch.setattr(choice, "_open", choice._open.__wrapped__)

    def pretend(driver, extra):
        monkeypatch.setattr(choice, "_has_driver", lambda: driver)
        monkeypatch.setattr(choice, "find_spec", lambda name: extra)

    return pretend


def test_without_a_driver_the_cpu_needs_no_excuse(machine):
    machine(driver=False, extra=True)
    assert "GPU" not in open_backend(Device()).description
    assert gpu_report() == ["GPU: none, as no NVIDIA driver is installed"]
    with pytest.raises(DarknetError, match="GPU 0 cannot be used: no NVIDIA driver"):
        open_backend(Device(gpu=0))


def test_an_unused_gpu_is_explained(machine):
    machine(driver=True, extra=False)
    assert re.search(
        'no GPU is used: the CUDA packages are not .*pip install .*"numba-cuda==', open_backend(Device()).description
    )
    assert "GPU" not in open_backend(Device(gpu=False)).description


def test_declining_the_gpu_is_not_demanding_gpu_0(monkeypatch):
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    monkeypatch.setattr(choice, "_has_driver", lambda: False)
    assert not open_backend(Device(gpu=False, threads=1)).is_gpu
    with pytest.raises(DarknetError):
        open_backend(Device(gpu=0, threads=1))


def test_the_cpu_imports_nothing_of_cuda():
    script = (
        "import sys; from darknet_cli.backends import device as choice; choice._has_driver = lambda: False;"
        "choice.open_backend(choice.Device()); print([name for name in sys.modules if 'cuda' in name.split('.')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.fixture
def gpus(cuda_extra, machine, monkeypatch, tmp_path):
    """Pretend that there are GPUs of these capabilities, on which the self-check passes in the sound precisions."""
    from darknet_cli.backends.cuda import opening, selfcheck
    from tests.cuda.recording import SPECS, RecordingGpu

    machine(driver=True, extra=True)
    monkeypatch.setattr(opening, "cache_folder", lambda: tmp_path)
    checked = []

    def pretend(*capabilities, version=(13, 0), toolkit=13, sound=("half", "fp32")):
        def check(backend):
            checked.append(backend)
            if backend.precision not in sound:
                raise DarknetError("its sum differs from the CPU's")

        specs = [SPECS["sm_80"]._replace(compute_capability=compute_capability) for compute_capability in capabilities]
        monkeypatch.setattr(opening, "driver_version", lambda: version)
        monkeypatch.setattr(opening, "device_count", lambda: len(specs))
        monkeypatch.setattr(opening, "describe_gpu", lambda index: ("Model", specs[index], 2**33))
        monkeypatch.setattr(opening, "DriverGpu", lambda index, name, spec: RecordingGpu(spec))
        monkeypatch.setattr(opening, "TOOLKIT", toolkit)
        monkeypatch.setattr(selfcheck, "check_kernels", check)
        return checked

    return pretend


def test_the_first_usable_gpu_is_chosen_and_checked_once(gpus):
    checked = gpus((6, 1), (8, 6))
    assert [open_backend(Device()).gpu.spec.compute_capability for _ in range(2)] == [(8, 6)] * 2
    assert len(checked) == 1
    assert [open_backend(Device(precision=asked)).precision for asked in (None, "fp32")] == ["half", "fp32"]
    assert "GPU 1: Model, compute capability 8.6, 8 GiB" in gpu_report()


def test_gpus_are_counted_without_being_opened(gpus):
    from darknet_cli.backends.cuda.opening import gpu_count

    checked = gpus((6, 1), (8, 6))
    assert (gpu_count(), checked) == (2, [])


def test_a_missing_nccl_is_explained(gpus, monkeypatch):
    gpus((8, 0))
    backend = open_backend(Device())
    monkeypatch.setitem(sys.modules, "darknet_cli.backends.cuda.driver.nccl", None)
    assert "mpi4py" in backend.nccl_problem()
    with pytest.raises(DarknetError, match="not installed"):
        backend.open_communicator()


@pytest.mark.parametrize(
    ("capability", "precision", "scaled"),
    [((6, 1), "fp32", False), ((7, 0), "fp32", False), ((7, 5), "half", True), ((8, 6), "half", False)],
)
def test_each_generation_under_cuda_12(gpus, capability, precision, scaled):
    gpus(capability, version=(12, 2), toolkit=12)
    backend = open_backend(Device())
    assert (backend.precision, backend.needs_loss_scaling) == (precision, scaled)


def test_float32_takes_over_if_half_precision_fails_its_check(gpus, capsys):
    checked = gpus((7, 5), sound=["fp32"])
    assert open_backend(Device()).description.endswith("float32")
    assert [backend.precision for backend in checked] == ["half", "fp32"]
    assert "half precision fails on Model (its sum differs" in capsys.readouterr().err


def test_a_newer_gpu_can_be_held_to_turings_kernels(gpus, monkeypatch):
    gpus((9, 0))
    monkeypatch.setenv("DARKNET_CUDA_ARCH", "7.5")
    spec = open_backend(Device()).gpu.spec
    assert (spec.architecture, spec.real_capability) == ((7, 5), (9, 0))
    monkeypatch.setenv("DARKNET_CUDA_ARCH", "turing")
    with pytest.raises(DarknetError, match="DARKNET_CUDA_ARCH is 'turing'"):
        open_backend(Device(gpu=0))


@pytest.mark.parametrize(
    ("capabilities", "settings", "reason"),
    [
        ([], {}, "finds no GPUs"),
        ([(6, 1)], {}, "compute capability 6.1, and 7.5 or later.*cuda12"),
        ([(8, 0)], {"version": (12, 4)}, "supports CUDA 12.4.*cuda12"),
        ([(8, 0)], {"sound": ()}, "sum differs"),
    ],
)
def test_an_unusable_gpu(gpus, capabilities, settings, reason):
    gpus(*capabilities, **settings)
    assert re.search(reason, open_backend(Device()).description)
    with pytest.raises(DarknetError, match=f"GPU 0 cannot be used: .*{reason}"):
        open_backend(Device(gpu=0))
