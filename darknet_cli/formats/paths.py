"""Finding the file that a line of text names."""

# Lists hold millions of paths, and `os.path` is several times as fast as `pathlib`.
# ruff: noqa: PTH109, PTH110, PTH111, PTH112, PTH118, PTH119, PTH120

import os
import re
from collections.abc import Iterator
from functools import lru_cache

from darknet_cli.formats.text import PathName

# Starts a path that leads from the file that names it, whatever the working folder holds. It is still a plain
# relative path to the C program, and one that nobody types.
BESIDE = "././"

_DRIVE = re.compile(r"[A-Za-z]:/")


def locate(text: str, named_in: PathName | None = None) -> str:
    """The first reading of `text` that exists, or else the plainest, for the caller to report or create.

    A relative path is tried from the working folder and then from the folder of the file that names it.
    """
    if named_in is not None and text.startswith(BESIDE):
        # In full and without `..`, as the folders in an image's path decide where its labels are.
        folder = _real(os.path.join(os.getcwd(), os.path.dirname(named_in)))
        return os.path.normpath(os.path.join(folder, as_file_name(text.removeprefix(BESIDE))))
    if os.path.exists(text):
        return text
    text = as_file_name(text)
    if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    plain = text.replace("\\", "/")
    if plain.startswith("~") and "\0" not in plain:
        plain = os.path.expanduser(plain)
    return next(filter(os.path.exists, _readings(text, plain, named_in)), plain)


@lru_cache(maxsize=16)
def _real(folder: str) -> str:
    return os.path.realpath(folder)


def as_file_name(text: str) -> str:
    """The name that is this text in UTF-8, whatever the locale."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def as_text(name: str) -> str:
    """In an ASCII locale, Python escapes a name's other bytes. This reads them as UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="surrogateescape")


def _readings(text: str, plain: str, named_in: PathName | None) -> Iterator[str]:
    yield plain
    if named_in is None:
        # A terminal escapes the blanks in the name of a file that is dropped on it.
        yield re.sub(r"\\(.)", r"\1", text)
        return
    folder = os.path.dirname(named_in)
    yield os.path.join(folder, plain)
    if plain.startswith("data/"):
        # CVAT writes its paths as if the export were unpacked into a folder of that name.
        yield os.path.join(folder, plain.removeprefix("data/"))
    parts = plain.rstrip("/").split("/")
    if is_foreign(plain):
        # Only the end of the path can still be true. A list may lie in a subfolder of its own.
        yield from (os.path.join(folder, *parts[start:]) for start in range(1, len(parts)))
        above = os.path.dirname(_real(os.path.join(os.getcwd(), folder)))
        yield from (os.path.join(above, *parts[start:]) for start in range(1, len(parts) - 1))
    elif (own := os.path.basename(_real(os.path.join(os.getcwd(), folder)))) in parts[:-1] and parts[0]:
        # It was written for a working folder further up.
        yield from (os.path.join(folder, *parts[at + 1 :]) for at, part in enumerate(parts[:-1]) if part == own)


def is_foreign(path: str) -> bool:
    """Whether this is a full path from another machine: not even its folder is here."""
    path = path.replace("\\", "/").rstrip("/")
    return bool(path.startswith("/") or _DRIVE.match(path)) and not os.path.isdir(os.path.dirname(path))
