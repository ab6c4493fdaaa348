"""How much of the machine's memory is free. Systems promise more than they have, and kill whoever then fills it."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from darknet_cli.backends.base import DeviceMemoryError

_MIN_CHECKED = 32 << 20
# The limit's file, the statistics' file, and the key of what cannot be reclaimed: for cgroup v2, and then v1.
_CGROUPS = (("memory.max", "memory.stat", "anon"), ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"))


def check_fits(size: int) -> None:
    if size > _MIN_CHECKED and size > (free := free_bytes()):
        raise DeviceMemoryError("This machine has too little memory", size, free)


def free_bytes(root: Path = Path("/")) -> int:
    """What Linux can give without swapping, within a container's limit. Of other systems, only the total is known."""
    bounds = [sys.maxsize]
    with suppress(AttributeError, ValueError):
        bounds.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        bounds.append(1024 * _figure(root / "proc/meminfo", "MemAvailable:"))
    for limit, statistics, key in _CGROUPS:
        with suppress(OSError, ValueError):  # No such file, or "max".
            folder = root / "sys/fs/cgroup"
            bounds.append(int((folder / limit).read_text()) - _figure(folder / statistics, key))
    return max(min(bounds), 0)


def _figure(path: Path, key: str) -> int:
    (text,) = re.findall(rf"(?m)^{key} +(\d+)", path.read_text())
    return int(text)
