"""Uploads through pinned memory, which overlap with the card's work."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from darknet_cli.backends.cuda.driver.calls import call, new_event, new_stream, order, pinned
from darknet_cli.kernels.lang.memory import Buffer, Pointer

# One piece is on the bus while the next is copied into pinned memory. An idle card is waiting, so it gets small ones.
SLOT_BYTES = 4 << 20
SIP_BYTES = 512 << 10
MOST_SLOTS = 48
COPIERS = 4


class _Slot:
    """Where one piece waits: in pinned memory and, if the card is busy, on the card."""

    def __init__(self, device: Buffer) -> None:
        self.host, self.device, self.event = pinned(SLOT_BYTES), device, new_event()
        self.address = self.host.ctypes.data


class Uploads:
    def __init__(self, stream: Any, allocate: Callable[[int], Buffer]) -> None:
        self._stream, self._bus, self._allocate = stream, new_stream(), allocate
        self._copiers = ThreadPoolExecutor(COPIERS)
        self._released: list[_Slot] = []  # Oldest first.
        self._held: list[tuple[_Slot, Pointer, int]] = []

    def send(self, target: Pointer, array: NDArray[Any], busy: bool) -> None:
        """While the card computes, the bytes travel only as far as a slot on it."""
        data = array.reshape(-1).view(np.uint8)
        for start in range(0, len(data), SLOT_BYTES):
            piece, place, slot = data[start:][:SLOT_BYTES], Pointer(target.buffer, target.offset + start), self._slot()
            if busy or self._held:
                self._stage(slot, piece)
                call(driver.cuMemcpyHtoDAsync, slot.device.address, slot.address, len(piece), self._bus)
                call(driver.cuEventRecord, slot.event, self._bus)
                self._held.append((slot, place, len(piece)))
                continue
            for at in range(0, len(piece), SIP_BYTES):
                sip = piece[at : at + SIP_BYTES]
                slot.host[at : at + len(sip)] = sip
                call(driver.cuMemcpyHtoDAsync, place.address + at, slot.address + at, len(sip), self._stream)
            self._retire(slot)

    def _stage(self, slot: _Slot, piece: NDArray[np.uint8]) -> None:
        """One core would need about as long to copy a training batch as a fast card needs to learn from it."""
        if len(piece) < SLOT_BYTES:
            slot.host[: len(piece)] = piece
        else:
            list(self._copiers.map(np.copyto, slot.host.reshape(COPIERS, -1), piece.reshape(COPIERS, -1)))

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
            if len(self._released) + len(self._held) >= MOST_SLOTS:
                call(driver.cuEventSynchronize, oldest)
            if driver.cuEventQuery(oldest)[0] == driver.CUresult.CUDA_SUCCESS:
                return self._released.pop(0)
        slot = _Slot(self._allocate(SLOT_BYTES))
        order(self._stream, self._bus, slot.event)  # The bus must not overtake the zeroing of the new memory.
        return slot

    def _retire(self, slot: _Slot) -> None:
        call(driver.cuEventRecord, slot.event, self._stream)
        self._released.append(slot)
