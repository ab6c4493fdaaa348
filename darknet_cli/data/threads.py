"""Prefetching: an ordered, bounded map over a thread pool, for everything that streams images."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import cv2

from darknet_cli.cores import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# Beyond this, threads only queue for the GIL.
_MAX_THREADS = 16

_lock = threading.Lock()
_saved_counts: list[int] = []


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
    pending: deque[Future[Result]] = deque()
    with opencv_pool_off():
        pool = ThreadPoolExecutor(threads, "darknet-loader")
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def opencv_pool_off() -> Iterator[None]:
    """Keep OpenCV's threads from competing with ours. The setting is global, so the last user restores it."""
    with _lock:
        _saved_counts.append(cv2.getNumThreads())
        cv2.setNumThreads(1)
    try:
        yield
    finally:
        with _lock:
            cv2.setNumThreads(_saved_counts.pop())
