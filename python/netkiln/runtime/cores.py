"""How many threads this process can keep busy."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def usable_cores() -> int | None:
    """The physical cores in its affinity mask, within its CPU quota. None if only IREE can tell."""
    if not hasattr(os, "sched_getaffinity"):
        return None
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = {_read(_ROOT / siblings.format(cpu)) or cpu for cpu in os.sched_getaffinity(0)}
    # Rounding up would have the threads throttled in the middle of a call.
    return min([len(cores), *(max(1, math.floor(quota)) for quota in _quotas())])


def _quotas() -> Iterator[float]:
    """In cores, of each control group around the process. A container sees its own as the root."""
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = PurePosixPath(name.lstrip("/"))
        for level in group, *group.parents:
            folder = _ROOT / "sys/fs/cgroup" / controllers / level
            match " ".join(_read(folder / file) for file in files).split():
                case [quota, period] if quota.isdigit():
                    yield int(quota) / int(period)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
