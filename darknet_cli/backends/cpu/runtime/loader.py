"""The object loader: links compiled kernels into this process with MCJIT."""

import os
import threading
from collections.abc import Sequence

import llvmlite.binding as llvm

from darknet_cli.backends.compilation.cache import machine_code
from darknet_cli.backends.compilation.jobs import Job, key_of
from darknet_cli.backends.compilation.signature import Signature
from darknet_cli.backends.cpu.isa import Machine

COMPILER = "darknet_cli.backends.cpu.codegen.compiler"


class KernelLoader:
    """The kernels loaded so far. They are never unloaded, since an idle thread may still be leaving one."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine.target())
        self._functions: dict[Signature, int] = {}
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    def functions(self, signatures: Sequence[Signature]) -> list[int]:
        with self._lock:
            missing = [signature for signature in dict.fromkeys(signatures) if signature not in self._functions]
            jobs = [Job(COMPILER, self._machine, signature) for signature in missing]
            for code in machine_code(jobs):
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            for job in jobs:
                self._functions[job.signature] = self._engine.get_function_address(f"kernel_{key_of(job)}")
            return [self._functions[signature] for signature in signatures]
