"""Prefetching: an ordered, bounded map over a thread pool, for everything that streams images."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any, NoReturn, TypeVar

import cv2

from darknet_cli.cores import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# Beyond this, threads only queue for the GIL.
_MAX_THREADS = 16

_lock = threading.RLock()  # The garbage collector may close an abandoned `prefetch` while this is held.
_users: set[object] = set()
_saved_count: list[int] = []  # OpenCV's own number of threads, while its pool is off.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def pool_size(threads: int | None) -> int:
    """The size of a pool that may use so many threads. As in `Device`, None stands for all cores."""
    return min(threads or usable_cores(), _MAX_THREADS)


def prefetch(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None, ahead: int | None = None
) -> Generator[Result, None, None]:
    """Yield `function(item)` for each item in order, with at most `ahead` results waiting or under way.

    `items` is advanced in the caller's thread. An exception is raised where its result was due, and ends the map.
    """
    threads = pool_size(threads)
    ahead = ahead or 2 * threads
    pending: deque[SimpleQueue[Callable[[], Result]]] = deque()
    pool = _Pool(threads)
    close = weakref.finalize(pool, pool.close)  # At the latest as the interpreter exits.
    with opencv_pool_off():
        try:
            for item in items:
                pending.append(pool.submit(partial(function, item)))
                if len(pending) > ahead:
                    yield pending.popleft().get()()
            while pending:
                yield pending.popleft().get()()
        finally:
            close()


class _Pool:
    """A thread pool on `SimpleQueue`, which is atomic. Ctrl-C can leave a ThreadPoolExecutor's locks held for good."""

    def __init__(self, size: int) -> None:
        self._size, self._is_closed, self._threads = size, False, list[threading.Thread]()
        self._jobs: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[Any]] | None] = SimpleQueue()

    def submit(self, work: Callable[[], Result]) -> SimpleQueue[Callable[[], Result]]:
        """The queue gets a function that returns the result, or raises its exception."""
        if len(self._threads) < self._size:
            (thread := threading.Thread(target=self._serve, name="darknet-loader", daemon=True)).start()
            self._threads.append(thread)
        reply: SimpleQueue[Callable[[], Result]] = SimpleQueue()
        self._jobs.put((work, reply))
        return reply

    def close(self) -> None:
        """Wait for the jobs that have begun, and drop the others."""
        self._is_closed = True
        for _ in range(self._size):
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while (job := self._jobs.get()) and not self._is_closed:
            job[1].put(_outcome(job[0]))


def _outcome(work: Callable[[], Result]) -> Callable[[], Result]:
    try:
        result = work()
    except BaseException as error:
        return partial(_raise, error)
    return lambda: result


def _raise(error: BaseException) -> NoReturn:
    raise error


@contextmanager
def opencv_pool_off() -> Iterator[None]:
    """Keep OpenCV's threads from competing with ours. The setting is global, so the last user restores it.

    A count of 0 only bypasses OpenCV's pool. A count of 1 would join its threads, and so hang in a forked child.
    """
    user = object()
    try:
        with _lock:
            _users.add(user)
            if (count := cv2.getNumThreads()) > 1:
                _saved_count[:] = [count]
                cv2.setNumThreads(0)
        yield
    finally:
        with _lock:
            _users.discard(user)
            if _saved_count and not _users:
                cv2.setNumThreads(_saved_count.pop())
