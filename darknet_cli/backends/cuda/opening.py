"""Finding a GPU that works."""

import hashlib
from contextlib import suppress
from pathlib import Path

from darknet_cli.backends.compilation.cache import cache_folder
from darknet_cli.backends.cuda.backend import CudaBackend
from darknet_cli.backends.cuda.driver.calls import TOOLKIT, describe_gpu, device_count, driver_version
from darknet_cli.backends.cuda.driver.gpu import DriverGpu
from darknet_cli.backends.cuda.formats import Precision
from darknet_cli.backends.cuda.gpu import dotted, held_back
from darknet_cli.errors import DarknetError
from darknet_cli.progress import note

# By the toolkit's major version. Any driver of that major version loads its cubins.
OLDEST_GPU = {12: (6, 0), 13: (7, 5)}
OLDEST_DRIVER = {12: 525, 13: 580}
_USE_CUDA_12 = "; a new environment with the cuda12 extra, in place of cuda, can use it"


def open_gpu(index: int | None, precision: Precision) -> CudaBackend:
    """That GPU, or with None the first that is usable."""
    if (version := driver_version()) < (TOOLKIT, 0):
        needed = f"{TOOLKIT}.0 (driver {OLDEST_DRIVER[TOOLKIT]}) or later is needed"
        raise DarknetError(
            f"the driver supports CUDA {dotted(version)}, and {needed}" + _USE_CUDA_12 * (version[0] == 12)
        )
    count, problems = device_count(), []
    if not count or (index is not None and index >= count):
        raise DarknetError(
            f"the driver finds {count or 'no'} GPU{'s' * (count != 1)}" + ", numbered from 0" * bool(count)
        )
    for candidate in range(count) if index is None else [index]:
        try:
            return _open(candidate, precision)
        except DarknetError as error:
            problems.append(str(error))
    raise DarknetError("; ".join(problems))


def gpu_count() -> int:
    """How many GPUs the driver finds, usable or not. It opens none of them."""
    return device_count()


def _open(index: int, precision: Precision) -> CudaBackend:
    name, spec, _ = describe_gpu(index)
    spec = held_back(spec)
    if (capability := spec.compute_capability) < OLDEST_GPU[TOOLKIT]:
        problem = f"{name} has compute capability {dotted(capability)}, and {dotted(OLDEST_GPU[TOOLKIT])} or later"
        raise DarknetError(f"{problem} is needed" + _USE_CUDA_12 * (capability >= OLDEST_GPU[12]))
    gpu = DriverGpu(index, name, spec)
    backend = CudaBackend(gpu, precision)
    try:
        return _checked(backend, name)
    except DarknetError as error:
        if backend.precision == "fp32":
            raise
        note(f"warning: half precision fails on {name} ({error}). Float32 is tried, as with -precision fp32.")
    return _checked(CudaBackend(gpu, "fp32"), name)


def _checked(backend: CudaBackend, name: str) -> CudaBackend:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    facts = repr((name, backend.gpu.spec, driver_version(), backend.precision)).encode()
    passed = cache_folder() / f"checked-{hashlib.sha256(b''.join([facts, *sources])).hexdigest()[:32]}"
    if not passed.exists():
        from darknet_cli.backends.cuda.selfcheck import check_kernels

        note(f"Checking the kernels on {name}, as this is their first use on it.")
        check_kernels(backend)
        with suppress(OSError):
            passed.touch()
    return backend


def report() -> list[str]:
    from importlib.metadata import distributions

    lines = [f"NVIDIA driver: supports CUDA {dotted(driver_version())}"]
    for index in range(device_count()):
        name, spec, memory = describe_gpu(index)
        lines.append(
            f"GPU {index}: {name}, compute capability {dotted(spec.compute_capability)}, {memory / 2**30:.0f} GiB"
        )
    packages = "cuda-toolkit", "numba-cuda", "cuda-bindings"
    versions = [f"{package} {found.version}" for package in packages for found in distributions(name=package)]
    return [*lines, f"CUDA toolkit: {', '.join(versions)}"]
