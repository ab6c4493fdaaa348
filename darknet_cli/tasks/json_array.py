"""JSON arrays that are written as they grow."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from darknet_cli.errors import DarknetError
from darknet_cli.formats.paths import as_text


def json_string(text: str) -> bytes:
    # A file name that is not valid text holds lone surrogates, whose Python escape is JSON's too.
    return json.dumps(as_text(text), ensure_ascii=False).encode(errors="backslashreplace")


@contextmanager
def open_json_array(
    path: Path, separator: bytes = b", \n", ending: bytes = b"\n]"
) -> Iterator[Callable[[bytes], None]]:
    """Gives a function that appends items. However the block ends, the array is closed and keeps what it has."""
    pending = b""

    def append(items: bytes) -> None:
        nonlocal pending
        if items:
            file.write(pending + items)
            file.flush()  # Scripts follow the file while it grows.
            pending = separator

    _protect(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(b"[\n")
        try:
            yield append
        finally:
            file.write(ending)


def _protect(path: Path) -> None:
    """A flag whose file name was forgotten takes the next word, which may be the weights or a list."""
    if path.suffix.lower() != ".json" and path.is_file() and not path.is_symlink():  # /dev/stdout is a link.
        with path.open("rb") as file:
            if file.readline(4) not in (b"[\n", b""):
                raise DarknetError("the results would replace this file; name a .json file for them", path)
