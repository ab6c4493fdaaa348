"""How many cores this process may really use."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# By controller: the files with the quota and its period. cgroup v2 names no controller.
_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def usable_cores(root: Path = Path("/")) -> int:
    """The cores of its affinity mask, without the slow ones of a big.LITTLE processor, or fewer under a CPU quota.

    Every step waits for its last task, so a core that is several times slower than the rest holds them all up.
    """
    if sys.platform == "darwin" and (cores := _apple_performance_cores()):
        return cores
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    return min([_big_cores(root, list(os.sched_getaffinity(0))), *_quotas(root)])


def _apple_performance_cores() -> int:
    """0 if the system does not tell kinds of core apart."""
    count, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    sysctl = ctypes.CDLL(None).sysctlbyname
    sysctl(b"hw.perflevel0.logicalcpu", ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0))
    return count.value


def _big_cores(root: Path, allowed: list[int]) -> int:
    """How many have at least half of the fastest one's capacity, by Linux's own rating."""
    try:
        capacities = [int((root / f"sys/devices/system/cpu/cpu{core}/cpu_capacity").read_text()) for core in allowed]
    except (OSError, ValueError):
        return len(allowed)
    return sum(2 * capacity >= max(capacities) for capacity in capacities)


def _quotas(root: Path) -> Iterator[int]:
    """In cores, of this process's cgroup and of each one above it: systemd and Slurm set theirs below the root."""
    groups = dict.fromkeys(_QUOTA_FILES, "/")
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), path)
    for controller, names in _QUOTA_FILES.items():
        group = PurePosixPath(groups[controller].lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controller / level
            with suppress(OSError, ValueError):  # No such file, or "max".
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)
