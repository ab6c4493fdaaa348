"""What the executor needs of a device."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.graph.op import Op
from darknet_cli.kernels.lang.memory import Buffer, Pointer, Tensor
from darknet_cli.planner.layout import Layout


class DeviceMemoryError(DarknetError):
    """So many bytes were needed in one piece, and only so many could be had."""

    def __init__(self, what: str, needed: int, available: int) -> None:
        super().__init__(f"{what}: {needed / 2**20:,.0f} MiB were needed, and {available / 2**20:,.0f} MiB are free")
        self.needed, self.available = needed, available


class Call(NamedTuple):
    """An op with memory for each input (None if left out) and then each output."""

    op: Op
    tensors: tuple[Tensor | None, ...]
    layer: int


class BuildOptions(NamedTuple):
    training: bool
    streams: int = 1  # Replicas that will run side by side.
    loss_scaled: bool = False


class Executable(Protocol):
    def prepare(self) -> None:
        """Redo the work that depends on parameters alone: the `setup` calls, then the back end's repacking."""

    def run(self) -> None:
        """Run the `step` calls. A device may return before it is done."""

    def profile(self) -> list[float]:
        """Run the `step` calls one by one, and give the seconds that each took."""


class AllReduce(Protocol):
    """An asynchronous sum over the devices of all ranks."""

    def start(self, values: Pointer, count: int) -> None:
        """Begin to sum these floats in place, once the work asked of the device so far has written them."""

    def finish(self) -> None:
        """Work that is asked of the device from now on sees all the sums."""


class Backend(ABC):
    """Uploads, runs and downloads take effect in the order in which they are asked for."""

    description: str
    name = "cpu"  # It identifies the physical device. Back ends with other settings may share it.
    threads: int  # The CPU threads that may work for it, those that decode images included.
    is_gpu = False
    host_memory: bool = True  # Whether NumPy can reach its buffers.
    max_streams = 1
    needs_loss_scaling = False  # It trains fastest in float16.

    @abstractmethod
    def layout(self, training: bool) -> Layout: ...

    @abstractmethod
    def allocate(self, size: int) -> Buffer:
        """So many bytes, zeroed, and aligned for the widest load."""

    @abstractmethod
    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        """Copy a contiguous array. The caller may change it as soon as this returns."""

    @abstractmethod
    def download(self, source: Pointer, count: int) -> NDArray[Any]:
        """A copy of so many items."""

    def view(self, source: Pointer, count: int) -> NDArray[Any]:
        """The same without a copy where the host can reach them, and so good only until they change."""
        return self.download(source, count)

    @abstractmethod
    def build(self, setup: Sequence[Call], step: Sequence[Call], options: BuildOptions) -> Executable: ...

    def replica(self, executable: Any, stream: int, moved: Mapping[Buffer, Buffer]) -> Executable:
        """The same step on other memory, for another stream. It relies on what the original has prepared."""
        raise NotImplementedError

    def peak_rate(self) -> float | None:
        """The float32 operations a second that the device can do at best, if it can tell."""
        return None

    def nccl_problem(self) -> str:
        """Why NCCL cannot sum this device's buffers; empty if it can."""
        return "it needs a GPU"

    def open_communicator(self) -> AllReduce:
        """An NCCL communicator. Every rank calls this together, once none has an `nccl_problem`."""
        raise DarknetError(self.nccl_problem())
