"""Keeps the memory of a call's inputs and outputs in the process.

The C library hands freed memory back to the system, and each page then faults again in the next
call, which can take longer than the model. glibc does that less once it has seen a large block
freed: it keeps twice as much from then on (see `M_MMAP_THRESHOLD` in its manual).
"""

import numpy as np

_LARGEST_BLOCK = 2**25 - 2**13  # of which it takes notice


def keep_room_for(size: int) -> None:
    np.empty(min(size, _LARGEST_BLOCK), np.uint8)
