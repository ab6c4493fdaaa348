"""Text as people save it: UTF-8 or UTF-16, with or without a byte-order mark, with any line ending."""

import codecs
import io
import itertools
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from darknet_cli.errors import DarknetError

PathName = str | os.PathLike[str]

MAX_FILE_BYTES = 1 << 30
MAX_LINE_LENGTH = 1_000_000

_COMMENT = re.compile(r"(?:^|\s)#(?!\d)")


def read_bytes(path: PathName) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path costs as much as a small read)
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise DarknetError(f"the file is larger than the limit of {MAX_FILE_BYTES >> 30} GiB", path)
            return file.readall()
    except FileNotFoundError:
        raise DarknetError("no such file", path) from None
    except OSError as error:
        raise DarknetError(f"cannot read the file: {error.strerror}", path) from None
    except ValueError:
        raise DarknetError(f"{str(path)[:80]!r} is not a file name") from None


def read_text(path: PathName, errors: str = "strict") -> str:
    data = read_bytes(path)
    with _decoding(path):
        return data.decode(json.detect_encoding(data), errors)


def read_lines(path: PathName, errors: str = "strict") -> Iterator[tuple[int, str]]:
    """The number and text of each line that is not blank, without its outer blanks."""
    for number, line in enumerate(io.StringIO(read_text(path, errors), newline=None), 1):
        if len(line) > MAX_LINE_LENGTH:
            raise DarknetError(f"the line is longer than the limit of {MAX_LINE_LENGTH:,} characters", path, number)
        if line := line.strip():
            yield number, line


def stream_bursts(stream: io.BufferedIOBase, name: str = "standard input") -> Iterator[list[str]]:
    """The lines of a pipe or terminal that are not blank, in the groups in which they arrive. No group is empty."""
    chunks = iter(lambda: stream.read1(1 << 16), b"")
    first = next(chunks, b"")
    pending = ""
    with _decoding(name):
        for text in codecs.iterdecode(itertools.chain([first], chunks if first else []), json.detect_encoding(first)):
            *lines, pending = re.split(r"[\r\n]", pending + text)
            if burst := list(filter(None, map(str.strip, lines))):
                yield burst
            if len(pending) > MAX_LINE_LENGTH:
                raise DarknetError(f"a line is longer than the limit of {MAX_LINE_LENGTH:,} characters", name)
    if pending.strip():
        yield [pending.strip()]


def without_comment(line: str) -> str:
    """Cut at a # that begins a word. `C#` and `pen #2` hold no comment."""
    return _COMMENT.split(line, maxsplit=1)[0].rstrip() if "#" in line else line


@contextmanager
def _decoding(path: PathName) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise DarknetError(
            "this is not UTF-8 or UTF-16 text. If it is the right file, save it as UTF-8", path
        ) from None
