"""How a thread that waits for IREE's workers is scheduled."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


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
