"""File names made from users' text, and names that must not be overwritten."""

import re
from collections import Counter
from pathlib import Path

from darknet_cli.errors import DarknetError
from darknet_cli.formats.paths import as_file_name, as_text

# What some file system or other reads as a separator, a drive, a wildcard or a device.
_SPECIAL = re.compile(r'[\x00-\x1f/\\:*?"<>|]')
_RESERVED = re.compile(r"\.*|(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.IGNORECASE)
_LONGEST = 200  # In bytes, leaving room for an ending within the usual limit of 255.


class FileNames:
    """Turns texts into plain names within one folder, all different, even where the file system ignores case."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def take(self, text: str) -> str:
        plain = _SPECIAL.sub("_", as_text(text).encode(errors="replace")[:_LONGEST].decode(errors="ignore"))
        name = plain = f"_{plain}" if _RESERVED.fullmatch(plain) else plain
        while self._uses[name.casefold()]:
            self._uses[plain.casefold()] += 1
            name = f"{plain}-{self._uses[plain.casefold()]}"
        self._uses[name.casefold()] = 1
        return as_file_name(name)


def protect(path: Path, suffix: str, first_line: bytes = b"") -> None:
    """Results replace only a file with their own suffix or first line.

    A flag whose file name was forgotten takes the next word, which may be the weights, a list or the video.
    """
    if path.suffix.lower() != suffix and path.is_file() and not path.is_symlink():  # /dev/stdout is a link.
        with path.open("rb") as file:
            if file.readline(len(first_line) + 1) not in (first_line, b""):
                raise DarknetError(f"the results would replace this file; name a {suffix} file for them", path)
