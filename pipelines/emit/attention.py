"""What attention's kernels share."""

from typing import NamedTuple

from netkiln.pipelines.emit.register import Register, where


class Scoring(NamedTuple):
    """The attributes of `kiln.attention`."""

    scale: float
    zeroes_nan: bool
    mask_replaces: bool

    def masked(self, score: Register, mask: Register) -> Register:
        return where(mask.equals(0), score, mask) if self.mask_replaces else score + mask

    def guarded(self, mean: Register, total: Register) -> Register:
        """`total` is that of the query's powers, which is 0 if it may see no key."""
        return where(total > 0, mean, 0) if self.zeroes_nan else mean
