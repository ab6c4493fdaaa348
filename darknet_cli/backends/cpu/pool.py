"""The threads that run tables of steps."""

import ctypes
import os
import sys
import threading

import numpy as np

from darknet_cli.backends.cpu import scheduler
from darknet_cli.backends.cpu.native import Library, Table
from darknet_cli.backends.cpu.step import Step, allocate

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)


class Pool:
    """The caller is one of the threads. Calls from several threads take turns."""

    def __init__(self, threads: int, library: Library) -> None:
        self.threads, self._library = threads, library
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._turn = threading.Lock()
        self._gates: list[threading.Lock] | None = None
        self._scratch_bytes = -1

    def _start(self) -> list["threading.Lock"]:
        self._board = allocate(scheduler.STRETCHES + self.threads * scheduler.STRETCH_BYTES)
        self._words = np.ndarray(scheduler.UNFINISHED // 8, np.int64, self._board.owner)
        if sys.platform == "win32":
            nap, length = ctypes.windll.kernel32.Sleep, 0
        else:
            nap, length = ctypes.CDLL(None).usleep, scheduler.NAP_MICROSECONDS
        team = scheduler.Team(self._board.address, self.threads, ctypes.cast(nap, ctypes.c_void_p).value or 0, length)
        self._loop = Table([Step(scheduler.work, team, 1)], self._library)
        function, self._team, _ = self._loop.rows[0].tolist()
        self._work = _KERNEL(function)
        gates = [threading.Lock() for _ in range(1, self.threads)]
        for number, gate in enumerate(gates, 1):
            threading.Thread(target=self._help, args=(number, gate), name=f"darknet-{number}", daemon=True).start()
        return gates

    def _join_in(self, number: int) -> None:
        unused_result = self._board.address + scheduler.UNFINISHED - 8
        self._work(unused_result, unused_result, self._team, number, 0)

    def _help(self, number: int, gate: "threading.Lock") -> None:
        while gate.acquire():
            self._join_in(number)

    def run(self, table: Table, rows: range) -> None:
        if not rows:
            return
        with self._turn:
            if self._gates is None:
                self._gates = self._start()
            if 4 * table.scratch > self._scratch_bytes:
                self._scratch_bytes = (4 * table.scratch // 4096 + 1) * 4096
                self._scratch = allocate(self.threads * self._scratch_bytes)
            first, end = (table.address + row * scheduler.ROW_BYTES for row in (rows.start, rows.stop))
            self._words[: scheduler.RUNNING // 8 + 1] = first, end, self._scratch.address, self._scratch_bytes, 1
            for gate in self._gates:
                if gate.locked():
                    gate.release()
            self._join_in(0)
