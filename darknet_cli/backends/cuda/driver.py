"""A real card. Every call into NVIDIA's driver goes through this module; nothing here imports Numba."""

import ctypes
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from darknet_cli.backends.base import DeviceMemoryError
from darknet_cli.backends.compilation.cache import Job, machine_code
from darknet_cli.backends.compilation.signature import addresses
from darknet_cli.backends.cuda.card import Branch, Chip
from darknet_cli.backends.cuda.jobs import job_for
from darknet_cli.backends.cuda.kernels.threads import Kernel, round_up
from darknet_cli.errors import DarknetError
from darknet_cli.kernels.memory import ITEM_BYTES, Buffer, Pointer

SLOT_BYTES = 4 << 20  # Transfers go in pieces, so that one is on the bus while the next is copied into pinned memory.
SIP_BYTES = 512 << 10
MOST_SLOTS = 48
EARLY = True


class DriverError(DarknetError):
    def __init__(self, function: str, status: Any) -> None:
        super().__init__(f"The GPU's driver reports {status.name} from {function}")
        self.status = status


def call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DriverError(function.__name__, status)
    return results[0] if len(results) == 1 else results


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver runs."""
    major, rest = divmod(call(driver.cuDriverGetVersion), 1000)
    return major, rest // 10


def card_count() -> int:
    if driver.cuInit(0)[0] == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        return 0
    call(driver.cuInit, 0)
    return int(call(driver.cuDeviceGetCount))


def describe_card(index: int) -> tuple[str, Chip, int]:
    """The name, the chip and the bytes of memory. This needs no context, which takes a while to make."""
    device = call(driver.cuDeviceGet, index)

    def attribute(name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(driver.cuDeviceGetAttribute, key, device))

    chip = Chip(
        (attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        attribute("MULTIPROCESSOR_COUNT"),
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        resident_threads=attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
    )
    name = call(driver.cuDeviceGetName, 256, device).split(b"\0")[0].decode()
    return name, chip, call(driver.cuDeviceTotalMem, device)


def _pinned(size: int) -> NDArray[np.uint8]:
    """Host memory that the card reaches at the same address. It lasts as long as the process."""
    return np.frombuffer((ctypes.c_uint8 * size).from_address(int(call(driver.cuMemHostAlloc, size, 0))), np.uint8)


def _event(timed: bool = False) -> Any:
    return call(driver.cuEventCreate, 0 if timed else driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)


class _Slot:
    """Where one piece of an upload waits: in pinned memory, and on the card if the bus is free before its turn."""

    def __init__(self, card: "RealCard") -> None:
        self.host, self.device, self.event = _pinned(SLOT_BYTES), card.allocate(SLOT_BYTES), _event()
        self.address = self.host.ctypes.data


class RealCard:
    def __init__(self, index: int) -> None:
        name, self.chip, _ = describe_card(index)
        self.name = f"GPU {index}: {name}"
        self._context = call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, index))
        self._enter()
        apart = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self.stream, self._side, self._bus = (call(driver.cuStreamCreate, apart) for _ in range(3))
        self._signal = _event()
        self._flag, self._landing = _pinned(4), _pinned(SLOT_BYTES)
        self._functions: dict[Job, Any] = {}
        self._slots: list[_Slot] = []  # Released ones, oldest first.
        self._held: list[tuple[_Slot, Pointer, int]] = []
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
        owner = _Owned()
        weakref.finalize(owner, self._free, driver.cuMemFree, address).atexit = False
        return Buffer(int(address), owner)

    def _free(self, function: Any, handle: Any) -> None:
        """A collection can strike on any thread, with another card's context current."""
        driver.cuCtxPushCurrent(self._context)
        function(handle)
        driver.cuCtxPopCurrent()

    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        """While the card computes, the bytes travel to a slot on it, and are moved to their place before the next run."""
        self._enter()
        data = array.reshape(-1).view(np.uint8)
        for start in range(0, len(data), SLOT_BYTES):
            piece, place, slot = data[start:][:SLOT_BYTES], Pointer(target.buffer, target.offset + start), self._slot()
            if self._busy or self._held:
                slot.host[: len(piece)] = piece
                call(driver.cuMemcpyHtoDAsync, slot.device.address, slot.address, len(piece), self._bus)
                call(driver.cuEventRecord, slot.event, self._bus)
                self._held.append((slot, place, len(piece)))
            else:
                for at in range(0, len(piece), SIP_BYTES):
                    sip = piece[at : at + SIP_BYTES]
                    slot.host[at : at + len(sip)] = sip
                    call(driver.cuMemcpyHtoDAsync, place.address + at, slot.address + at, len(sip), self.stream)
                self._retire(slot)

    def _slot(self) -> _Slot:
        if self._slots:
            if len(self._slots) + len(self._held) >= MOST_SLOTS:
                call(driver.cuEventSynchronize, self._slots[0].event)
            if driver.cuEventQuery(self._slots[0].event)[0] == driver.CUresult.CUDA_SUCCESS:
                return self._slots.pop(0)
        slot = _Slot(self)
        self._retire(slot)  # The bus must not overtake the zeroing of the slot's memory.
        call(driver.cuStreamWaitEvent, self._bus, slot.event, 0)
        return self._slots.pop()

    def _retire(self, slot: _Slot) -> None:
        call(driver.cuEventRecord, slot.event, self.stream)
        self._slots.append(slot)

    def holds_upload_to(self, buffer: Buffer) -> bool:
        return any(place.buffer is buffer for _, place, _ in self._held)

    def release_uploads(self) -> None:
        self._enter()
        for slot, place, size in self._held:
            call(driver.cuStreamWaitEvent, self.stream, slot.event, 0)
            call(driver.cuMemcpyDtoDAsync, place.address, slot.device.address, size, self.stream)
            self._retire(slot)
        self._held.clear()

    def download(self, source: Pointer, count: int) -> NDArray[Any]:
        self._enter()
        data = np.empty(count * ITEM_BYTES[source.dtype], np.uint8)
        for start in range(0, len(data), SLOT_BYTES):
            piece = data[start:][:SLOT_BYTES]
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
        items = list(chain(*sequences))
        self._prepare(chain(*(item.kernels if isinstance(item, Branch) else [item] for item in items)))
        return [partial(self._launch_graph, self._capture(partial(self._issue, sequence))) for sequence in sequences]

    def _issue(self, sequence: Sequence[Kernel | Branch]) -> None:
        forked = False
        for item in [*sequence, Branch()]:
            if not isinstance(item, Branch):
                self._launch(item, self.stream)
                continue
            if forked:
                self._order(self._side, self.stream)
            if forked := bool(item.kernels):
                self._order(self.stream, self._side)
            for kernel in item.kernels:
                self._launch(kernel, self._side)

    def _order(self, first: Any, second: Any) -> None:
        call(driver.cuEventRecord, self._signal, first)
        call(driver.cuStreamWaitEvent, second, self._signal, 0)

    def time(self, sequences: Sequence[Sequence[Kernel]]) -> list[float]:
        """Events in the graph itself keep the host's launch overhead out of the figures."""
        self._prepare(chain(*sequences))
        events = [_event(timed=True) for _ in range(len(sequences) + 1)]

        def issue() -> None:
            for kernels, event in zip([(), *sequences], events, strict=True):
                self._issue(kernels)
                call(
                    driver.cuEventRecordWithFlags,
                    event,
                    self.stream,
                    driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL,
                )

        graph = self._capture(issue)
        self._launch_graph(graph)
        self.wait()
        seconds = [call(driver.cuEventElapsedTime, *pair) / 1000 for pair in pairwise(events)]
        for event in events:
            call(driver.cuEventDestroy, event)
        return seconds

    def _prepare(self, kernels: Iterable[Kernel]) -> None:
        self._enter()
        jobs = dict.fromkeys(job_for(kernel, self.chip.capability)[0] for kernel in kernels)
        missing = [job for job in jobs if job not in self._functions]
        for job, cubin in zip(missing, machine_code(missing), strict=True):
            function = call(driver.cuModuleGetFunction, call(driver.cuModuleLoadData, cubin), b"kernel")
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call(driver.cuFuncSetAttribute, function, limit, self.chip.shared_bytes)
            self._functions[job] = function

    def _launch(self, kernel: Kernel, stream: Any) -> None:
        job, words = job_for(kernel, self.chip.capability)
        values = np.array([self._flag.ctypes.data, *addresses(words)], np.int64)
        assert all(type(word) is Pointer or -(2**31) <= word < 2**31 for word in words)
        places = values.ctypes.data + 8 * np.arange(len(values))
        settings = driver.CUlaunchConfig()
        settings.gridDimX, settings.gridDimY, settings.gridDimZ = kernel.blocks
        settings.blockDimX, settings.blockDimY, settings.blockDimZ = kernel.threads, 1, 1
        settings.sharedMemBytes, settings.hStream = kernel.shared_bytes, stream
        if self.chip.capability >= (9, 0) and EARLY:
            early = driver.CUlaunchAttribute()
            early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            settings.attrs, settings.numAttrs = [early], 1
        call(driver.cuLaunchKernelEx, settings, self._functions[job], places.ctypes.data, 0)

    def _capture(self, issue: Callable[[], None]) -> "_Owned":
        call(driver.cuStreamBeginCapture, self.stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            issue()
        finally:
            graph = call(driver.cuStreamEndCapture, self.stream)
        owner = _Owned(call(driver.cuGraphInstantiate, graph, 0))
        call(driver.cuGraphDestroy, graph)
        weakref.finalize(owner, self._free, driver.cuGraphExecDestroy, owner.handle).atexit = False
        return owner

    def _launch_graph(self, graph: "_Owned") -> None:
        call(driver.cuGraphLaunch, graph.handle, self.stream)
        self._busy = True


class _Owned:
    """Something on the card, which is given back once this is collected."""

    def __init__(self, handle: Any = None) -> None:
        self.handle = handle
