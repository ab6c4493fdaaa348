"""Compiler processes. They use every core, and keep Numba's memory and settings out of the program that runs."""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from darknet_cli.backends.compilation.jobs import Job, key_of
from darknet_cli.cores import usable_cores
from darknet_cli.errors import DarknetError
from darknet_cli.progress import note, progress

MOST_WORKERS = 12
IDLE_SECONDS = 20  # A worker takes a second to start, and one plan is often followed by another.

_idle: dict[Hashable, list["_Worker"]] = defaultdict(list)  # By target: a worker's Numba is set up for one.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class _Worker:
    def __init__(self, idle: list["_Worker"]) -> None:
        self.idle = idle
        # Numba optimises every helper by itself; once, after inlining, is much quicker.
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_OPT": "0"}
        environment.pop("NUMBA_DISABLE_JIT", None)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            # Ctrl-C is the parent's to handle; a worker ends when its input does. The second setting is for Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.retirement = threading.Timer(IDLE_SECONDS, self.retire)

    def compile(self, job: Job) -> bytes:
        assert self.process.stdin and self.process.stdout
        self.retirement.cancel()
        try:
            self.process.stdin.write(pickle.dumps((key_of(job), job)))
            self.process.stdin.flush()
            answer: bytes | str | None = pickle.load(self.process.stdout)
        except (EOFError, OSError):  # Windows reports a broken pipe as EINVAL.
            raise DarknetError(f"the kernel compiler stopped with status {self.process.wait()}") from None
        self.retirement = threading.Timer(IDLE_SECONDS, self.retire)
        self.retirement.daemon = True
        self.idle.append(self)
        self.retirement.start()
        if answer is None:
            raise DarknetError("darknet-cli or Numba was changed while this command ran; start it again")
        if isinstance(answer, str):
            raise RuntimeError(f"a kernel did not compile:\n{answer}")
        return answer

    def retire(self) -> None:
        try:
            self.idle.remove(self)
        except ValueError:
            return  # It has just been given work.
        self.process.communicate()


def _compile(job: Job) -> bytes:
    idle = _idle[job.compiler, job.target]
    try:
        worker = idle.pop()
    except IndexError:
        worker = _Worker(idle)
    return worker.compile(job)


def compile_all(jobs: Sequence[Job]) -> Iterator[tuple[Job, bytes]]:
    note(f"Compiling {len(jobs)} kernel{'s' * (len(jobs) > 1)} for this machine; later runs reuse the result.")
    threads = ThreadPoolExecutor(min(usable_cores(), MOST_WORKERS))
    try:
        yield from progress(zip(jobs, threads.map(_compile, jobs), strict=True), total=len(jobs), unit="kernel")
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def serve() -> None:
    """A worker's main loop: jobs in, code or a traceback out. None says that the sources are no longer the same."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        try:
            key, job = pickle.load(sys.stdin.buffer)
            answer = import_module(job.compiler).compile_kernel(job) if key == key_of(job) else None
        except Exception:
            answer = traceback.format_exc()
        try:
            answers.write(pickle.dumps(answer))
            answers.flush()
        except OSError:
            break
    os._exit(0)
