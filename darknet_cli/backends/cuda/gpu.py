"""What the back end needs of a GPU. The driver gives a real one, and the simulator one on the host."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from darknet_cli.backends.cuda.kernels.threads import Kernel
from darknet_cli.errors import DarknetError
from darknet_cli.kernels.lang.memory import Buffer, Pointer

ALIGNMENT = 256  # Of every allocation, in bytes.
GENERATIONS = (6, 1), (7, 0), (7, 5), (8, 0)  # Pascal, Volta, Turing and Ampere.


class GpuSpec(NamedTuple):
    """The device properties by which kernels are chosen and launches are shaped. An SM is a multiprocessor."""

    compute_capability: tuple[int, int]
    sm_count: int
    shared_bytes: int  # The most that a block may have.
    block_threads: int = 256  # For kernels that take any number.
    threads_per_sm: int = 2048
    has_tensor_cores: bool = True  # The GTX 16-series is Turing without them.
    toolkit: int = 13  # The major version of CUDA that compiles for it.
    real_capability: tuple[int, int] | None = None  # If it is held to an older generation's kernels.

    @property
    def has_mma_sync(self) -> bool:
        """mma.sync on float16, with ldmatrix to feed it: Turing and later."""
        return self.has_tensor_cores and self.compute_capability >= (7, 5)

    @property
    def has_bfloat16_mma(self) -> bool:
        """Ampere and later."""
        return self.compute_capability >= (8, 0)

    @property
    def has_cp_async(self) -> bool:
        """Copies from global to shared memory that bypass the registers, and mma.m16n8k16: Ampere and later."""
        return self.compute_capability >= (8, 0)

    @property
    def has_wgmma(self) -> bool:
        """Warpgroup MMA: Hopper alone."""
        return self.compute_capability == (9, 0)

    @property
    def has_dependent_launch(self) -> bool:
        """Programmatic dependent launch, which starts a kernel before the previous one ends: Hopper and later."""
        return self.compute_capability >= (9, 0)

    @property
    def architecture(self) -> tuple[int | str, ...]:
        """What to compile for. wgmma exists only in sm_90a."""
        return (*self.compute_capability, "a") if self.has_wgmma else self.compute_capability


def held_back(spec: GpuSpec) -> GpuSpec:
    """DARKNET_CUDA_ARCH=7.5 runs Turing's kernels on a newer GPU, so that they can be tested there."""
    wanted = os.environ.get("DARKNET_CUDA_ARCH", "")
    if wanted in ("", dotted(spec.compute_capability)):
        return spec
    older = {dotted(each): each for each in GENERATIONS if each < spec.compute_capability}
    if wanted not in older:
        raise DarknetError(f"DARKNET_CUDA_ARCH is {wanted!r}, and the older generations are {', '.join(older)}")
    return spec._replace(compute_capability=older[wanted], real_capability=spec.compute_capability)


def dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


class Branch(NamedTuple):
    """A branch of the CUDA graph: kernels on a side stream, joined at the next branch (even if empty) or the end."""

    kernels: Sequence[Kernel] = ()


class Gpu(Protocol):
    """Work takes effect in the order in which it is asked for, but for uploads."""

    name: str
    spec: GpuSpec
    host_memory: bool  # The host can reach its buffers directly.

    def allocate(self, size: int) -> Buffer: ...

    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        """After a launch, uploads are held back until they are released, so that the launch can be repeated."""

    def holds_upload_to(self, buffer: Buffer) -> bool: ...

    def release_uploads(self) -> None: ...

    def download(self, source: Pointer, count: int) -> NDArray[Any]: ...

    def load(self, sequences: Sequence[Sequence[Kernel | Branch]]) -> list[Callable[[], None]]:
        """For each sequence, a function that launches it."""

    def time(self, sequences: Sequence[Sequence[Kernel]]) -> list[float]:
        """Launch the sequences in turn, and give the seconds that the GPU spends on each."""

    def overflowed(self) -> bool:
        """Wait for all launches, and tell if one has met a value too large for float16 since the last asking."""
