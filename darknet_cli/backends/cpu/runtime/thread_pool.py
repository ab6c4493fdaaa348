"""The thread pool: Python threads that enter the native scheduler, and block on a lock between runs."""

import ctypes
import os
import sys
import threading

import numpy as np

from darknet_cli.backends.cpu.runtime import scheduler
from darknet_cli.backends.cpu.runtime.loader import KernelLoader
from darknet_cli.backends.cpu.runtime.memory import allocate
from darknet_cli.backends.cpu.runtime.step import Step
from darknet_cli.backends.cpu.runtime.step_table import StepTable

PAGE_BYTES = 4096  # Each thread has whole pages of scratch memory.
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 5)


class ThreadPool:
    """The caller is one of the threads. Calls from several threads take turns."""

    def __init__(self, threads: int, loader: KernelLoader) -> None:
        self.threads, self._loader = threads, loader
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._wakeups: list[threading.Lock] | None = None
        self._scratch_bytes = -1

    def _start(self) -> list["threading.Lock"]:
        self._state = allocate(scheduler.QUEUES + self.threads * scheduler.QUEUE_BYTES)
        self._words = np.ndarray(scheduler.UNFINISHED // 8, np.int64, self._state.owner)
        if sys.platform == "win32":
            # The shortest sleep is one or two milliseconds, so a thread first spins about that long.
            ctypes.windll.winmm.timeBeginPeriod(1)
            sleep, length, spins = ctypes.windll.kernel32.Sleep, 1, 10 * scheduler.SPINS
        else:
            sleep, length, spins = ctypes.CDLL(None).usleep, scheduler.SLEEP_MICROSECONDS, scheduler.SPINS
        args = scheduler.SchedulerArgs(
            self._state.address, self.threads, ctypes.cast(sleep, ctypes.c_void_p).value or 0, length, spins
        )
        self._loop = StepTable([Step(scheduler.worker_loop, args, 1)], self._loader)
        function, self._args, _ = self._loop.rows[0].tolist()
        self._work = _KERNEL(function)
        wakeups = [threading.Lock() for _ in range(1, self.threads)]
        for thread, wakeup in enumerate(wakeups, 1):
            wakeup.acquire()
            threading.Thread(target=self._worker, args=(thread, wakeup), name=f"darknet-{thread}", daemon=True).start()
        return wakeups

    def _enter_scheduler(self, thread: int) -> None:
        unused_result = self._state.address + scheduler.UNFINISHED - 8
        self._work(unused_result, unused_result, self._args, thread, 0)

    def _worker(self, thread: int, wakeup: "threading.Lock") -> None:
        while wakeup.acquire():
            self._enter_scheduler(thread)

    def run(self, table: StepTable, rows: range) -> None:
        if not rows:
            return
        with self._lock:
            if self._wakeups is None:
                self._wakeups = self._start()
            if 4 * table.scratch > self._scratch_bytes:
                size = (4 * table.scratch // PAGE_BYTES + 1) * PAGE_BYTES
                self._scratch, self._scratch_bytes = allocate(self.threads * size), size
            first, end = (table.address + row * scheduler.ROW_BYTES for row in (rows.start, rows.stop))
            try:
                self._words[: scheduler.RUNNING // 8 + 1] = first, end, self._scratch.address, self._scratch_bytes, 1
                for wakeup in self._wakeups:
                    if wakeup.locked():
                        wakeup.release()
                self._enter_scheduler(0)
            except BaseException:  # Ctrl-C strikes before or after the run. The workers must not wait for it.
                self._words[scheduler.RUNNING // 8] = 0
                raise
