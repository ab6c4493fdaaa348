"""Deferring SIGINT, SIGTERM, SIGHUP and Windows' Ctrl-Break until the run can save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


class Interrupts:
    """Inside this context, a signal only sets `received`, and takes effect on leaving. A second Ctrl-C never waits."""

    def __init__(self) -> None:
        self.received = 0
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                    self._earlier[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        if self.received and not failure:
            signal.raise_signal(self.received)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """For long work during which nothing is unsaved."""
        self.__exit__(None)
        yield
        self.__enter__()

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number
