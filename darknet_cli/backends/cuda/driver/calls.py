"""Checked calls, and what can be asked of the driver before a GPU is opened."""

import ctypes
import re
import weakref
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from darknet_cli.backends.cuda.gpu import GpuSpec
from darknet_cli.errors import DarknetError

TOOLKIT = driver.CUDA_VERSION // 1000  # The major version of the installed CUDA packages.
# Turing GPUs that run tensor-core instructions, but slowly, on other units. The driver tells them apart by name alone.
_NO_TENSOR_CORES = re.compile(r"GTX 16|\bMX\d|\bT\d{3,4}\b")


class DriverError(DarknetError):
    def __init__(self, function: str, status: Any) -> None:
        super().__init__(f"the GPU's driver reports {status.name} from {function}")
        self.status = status


def call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DriverError(function.__name__, status)
    return results[0] if len(results) == 1 else results


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver runs."""
    major, rest = divmod(call(driver.cuDriverGetVersion), 1000)
    return major, rest // 10


def device_count() -> int:
    try:
        call(driver.cuInit, 0)
    except DriverError as error:
        if error.status != driver.CUresult.CUDA_ERROR_NO_DEVICE:
            raise
        return 0
    return int(call(driver.cuDeviceGetCount))


def describe_gpu(index: int) -> tuple[str, GpuSpec, int]:
    """The name, the properties and the bytes of memory. This needs no context, which takes a while to make."""
    device = call(driver.cuDeviceGet, index)

    def attribute(name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(driver.cuDeviceGetAttribute, key, device))

    name = call(driver.cuDeviceGetName, 256, device).split(b"\0")[0].decode()
    spec = GpuSpec(
        (attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        attribute("MULTIPROCESSOR_COUNT"),
        max(attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), attribute("MAX_SHARED_MEMORY_PER_BLOCK")),
        threads_per_sm=attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        has_tensor_cores=not _NO_TENSOR_CORES.search(name),
        toolkit=TOOLKIT,
    )
    return name, spec, call(driver.cuDeviceTotalMem, device)


def pinned(size: int) -> NDArray[np.uint8]:
    """Host memory that the GPU reaches at the same address. It lasts as long as the process."""
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(call(driver.cuMemHostAlloc, size, 0))))


def new_stream() -> Any:
    return call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)


def new_event(timed: bool = False) -> Any:
    return call(driver.cuEventCreate, 0 if timed else driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)


def stream_wait(earlier: Any, later: Any, event: Any) -> None:
    """What the later stream is given from now on waits for all that the earlier has been given so far."""
    call(driver.cuEventRecord, event, earlier)
    call(driver.cuStreamWaitEvent, later, event, 0)


class Owned:
    """Something of the current context's, which is given back once this is collected."""

    def __init__(self, handle: Any, release: Any) -> None:
        self.handle = handle
        weakref.finalize(self, _release, call(driver.cuCtxGetCurrent), release, handle).atexit = False


def _release(context: Any, release: Any, handle: Any) -> None:
    driver.cuCtxPushCurrent(context)  # A collection can strike on any thread.
    release(handle)
    driver.cuCtxPopCurrent()
