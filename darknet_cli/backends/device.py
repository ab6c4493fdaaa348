"""Choosing and opening the device."""

import ctypes
import math
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from numbers import Integral
from typing import TYPE_CHECKING, Literal, get_args

from darknet_cli.backends.base import Backend
from darknet_cli.cores import usable_cores
from darknet_cli.defaults import MAX_THREADS
from darknet_cli.errors import DarknetError
from darknet_cli.installation import install_command

if TYPE_CHECKING:
    from darknet_cli.backends.cuda.backend import CudaBackend

DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
NO_DRIVER = "no NVIDIA driver is installed"

Precision = Literal["fp32", "half", "int8"]


@dataclass(frozen=True)
class Device:
    """What the user asked for. None leaves a choice to us."""

    gpu: int | Literal[False] | None = None  # `-i N` demands that GPU, and `-nogpu` (False) declines all.
    threads: int | None = None
    precision: Precision | None = None
    _cpu_only: bool = field(init=False, repr=False)  # In Python False == 0, so `gpu` alone cannot tell devices apart.

    def __post_init__(self) -> None:
        if self.gpu is not None and self.gpu is not False and not _is_whole(self.gpu, 0):
            raise DarknetError(f"gpu is a GPU's number from 0, False for the CPU or None for any, not {self.gpu!r}")
        if self.threads is not None and not _is_whole(self.threads, 1, MAX_THREADS):
            raise DarknetError(
                f"threads lies between 1 and {MAX_THREADS}, or is None for all cores, not {self.threads!r}"
            )
        if self.precision not in (None, *get_args(Precision)):
            choices = " or ".join(map(repr, get_args(Precision)))
            raise DarknetError(f"precision is {choices}, not {self.precision!r}")
        object.__setattr__(self, "_cpu_only", self.gpu is False)


def _is_whole(value: object, least: int, most: float = math.inf) -> bool:
    return value is not True and isinstance(value, Integral) and least <= int(value) <= most


def open_backend(device: Device) -> Backend:
    """The first usable GPU, or else the CPU, whose description then says why a GPU that is present went unused."""
    return _open(device)


@cache
def _open(device: Device) -> Backend:
    threads, reason = device.threads or usable_cores(), ""
    # The simulator is far too slow to be anyone's default.
    if device.gpu is not False and (device.gpu is not None or (_has_driver() and not _simulating())):
        try:
            backend = _open_gpu(device)
        except DarknetError as error:
            if device.gpu is not None:
                raise DarknetError(f"GPU {device.gpu} cannot be used: {error}. Leave out -i to use the CPU") from None
            reason = f" (no GPU is used: {error})"
        else:
            backend.name, backend.threads = backend.gpu.name, threads
            return backend
    return _open_cpu(threads, device.precision or "fp32", reason)


@cache
def _open_cpu(threads: int, precision: Precision, reason: str) -> Backend:
    from darknet_cli.backends.cpu.backend import CpuBackend

    backend = CpuBackend(threads, precision)
    backend.description += reason
    return backend


def gpu_count() -> int:
    """The GPUs that the driver finds; 0 without a driver or the CUDA packages."""
    try:
        _require_cuda()
        from darknet_cli.backends.cuda import opening

        return opening.gpu_count()
    except DarknetError:
        return 0


def gpu_report() -> list[str]:
    """Lines on the driver, the GPUs and the toolkit."""
    try:
        _require_cuda()
        from darknet_cli.backends.cuda.opening import report

        return report()
    except DarknetError as error:
        return [f"GPU: none, as {error}"]


def _open_gpu(device: Device) -> "CudaBackend":
    precision: Literal["fp32", "half"] = "fp32" if device.precision == "fp32" else "half"  # GPUs have no int8 kernels.
    if _simulating() and find_spec("numba_cuda"):
        from darknet_cli.backends.cuda.backend import CudaBackend
        from darknet_cli.backends.cuda.gpu import held_back
        from darknet_cli.backends.cuda.simulator import SIMULATED, SimulatedGpu

        return CudaBackend(SimulatedGpu(held_back(SIMULATED)), precision)
    _require_cuda()
    from darknet_cli.backends.cuda.opening import open_gpu

    return open_gpu(device.gpu, precision)


def _require_cuda() -> None:
    if not _has_driver() and not _simulating():
        raise DarknetError(NO_DRIVER)
    if not find_spec("numba_cuda"):
        raise DarknetError(f"the CUDA packages are not installed ({_cuda_advice()})")


def _cuda_advice() -> str:
    """The driver's version is quick to ask for. A GPU's generation is not, as the driver would have to start."""
    version = ctypes.c_int(13000)
    with suppress(OSError):
        ctypes.CDLL(DRIVER_LIBRARY).cuDriverGetVersion(ctypes.byref(version))
    if version.value < 13000:
        return install_command("cuda12")
    return f"{install_command('cuda')}; a GTX 10-series or V100 needs the cuda12 extra instead"


def _simulating() -> bool:
    return os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")


def _has_driver() -> bool:
    try:
        ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return False
    return True
