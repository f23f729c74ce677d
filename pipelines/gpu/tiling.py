"""How a product is cut up among workgroups and threads."""

from typing import NamedTuple


class Tiling(NamedTuple):
    """All but `splits` are powers of two. Depths count 32-bit words."""

    rows: int  # of a workgroup's tile
    columns: int
    depth: int  # that one step copies to shared memory
    mr: int  # rows of a thread's register tile
    nr: int  # and its columns
    slices: int = 1  # sets of a workgroup's threads, which share out the depth of each step
    splits: int = 1  # workgroups that share out the whole depth; a second kernel adds their sums
    stages: int = 2  # copies of the tiles in shared memory. With two, a step has one barrier.

    @property
    def threads_per_slice(self) -> int:
        return self.rows // self.mr * (self.columns // self.nr)

    @property
    def threads(self) -> int:
        return self.threads_per_slice * self.slices
