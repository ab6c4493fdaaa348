"""The back end: turns a plan's calls into kernels, and keeps float16 from overflowing unnoticed."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from numpy.typing import NDArray

from darknet_cli.backends.base import Backend, BuildOptions, Call, DeviceMemoryError
from darknet_cli.backends.cuda.convolution import pixel_stride
from darknet_cli.backends.cuda.gpu import Gpu
from darknet_cli.backends.cuda.kernels.threads import LANES
from darknet_cli.backends.cuda.lowering import HALVES, lower, with_branches
from darknet_cli.backends.cuda.workspace import Workspace
from darknet_cli.graph.values import ITEM_BYTES
from darknet_cli.kernels.lang.memory import Buffer, Pointer, Tensor
from darknet_cli.planner.layout import Layout
from darknet_cli.progress import note

MOST_ITEMS = 2**31 - 2**24  # In one value. Kernels index with 32 bits, and their loops step a little past the end.


class CudaBackend(Backend):
    """In half precision, training stores bfloat16, which has float32's range.

    Inference stores float16, which has three more bits. A run in which that overflows is repeated in bfloat16 before
    anything is read, and its program stays so.
    """

    is_gpu = True

    def __init__(self, card: Gpu, half: bool) -> None:
        self.card, self.half = card, half and card.chip.has_tensor_path
        self.description = f"{card.name}, {'half precision' if self.half else 'float32'}"
        self.unchecked: CudaExecutable | None = None  # It has run in float16, and nobody has looked at the flag.

    def layout(self, training: bool) -> Layout:
        return Layout(HALVES[training] if self.half else "float32", pixel_stride, LANES, overlaps_gradients=True)

    def allocate(self, size: int) -> Buffer:
        return self.card.allocate(size)

    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        self.card.upload(target, array)
        if not self.unchecked:  # No run may need repeating, so the old contents are done with.
            self.card.release_uploads()

    def download(self, source: Pointer, count: int) -> NDArray[Any]:
        if self.card.holds_upload_to(source.buffer):
            self.settle()
            self.card.release_uploads()
        items = self.card.download(source, count)
        return self.card.download(source, count) if self.settle() else items

    def build(self, setup: Sequence[Call], step: Sequence[Call], purpose: BuildOptions) -> "CudaExecutable":
        return CudaExecutable(self, setup, step)

    def settle(self) -> bool:
        """Repeat the last run if it overflowed, and tell whether it did. Later uploads are still held back."""
        executable, self.unchecked = self.unchecked, None
        if executable is None or not self.card.overflowed():
            return False
        executable.repeat_in_bfloat16()
        return True

    def start(self, executable: "CudaExecutable", launch: Callable[[], None]) -> None:
        if self.unchecked is not executable:  # Otherwise nothing can read the earlier run's results any more.
            self.settle()
        self.card.release_uploads()
        launch()
        self.unchecked = executable if executable.dtype == "float16" else None


class CudaExecutable:
    def __init__(self, backend: CudaBackend, setup: Sequence[Call], step: Sequence[Call]) -> None:
        self._backend, self._card, self._calls = backend, backend.card, (setup, step)
        tensors = [tensor for call in chain(setup, step) for tensor in call.tensors if tensor]
        _refuse_huge(tensors)
        # A run that changes a state or a parameter cannot be repeated.
        safe = any(call.op.has_effects for call in step) or any(tensor.data.dtype == "bfloat16" for tensor in tensors)
        self._load(HALVES[safe] if backend.half else "float32")

    def _load(self, dtype: str) -> None:
        self.dtype, self._workspace = dtype, Workspace()
        self._setup, self.step = lower(*self._calls, self._card.chip, self._workspace, dtype)
        self._workspace.allocate(self._card)
        self._prepare, self._run = self._card.load([self._setup, with_branches(self._calls[1], self.step)])

    def prepare(self) -> None:
        self._backend.start(self, self._prepare)

    def run(self) -> None:
        self._backend.start(self, self._run)

    def profile(self) -> list[float]:
        seconds: list[float] = []
        self._backend.start(self, lambda: seconds.extend(self._card.time(self.step)))
        return seconds

    def repeat_in_bfloat16(self) -> None:
        note("This network's values are too large for float16, so it goes on in bfloat16.")
        self._load("bfloat16")
        self._prepare()
        self._run()


def _refuse_huge(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        if (items := tensor.batch * tensor.image_stride) > MOST_ITEMS:
            size = ITEM_BYTES[tensor.data.dtype]
            raise DeviceMemoryError("One layer's output is too large for the GPU", items * size, MOST_ITEMS * size)
