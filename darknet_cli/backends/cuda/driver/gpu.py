"""The `Gpu` that the driver gives."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from darknet_cli.backends.base import DeviceMemoryError
from darknet_cli.backends.cuda.driver.calls import (
    DriverError,
    Owned,
    call,
    new_event,
    new_stream,
    pinned,
)
from darknet_cli.backends.cuda.driver.graphs import GraphCapture
from darknet_cli.backends.cuda.driver.uploads import UploadQueue
from darknet_cli.backends.cuda.gpu import ALIGNMENT, Branch, GpuSpec
from darknet_cli.backends.cuda.kernels.threads import Kernel, round_up
from darknet_cli.graph.values import ITEM_BYTES
from darknet_cli.kernels.lang.memory import Buffer, Pointer

DOWNLOAD_BYTES = 4 << 20


class DriverGpu:
    host_memory = False

    def __init__(self, index: int, name: str, spec: GpuSpec) -> None:
        self.spec, self.name = spec, f"GPU {index}: {name}"
        self._context = call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, index))
        self._make_current()
        self.stream, self._overflow_flag, self._download_buffer = new_stream(), pinned(4), pinned(DOWNLOAD_BYTES)
        self._overflow_flag[:] = 0
        self._uploads = UploadQueue(self.stream, self.allocate)
        self._graphs = GraphCapture(self.spec, self._overflow_flag.ctypes.data)
        self._busy = False  # Something has been launched since the host last waited.

    def _make_current(self) -> None:
        """Each thread has its own current context."""
        call(driver.cuCtxSetCurrent, self._context)

    def allocate(self, size: int) -> Buffer:
        self._make_current()
        size = round_up(max(size, 1), ALIGNMENT)
        try:
            address = call(driver.cuMemAlloc, size)
        except DriverError as error:
            if error.status != driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                raise
            raise DeviceMemoryError(f"{self.name} is out of memory", size, call(driver.cuMemGetInfo)[0]) from None
        call(driver.cuMemsetD8Async, address, 0, size, self.stream)
        return Buffer(int(address), Owned(address, driver.cuMemFree))

    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        self._make_current()
        self._uploads.send(target, array, self._busy)

    def holds_upload_to(self, buffer: Buffer) -> bool:
        return self._uploads.holds(buffer)

    def release_uploads(self) -> None:
        self._make_current()
        self._uploads.release()

    def download(self, source: Pointer, count: int) -> NDArray[Any]:
        self._make_current()
        data, staging = np.empty(count * ITEM_BYTES[source.dtype], np.uint8), self._download_buffer
        for start in range(0, len(data), DOWNLOAD_BYTES):
            piece = data[start:][:DOWNLOAD_BYTES]
            call(driver.cuMemcpyDtoHAsync, staging.ctypes.data, source.address + start, len(piece), self.stream)
            self.wait()
            piece[:] = staging[: len(piece)]
        return data.view(source.dtype)

    def wait(self) -> None:
        call(driver.cuStreamSynchronize, self.stream)
        self._busy = False

    def overflowed(self) -> bool:
        if self._busy:
            self._make_current()
            self.wait()
        raised, self._overflow_flag[0] = bool(self._overflow_flag[0]), 0
        return raised

    def load(self, sequences: Sequence[Sequence[Kernel | Branch]]) -> list[Callable[[], None]]:
        self._make_current()
        self._graphs.load(chain(*sequences))
        return [partial(self._launch, self._graphs.record(sequence)) for sequence in sequences]

    def time(self, sequences: Sequence[Sequence[Kernel]]) -> list[float]:
        """Events in the graph itself keep the host's launch overhead out of the figures."""
        self._make_current()
        self._graphs.load(chain(*sequences))
        events = [Owned(new_event(timed=True), driver.cuEventDestroy) for _ in range(len(sequences) + 1)]
        marked = ([*kernels, event.handle] for kernels, event in zip([(), *sequences], events, strict=True))
        graph = self._graphs.record(list(chain(*marked)))
        self._launch(graph)
        self.wait()
        return [call(driver.cuEventElapsedTime, start.handle, end.handle) / 1000 for start, end in pairwise(events)]

    def _launch(self, graph: Owned) -> None:
        call(driver.cuGraphLaunch, graph.handle, self.stream)
        self._busy = True
