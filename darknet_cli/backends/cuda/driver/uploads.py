"""Asynchronous uploads, staged in pinned memory, which overlap with the GPU's work."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from darknet_cli.backends.cuda.driver.calls import call, new_event, new_stream, pinned, stream_wait
from darknet_cli.kernels.lang.memory import Buffer, Pointer

# One piece is on the bus while the next is copied into pinned memory. An idle GPU gets smaller chunks, sooner.
SLOT_BYTES = 4 << 20
IDLE_CHUNK_BYTES = 512 << 10
MAX_SLOTS = 48
COPY_THREADS = 4


class _Slot:
    """Where one piece waits: in pinned memory and, if the GPU is busy, on the GPU."""

    def __init__(self, device: Buffer) -> None:
        self.host, self.device, self.event = pinned(SLOT_BYTES), device, new_event()
        self.address = self.host.ctypes.data


class UploadQueue:
    def __init__(self, stream: Any, allocate: Callable[[int], Buffer]) -> None:
        self._stream, self._copy_stream, self._allocate = stream, new_stream(), allocate
        self._copy_threads = ThreadPoolExecutor(COPY_THREADS)
        self._released: list[_Slot] = []  # Oldest first.
        self._held: list[tuple[_Slot, Pointer, int]] = []

    def send(self, target: Pointer, array: NDArray[Any], busy: bool) -> None:
        """While the GPU computes, the bytes travel only as far as a slot on it."""
        data = array.reshape(-1).view(np.uint8)
        for start in range(0, len(data), SLOT_BYTES):
            piece, place, slot = data[start:][:SLOT_BYTES], Pointer(target.buffer, target.offset + start), self._slot()
            if busy or self._held:
                self._stage(slot, piece)
                call(driver.cuMemcpyHtoDAsync, slot.device.address, slot.address, len(piece), self._copy_stream)
                call(driver.cuEventRecord, slot.event, self._copy_stream)
                self._held.append((slot, place, len(piece)))
                continue
            for at in range(0, len(piece), IDLE_CHUNK_BYTES):
                chunk = piece[at : at + IDLE_CHUNK_BYTES]
                slot.host[at : at + len(chunk)] = chunk
                call(driver.cuMemcpyHtoDAsync, place.address + at, slot.address + at, len(chunk), self._stream)
            self._retire(slot)

    def _stage(self, slot: _Slot, piece: NDArray[np.uint8]) -> None:
        """On several threads: one core copies a training batch about as slowly as a fast GPU trains on it."""
        if len(piece) < SLOT_BYTES:
            slot.host[: len(piece)] = piece
        else:
            list(
                self._copy_threads.map(np.copyto, slot.host.reshape(COPY_THREADS, -1), piece.reshape(COPY_THREADS, -1))
            )

    def holds(self, buffer: Buffer) -> bool:
        return any(place.buffer is buffer for _, place, _ in self._held)

    def release(self) -> None:
        for slot, place, size in self._held:
            call(driver.cuStreamWaitEvent, self._stream, slot.event, 0)
            call(driver.cuMemcpyDtoDAsync, place.address, slot.device.address, size, self._stream)
            self._retire(slot)
        self._held.clear()

    def _slot(self) -> _Slot:
        if self._released:
            oldest = self._released[0].event
            if len(self._released) + len(self._held) >= MAX_SLOTS:
                call(driver.cuEventSynchronize, oldest)
            if driver.cuEventQuery(oldest)[0] == driver.CUresult.CUDA_SUCCESS:
                return self._released.pop(0)
        slot = _Slot(self._allocate(SLOT_BYTES))
        # The copy stream must not overtake the zeroing of the new memory.
        stream_wait(self._stream, self._copy_stream, slot.event)
        return slot

    def _retire(self, slot: _Slot) -> None:
        call(driver.cuEventRecord, slot.event, self._stream)
        self._released.append(slot)
