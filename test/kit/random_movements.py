"""Seeded ops that move, blend, normalize or rank elements, at sizes that reach their kernels."""

import numpy as np

from netkiln.dialect import ops
from random_layers import RandomLayers, convolve
from random_ops import CHANNELS


class RandomMovements(RandomLayers):
    def copied(self):
        shape = self.pick(1, 3), self.pick(2, 9, 70), self.pick(33, 64), self.pick(2, 3, 17, 67)
        x = self.feed(shape, self.pick("float32", "float32", "uint8", "int16"))
        order, (start, step) = self.random.permutation(4).tolist(), self.pick((0, 1), (1, 2))
        return lambda b, value: b.transpose(b.slice(value(x), 2, start, shape[2], step), order)

    def stacked(self):
        axis, shape = self.pick(0, 1, 2), (3, self.pick(19, 40), self.pick(*CHANNELS[5:]))
        x, y, matrix = self.feed(shape), self.feed(shape[::-1]), self.filter(shape[2], shape[2])

        def emit(b, value):
            parts = value(x), b.matmul(value(x), value(matrix)), b.transpose(value(y), (2, 1, 0))
            return b.concat(parts, axis)

        return emit

    def resampled(self):
        """Some cells lie outside the image."""
        x, steps = self.image(self.pick(*CHANNELS[2:])), []
        for axis in self.pick([1], [2], [1, 2], [1, 2], [2, 1]):
            shape = self.pick(1, 2, 4), self.pick(3, 29)
            cells = self.random.integers(-1, 14, shape, np.int32)
            steps.append((axis, cells, self.array(shape)))
        order = self.pick((0, 1, 2, 3), (0, 3, 1, 2))

        def emit(b, value):
            y = value(x)
            for axis, cells, weights in steps:
                blended = ops.Resample(y, value(cells), value(weights), axis)
                y = b.emit(blended) if len(cells) > 1 else b.gather(y, cells[0], axis)
            return b.transpose(y + 1, order)

        return emit

    def group_normalized(self):
        groups, members = self.pick(1, 3, 8, 19), self.pick(1, 2, 16)
        x = self.image(groups * members)
        return lambda b, value: b.clamp(b.emit(ops.GroupNorm(value(x) + 30, groups, 1e-5)), -1)

    def rms_normalized(self):
        channels = self.pick(*CHANNELS[3:], 600)
        x, gain = self.feed((self.pick(1, 9), channels)), self.array(channels)
        return lambda b, value: b.emit(ops.LayerNorm(value(x), 0.1, value(gain), keeps_mean=True))

    def rows_reduced(self):
        x = self.feed((self.pick(1, 9), self.pick(1, 3), self.pick(17, 64, 601)))
        kind, axes = self.pick("sum", "max", "min"), self.pick([2], [1, 2])
        return lambda b, value: b.reduce(kind, value(x), axes) * 3

    def columns_reduced(self):
        x, axis = self.image(self.pick(*CHANNELS[5:])), self.pick(1, 2)
        kind = self.pick("sum", "max", "min")
        return lambda b, value: b.reduce(kind, b.softmax(value(x) * 9, axis), [3 - axis])

    def _with_ties(self, shape):
        x = self.feed(shape, dtype := self.pick("float32", "float32", "int8", "uint8"))
        if dtype == "float32":
            self.feeds[x] = np.round(self.feeds[x], 1)  # which gives both zeros
            places = self.random.integers(self.feeds[x].size, size=3)
            self.feeds[x].flat[places] = np.nan, np.inf, -np.inf
        return x

    def ranked(self):
        shape, axis = (self.pick(5, 40), self.pick(7, 64, 1001)), self.pick(0, 1, 1)
        x, largest = self._with_ties(shape), self.pick(True, False)
        k = min(self.pick(2, 5, 100, 1001), shape[axis])
        return lambda b, value: b.emit(ops.TopK(value(x), axis, k, largest=largest))

    def arg_max(self):
        x, largest = self._with_ties((2, *self.ints(3, 70, 2))), self.pick(True, False)

        def emit(b, value):
            found = (b.emit(ops.TopK(value(x), axis, 1, largest=largest)) for axis in (1, 2))
            return b.concat([b.reshape(positions, (2, -1)) for positions in found], 1)

        return emit

    def few_outputs(self):
        inputs, size = self.pick(64, 144), self.pick(1, 1, 2)
        x, filter = self.image(inputs), self.filter(size, size, inputs, self.pick(1, 2, 3))
        return self.fused(lambda b, value: convolve(b, value(x), value(filter)), 3)

    def few_rows(self):
        """By large weights, which may fit in float16 or in bfloat16."""
        depth, columns = self.pick(515, 1024), self.pick(130, 257)
        x, matrix = self.feed((self.pick(1, 1, 5), depth)), self.filter(depth, columns)
        truncated = (matrix.view(np.int32) & -(2**16)).view(np.float32)
        matrix = self.pick(matrix, matrix.astype(np.float16).astype(np.float32), truncated)
        return self.fused(lambda b, value: b.matmul(value(x), value(matrix)), -1)
