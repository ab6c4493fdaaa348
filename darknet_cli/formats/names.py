"""Class names: one per line, in the order of the class ids."""

import unicodedata
from collections.abc import Iterable

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.formats.text import PathName, read_lines, without_comment

# Beside labels that `-save_labels` wrote for only some of a network's classes, this file names those.
KEPT_CLASSES = "classes.kept"


def read_names(path: PathName) -> list[str]:
    # A lone # is a class of models that read characters.
    names = [name for _, line in read_lines(path) if (name := line if line == "#" else without_comment(line))]
    if not names:
        raise DarknetError("the file holds no class names; write one per line", path)
    return [unicodedata.normalize("NFC", name) for name in names]


def write_names(path: PathName, names: Iterable[str]) -> None:
    names = list(names)
    for name in names:
        if name != "#" and (name != without_comment(name.strip()) or len(name.splitlines()) != 1):
            raise DarknetError(f"the class name {name!r} would not be read back as it is; rename the class", path)
    write_atomically(path, "".join(f"{name}\n" for name in names))
