"""Loading compiled kernels, and laying steps out as a table that native code can walk."""

import os
import threading
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from darknet_cli.backends.compilation.cache import Job, key_of, machine_code
from darknet_cli.backends.compilation.signature import Signature, addresses, split
from darknet_cli.backends.cpu.isa import Machine
from darknet_cli.backends.cpu.step import Step
from darknet_cli.kernels.lang.memory import Buffer

COMPILER = "darknet_cli.backends.cpu.compiler"


class Library:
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


class Table:
    """A row for each step, ready to run."""

    def __init__(self, steps: Sequence[Step], library: Library) -> None:
        words: list[Any] = []
        starts, signatures = [], []
        for step in steps:
            starts.append(len(words))
            signatures.append(split((step.kernel, step.arguments), words))
        self.scratch = max((step.scratch for step in steps), default=0)
        self._starts = np.array(starts, np.int64)
        self.rows = np.zeros((len(steps), 3), np.int64)
        self.rows[:, 0] = library.functions(signatures)
        self.rows[:, 2] = [step.tasks for step in steps]
        self._point_at(words)

    def moved(self, buffers: Mapping[Buffer, Buffer]) -> "Table":
        table = copy(self)
        table.rows = self.rows.copy()
        table._point_at([word if isinstance(word, int) else word.moved(buffers) for word in self._arguments])
        return table

    def _point_at(self, words: list[Any]) -> None:
        self._arguments = words  # They keep their buffers alive.
        self._words = np.array(addresses(words), np.int64)
        self.rows[:, 1] = self._words.ctypes.data + 8 * self._starts
        self.address: int = self.rows.ctypes.data
