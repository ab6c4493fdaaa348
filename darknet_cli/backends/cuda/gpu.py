"""What the back end needs of a card. The driver gives a real one, and the simulator one on the host."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from darknet_cli.backends.cuda.kernels.threads import Kernel
from darknet_cli.kernels.lang.memory import Buffer, Pointer


class Chip(NamedTuple):
    """The facts by which launches are shaped."""

    capability: tuple[int, int]
    multiprocessors: int
    shared_bytes: int  # The most that a block may have.
    block_threads: int = 256  # For kernels that take any number.
    resident_threads: int = 2048  # On one multiprocessor.

    @property
    def has_tensor_path(self) -> bool:
        """cp.async and bfloat16 came with Ampere."""
        return self.capability >= (8, 0)

    @property
    def has_warp_groups(self) -> bool:
        return self.capability == (9, 0)


class Branch(NamedTuple):
    """Kernels that run beside those that follow, up to the next branch, which may be empty, or the sequence's end."""

    kernels: Sequence[Kernel] = ()


class Gpu(Protocol):
    """Work takes effect in the order in which it is asked for, but for uploads."""

    name: str
    chip: Chip

    def allocate(self, size: int) -> Buffer: ...

    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        """After a launch, uploads are held back until they are released, so that the launch can be repeated."""

    def holds_upload_to(self, buffer: Buffer) -> bool: ...

    def release_uploads(self) -> None: ...

    def download(self, source: Pointer, count: int) -> NDArray[Any]: ...

    def load(self, sequences: Sequence[Sequence[Kernel | Branch]]) -> list[Callable[[], None]]:
        """For each sequence, a function that launches it."""

    def time(self, sequences: Sequence[Sequence[Kernel]]) -> list[float]:
        """Launch the sequences in turn, and give the seconds that the card spends on each."""

    def overflowed(self) -> bool:
        """Wait for all launches, and tell if one has met a value too large for float16 since the last asking."""
