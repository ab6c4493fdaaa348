"""Class hierarchies (.tree) and the tables that translate a data set's classes into a network's (.map)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.text import PathName, read_lines

_MAX_DIGITS = 9


class Tree(NamedTuple):
    """Parents precede their children. A softmax group is a run of consecutive nodes with the same parent."""

    names: list[str]
    parents: NDArray[np.int32]  # −1 for a root.

    @property
    def group_starts(self) -> NDArray[np.int32]:
        """The first node of each group, and then the number of nodes."""
        return np.flatnonzero(np.diff(self.parents, prepend=-2, append=-2)).astype(np.int32)

    @property
    def groups(self) -> NDArray[np.int32]:
        """The group of each node."""
        sizes = np.diff(self.group_starts)
        return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)

    @property
    def leaves(self) -> NDArray[np.bool_]:
        return ~np.isin(np.arange(len(self.parents)), self.parents)


def read_tree(path: PathName) -> Tree:
    names: list[str] = []
    parents: list[int] = []
    for number, line in read_lines(path):
        *name, last = line.rsplit(maxsplit=1)
        if not name or not (last == "-1" or (_is_index(last) and int(last) < len(names))):
            message = "a node is `name parent`, and the parent is −1 or the number of an earlier node, counted from 0"
            raise DarknetError(f"{message}; this line is {line[:40]!r}", path, number)
        names += name
        parents.append(int(last))
    if not names:
        raise DarknetError("this tree has no nodes", path)
    return Tree(names, np.array(parents, np.int32))


def read_map(path: PathName, classes: int | None = None) -> NDArray[np.int32]:
    """Entry i is the network's class, which must be below `classes`, for class i of a data set."""
    entries = []
    for number, line in read_lines(path):
        if not _is_index(line):
            raise DarknetError(f"each line of a map is a class number, but this one is {line[:40]!r}", path, number)
        if classes is not None and int(line) >= classes:
            raise DarknetError(f"there is no class {line}: the network has {classes}, counted from 0", path, number)
        entries.append(int(line))
    if not entries:
        raise DarknetError("this map is empty", path)
    return np.array(entries, np.int32)


def _is_index(word: str) -> bool:
    return word.isdecimal() and len(word) <= _MAX_DIGITS
