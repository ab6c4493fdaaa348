"""`-log FILE`: a copy of everything that a command prints."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import click

# A flag whose file name was forgotten takes the next word.
_INPUTS = ".cfg", ".data", ".names", ".weights", ".yaml"


class _Tee:
    def __init__(self, stream: TextIO, log: TextIO) -> None:
        self._stream, self.log = stream, log

    def write(self, text: str) -> int:
        self.log.write(text)
        return self._stream.write(text)

    def isatty(self) -> bool:
        """A log wants Darknet's lines, which a terminal's progress bar would replace."""
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def start_log(ctx: click.Context, option: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    if path.suffix.lower() in _INPUTS:
        raise click.BadParameter(f"{path} is no log file; give the log's name after -log")
    try:
        log = path.open("a", buffering=1, encoding="utf-8", errors="surrogateescape")
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from None
    sys.stdout, sys.stderr = _Tee(sys.stdout, log), _Tee(sys.stderr, log)


@contextmanager
def closing_log() -> Iterator[None]:
    """Around the whole command, as Click prints an error only after it has closed its contexts."""
    streams = sys.stdout, sys.stderr
    try:
        yield
    finally:
        if isinstance(tee := sys.stderr, _Tee):
            sys.stdout, sys.stderr = streams
            tee.log.close()
