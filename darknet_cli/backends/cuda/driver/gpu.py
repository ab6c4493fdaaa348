"""The `Card` that the driver gives."""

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
    describe_card,
    new_event,
    new_stream,
    pinned,
)
from darknet_cli.backends.cuda.driver.graphs import Recorder
from darknet_cli.backends.cuda.driver.uploads import Uploads
from darknet_cli.backends.cuda.gpu import Branch
from darknet_cli.backends.cuda.kernels.threads import Kernel, round_up
from darknet_cli.graph.values import ITEM_BYTES
from darknet_cli.kernels.lang.memory import Buffer, Pointer

LANDING_BYTES = 4 << 20


class RealCard:
    def __init__(self, index: int) -> None:
        name, self.chip, _ = describe_card(index)
        self.name = f"GPU {index}: {name}"
        self._context = call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, index))
        self._enter()
        self.stream, self._flag, self._landing = new_stream(), pinned(4), pinned(LANDING_BYTES)
        self._flag[:] = 0
        self._uploads, self._recorder = Uploads(self.stream, self.allocate), Recorder(self.chip, self._flag.ctypes.data)
        self._busy = False  # Something has been launched since the host last waited.

    def _enter(self) -> None:
        """Each thread has its own current context."""
        call(driver.cuCtxSetCurrent, self._context)

    def allocate(self, size: int) -> Buffer:
        self._enter()
        size = round_up(max(size, 1), 256)
        try:
            address = call(driver.cuMemAlloc, size)
        except DriverError as error:
            if error.status != driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                raise
            raise DeviceMemoryError(f"{self.name} is out of memory", size, call(driver.cuMemGetInfo)[0]) from None
        call(driver.cuMemsetD8Async, address, 0, size, self.stream)
        return Buffer(int(address), Owned(address, driver.cuMemFree))

    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        self._enter()
        self._uploads.send(target, array, self._busy)

    def holds_upload_to(self, buffer: Buffer) -> bool:
        return self._uploads.holds(buffer)

    def release_uploads(self) -> None:
        self._enter()
        self._uploads.release()

    def download(self, source: Pointer, count: int) -> NDArray[Any]:
        self._enter()
        data = np.empty(count * ITEM_BYTES[source.dtype], np.uint8)
        for start in range(0, len(data), LANDING_BYTES):
            piece = data[start:][:LANDING_BYTES]
            call(driver.cuMemcpyDtoHAsync, self._landing.ctypes.data, source.address + start, len(piece), self.stream)
            self.wait()
            piece[:] = self._landing[: len(piece)]
        return data.view(source.dtype)

    def wait(self) -> None:
        call(driver.cuStreamSynchronize, self.stream)
        self._busy = False

    def overflowed(self) -> bool:
        if self._busy:
            self._enter()
            self.wait()
        raised, self._flag[0] = bool(self._flag[0]), 0
        return raised

    def load(self, sequences: Sequence[Sequence[Kernel | Branch]]) -> list[Callable[[], None]]:
        self._enter()
        self._recorder.load(chain(*sequences))
        return [partial(self._launch, self._recorder.record(sequence)) for sequence in sequences]

    def time(self, sequences: Sequence[Sequence[Kernel]]) -> list[float]:
        """Events in the graph itself keep the host's launch overhead out of the figures."""
        self._enter()
        self._recorder.load(chain(*sequences))
        events = [Owned(new_event(timed=True), driver.cuEventDestroy) for _ in range(len(sequences) + 1)]
        marked = ([*kernels, event.handle] for kernels, event in zip([(), *sequences], events, strict=True))
        graph = self._recorder.record(list(chain(*marked)))
        self._launch(graph)
        self.wait()
        return [call(driver.cuEventElapsedTime, start.handle, end.handle) / 1000 for start, end in pairwise(events)]

    def _launch(self, graph: Owned) -> None:
        call(driver.cuGraphLaunch, graph.handle, self.stream)
        self._busy = True
