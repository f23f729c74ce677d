"""IREE's worker threads: how many there are, and how a thread waits for them."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from netkiln.artifact.record import LOCAL_MEMORY_FLAG
from netkiln.runtime.cores import usable_cores

MOST_WORKERS = 64  # IREE's limit for one device
_THREADS, _MOST_START_SECONDS = Path("/proc/self/task"), 5


def worker_count(asked: int | None) -> int | None:
    """IREE's own choice pins a worker to each core of the machine, whatever the process may use."""
    return asked or ((cores := usable_cores()) and min(cores, MOST_WORKERS))


def worker_flags(count: int | None) -> list[str]:
    """Workers that are counted out are not pinned."""
    return [f"--task_topology_group_count={count or 0}", LOCAL_MEMORY_FLAG]


@contextmanager
def confining_workers(count: int | None) -> Iterator[None]:
    """Gives the workers that start meanwhile the caller's affinity.

    Each begins by allowing itself every core, so this waits until it has gone to sleep.
    """
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    if allowed is None or len(allowed) == os.cpu_count() or not _THREADS.is_dir():
        yield
        return
    seen = set(_THREADS.iterdir())
    yield
    left, deadline = count or 0, time.monotonic() + _MOST_START_SECONDS
    while left > 0 and time.monotonic() < deadline:
        for thread in set(_THREADS.iterdir()) - seen:
            with suppress(OSError):  # it may be another's, and have ended
                if re.search(rb"\(iree-worker-\d+\) S", (thread / "stat").read_bytes()):
                    seen.add(thread)
                    left -= 1
                    os.sched_setaffinity(int(thread.name), allowed)
        os.sched_yield()


def after_fork(in_child: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_child)


@contextmanager
def yielding_to_workers() -> Iterator[None]:
    """Keeps this thread, when it wakes, from preempting the worker that woke it.

    IREE has it spin until that worker finishes signalling, which would take a whole time slice.
    Linux's batch policy differs from the default in that it never preempts.
    """
    changed = False
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may forbid it
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                changed = True
    try:
        yield
    finally:
        if sys.platform == "linux" and changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
