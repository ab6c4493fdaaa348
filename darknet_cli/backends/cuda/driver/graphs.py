"""Loading cubins, and recording their launches as CUDA graphs by stream capture."""

import gc
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from cuda.bindings import driver

from darknet_cli.backends.compilation.cache import machine_code
from darknet_cli.backends.compilation.jobs import Job
from darknet_cli.backends.compilation.signature import addresses
from darknet_cli.backends.cuda.driver.calls import Owned, call, new_event, new_stream, stream_wait
from darknet_cli.backends.cuda.gpu import Branch, GpuSpec
from darknet_cli.backends.cuda.jobs import job_for
from darknet_cli.backends.cuda.kernels.threads import Kernel
from darknet_cli.kernels.lang.memory import Pointer


class GraphCapture:
    def __init__(self, spec: GpuSpec, flag_address: int) -> None:
        self._spec, self._flag_address = spec, flag_address
        self._main, self._side, self._event = new_stream(), new_stream(), new_event()
        self._functions: dict[Job, Any] = {}

    def load(self, items: Iterable[Kernel | Branch]) -> None:
        """Compile or fetch all these kernels at once."""
        kernels = chain(*(item.kernels if isinstance(item, Branch) else [item] for item in items))
        jobs = dict.fromkeys(job_for(kernel, self._spec)[0] for kernel in kernels)
        missing = [job for job in jobs if job not in self._functions]
        for job, cubin in zip(missing, machine_code(missing), strict=True):
            function = call(driver.cuModuleGetFunction, call(driver.cuModuleLoadData, cubin), b"kernel")
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call(driver.cuFuncSetAttribute, function, limit, self._spec.shared_bytes)
            self._functions[job] = function

    def record(self, sequence: Sequence[Any]) -> Owned:
        """The graph of loaded kernels, branches, and events that note the time."""
        collecting = gc.isenabled()
        gc.disable()  # Freeing another program's memory would wait for the GPU, which spoils a capture.
        call(driver.cuStreamBeginCapture, self._main, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            self._issue(sequence)
        finally:
            graph = driver.cuStreamEndCapture(self._main)[1]
            if collecting:
                gc.enable()
        executable = Owned(call(driver.cuGraphInstantiate, graph, 0), driver.cuGraphExecDestroy)
        call(driver.cuGraphDestroy, graph)
        return executable

    def _issue(self, sequence: Sequence[Any]) -> None:
        forked = False
        for item in [*sequence, Branch()]:
            if isinstance(item, Kernel):
                self._launch(item, self._main)
            elif isinstance(item, Branch):
                if forked:
                    stream_wait(self._side, self._main, self._event)
                if forked := bool(item.kernels):
                    stream_wait(self._main, self._side, self._event)
                for kernel in item.kernels:
                    self._launch(kernel, self._side)
            else:
                visible = driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL
                call(driver.cuEventRecordWithFlags, item, self._main, visible)

    def _launch(self, kernel: Kernel, stream: Any) -> None:
        job, words = job_for(kernel, self._spec)
        assert all(type(word) is Pointer or -(2**31) <= word < 2**31 for word in words)
        values = np.array([self._flag_address, *addresses(words)], np.int64)  # An int32 parameter reads the low half.
        places = values.ctypes.data + 8 * np.arange(len(values))
        settings = driver.CUlaunchConfig()
        settings.gridDimX, settings.gridDimY, settings.gridDimZ = kernel.blocks
        settings.blockDimX, settings.blockDimY, settings.blockDimZ = kernel.threads, 1, 1
        settings.sharedMemBytes, settings.hStream = kernel.shared_bytes, stream
        if self._spec.has_dependent_launch:  # The kernel itself then waits for the previous kernel's writes.
            early = driver.CUlaunchAttribute()
            early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            settings.attrs, settings.numAttrs = [early], 1
        call(driver.cuLaunchKernelEx, settings, self._functions[job], places.ctypes.data, 0)
