"""JSON arrays that are written as they grow."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from darknet_cli.formats.paths import as_text
from darknet_cli.tasks.file_names import protect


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

    protect(path, ".json", b"[\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(b"[\n")
        try:
            yield append
        finally:
            file.write(ending)
