"""Seeded boxes and regions of interest, and the ops on them."""

import numpy as np

from netkiln.dialect import ops
from random_movements import RandomMovements
from random_ops import CHANNELS


def grid_boxes(random, shape, side):
    """In tenths, so that many overlaps lie within a rounding of 1/2 or 1/3. Some are degenerate."""
    near = random.integers(side, size=(*shape, 2))
    return np.float32(np.concatenate([near, near + random.integers(-1, 7, near.shape)], -1) / 10)


class RandomBoxes(RandomMovements):
    def given(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def suppressed(self):
        """The longest rows keep more boxes than the CPU's kernel holds at once."""
        count, side = self.pick((1, 5), (17, 5), (300, 12), (2600, 150))
        shape, conventions = (self.pick(1, 3), count), [self.pick(False, True) for _ in range(2)]
        boxes = grid_boxes(self.random, shape, side)
        boxes.flat[self.random.integers(boxes.size // 2, boxes.size)] = np.nan
        threshold, limit = self.pick(0, 1 / 3, 0.5, 0.5), self.pick(-1, 7, 1100, *[2**63 - 1] * 3)
        given = boxes, self.random.random(shape) < 0.9, np.float32(threshold), np.int64(limit)
        operands = [self.given(np.array(x)) for x in given]
        return lambda b, value: b.emit(ops.NonMaxSuppression(*map(value, operands), *conventions))

    def aligned(self):
        """Some samples lie outside the image, and some bins have none."""
        dtype, regions = self.pick("float32", "float32", "uint8"), self.pick(1, 9)
        x = self.feed((2, *self.ints(1, 12, 2), self.pick(*CHANNELS, 300)), dtype)
        given = (
            self.random.integers(2, size=regions, dtype=np.int32),
            self.array((regions, 2)) * 3,
            self.array((regions, 2)) + 1,
            self.random.integers(-1, 6, (regions, 2), np.int32),
        )
        operands, size = [x, *map(self.given, given)], self.ints(1, 7, 2)
        kind = self.pick("sum", "sum", "sum", "max")
        return lambda b, value: b.emit(ops.RoiAlign(*map(value, operands), size, 4, kind)) * 2
