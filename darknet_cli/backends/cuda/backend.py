"""The back end: turns a plan's calls into kernels, and keeps float16 from overflowing unnoticed."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import NDArray

from darknet_cli.backends.base import AllReduce, Backend, BuildOptions, Call, DeviceMemoryError
from darknet_cli.backends.cuda.conv.gemm import pixel_stride
from darknet_cli.backends.cuda.formats import SCALED_FLOAT16, NumberFormat, Precision, choose_format
from darknet_cli.backends.cuda.gpu import ALIGNMENT, Gpu
from darknet_cli.backends.cuda.kernels.threads import LANES
from darknet_cli.backends.cuda.lowering import lower, with_branches
from darknet_cli.backends.workspace import Workspace
from darknet_cli.errors import DarknetError
from darknet_cli.graph.values import ITEM_BYTES
from darknet_cli.installation import install_command
from darknet_cli.kernels.lang.memory import Buffer, Pointer, Tensor
from darknet_cli.planner.layout import Layout
from darknet_cli.progress import note

if TYPE_CHECKING:
    from darknet_cli.backends.cuda.driver.gpu import DriverGpu

MAX_ITEMS = 2**31 - 2**24  # In one value. Kernels index with 32 bits, and their loops step a little past the end.


class CudaBackend(Backend):
    """In half precision, training stores bfloat16, which has float32's range, or on Turing float16 with loss scaling.

    Inference stores float16, which has three more bits. A run in which that overflows is repeated in bfloat16 before
    anything is read, and its program stays so.
    """

    is_gpu = True

    def __init__(self, gpu: Gpu, precision: Precision) -> None:
        self.gpu, self.host_memory = gpu, gpu.host_memory
        self.precision: Precision = precision if gpu.spec.has_mma_sync else "fp32"
        self.description = f"{gpu.name}, {'half precision' if self.precision == 'half' else 'float32'}"
        self.unchecked: CudaExecutable | None = None  # It has run in float16, and nobody has read the overflow flag.
        self.needs_loss_scaling = self.precision == "half" and not gpu.spec.has_bfloat16_mma
        self._flag_is_stale = False  # Training in float16 may have raised it.

    def layout(self, training: bool) -> Layout:
        dtype = choose_format(self.precision, self.gpu.spec, repeatable=not training).dtype
        return Layout(dtype, pixel_stride, LANES, async_weight_gradients=True)

    def allocate(self, size: int) -> Buffer:
        return self.gpu.allocate(size)

    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        self.gpu.upload(target, array)
        if not self.unchecked:  # No run may need repeating, so the old contents are done with.
            self.gpu.release_uploads()

    def download(self, source: Pointer, count: int) -> NDArray[Any]:
        if self.gpu.holds_upload_to(source.buffer):
            self.check_overflow()
            self.gpu.release_uploads()
        items = self.gpu.download(source, count)
        return self.gpu.download(source, count) if self.check_overflow() else items

    def build(self, setup: Sequence[Call], step: Sequence[Call], options: BuildOptions) -> "CudaExecutable":
        # A run that changes a state or a parameter cannot be repeated.
        repeatable = not options.training and not any(call.op.has_effects for call in step)
        number_format = choose_format(self.precision, self.gpu.spec, repeatable, options.loss_scaled)
        return CudaExecutable(self, setup, step, number_format)

    def nccl_problem(self) -> str:
        """Why NCCL cannot be used, or "" if its library loads. No other rank takes part."""
        if self.host_memory:
            return "the simulator has no NCCL"
        try:
            from darknet_cli.backends.cuda.driver.nccl import load_library

            load_library()
        except (ImportError, RuntimeError):
            return f"it is not installed ({install_command('nccl')})"
        return ""

    def open_communicator(self) -> AllReduce:
        """NCCL's all-reduce. This is collective: call it on every rank, once none of them has an `nccl_problem`."""
        if problem := self.nccl_problem():
            raise DarknetError(problem)
        from darknet_cli.backends.cuda.driver.nccl import open_communicator

        return open_communicator(cast("DriverGpu", self.gpu))

    def check_overflow(self) -> bool:
        """Repeat the last run if it overflowed, and tell whether it did. Later uploads are still held back."""
        executable, self.unchecked = self.unchecked, None
        if executable is None or not self.gpu.overflowed():
            return False
        executable.repeat_in_fallback()
        return True

    def start(self, executable: "CudaExecutable", launch: Callable[[], None]) -> None:
        if self.unchecked is not executable:  # Otherwise nothing can read the earlier run's results any more.
            self.check_overflow()
        if self._flag_is_stale and executable.format.fallback:
            self.gpu.overflowed()
            self._flag_is_stale = False
        self._flag_is_stale |= executable.format is SCALED_FLOAT16
        self.gpu.release_uploads()
        launch()
        self.unchecked = executable if executable.format.fallback else None


class CudaExecutable:
    def __init__(
        self, backend: CudaBackend, setup: Sequence[Call], step: Sequence[Call], number_format: NumberFormat
    ) -> None:
        self._backend, self._gpu, self._calls = backend, backend.gpu, (setup, step)
        _refuse_huge([tensor for call in chain(setup, step) for tensor in call.tensors if tensor])
        self._load(number_format)

    def _load(self, number_format: NumberFormat) -> None:
        self.format, self._workspace = number_format, Workspace(ALIGNMENT, self._gpu.allocate)
        self._setup, self.step = lower(*self._calls, self._gpu.spec, self._workspace, number_format)
        self._workspace.allocate()
        self._prepare, self._run = self._gpu.load([self._setup, with_branches(self._calls[1], self.step)])

    def prepare(self) -> None:
        self._backend.start(self, self._prepare)

    def run(self) -> None:
        self._backend.start(self, self._run)

    def profile(self) -> list[float]:
        seconds: list[float] = []
        self._backend.start(self, lambda: seconds.extend(self._gpu.time(self.step)))
        return seconds

    def repeat_in_fallback(self) -> None:
        fallback = self.format.fallback
        assert fallback
        note(f"This network's values are too large for {self.format.dtype}, so it goes on in {fallback.dtype}.")
        self._load(fallback)
        self._prepare()
        self._run()


def _refuse_huge(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        if (items := tensor.batch * tensor.image_stride) > MAX_ITEMS:
            size = ITEM_BYTES[tensor.data.dtype]
            raise DeviceMemoryError("One layer's output is too large for the GPU", items * size, MAX_ITEMS * size)
