"""Random graphs whose batch, height and width may be symbols.

Every step takes an NCHW image and gives one, of values near 1 in size.
"""

import math
from contextlib import suppress

import numpy as np

from drawing import Drawing
from netkiln import NetkilnError, TensorSpec
from netkiln.dialect import Program, Span, Window, ops
from netkiln.importers import compositions as c
from netkiln.support import is_fixed, maximum, minimum
from netkiln.support.sizes import symbol

CHANNELS = 1, 3, 4, 8, 12, 16, 24, 33, 48
SIZES = 1, 1, 2, 3, 4, 5, 7, 8, 11, 13, 16, 17, 22, 31, 40
STEPS = []


def step(method):
    STEPS.append(method)
    return method


class SymbolicGraph(Drawing):
    def __init__(self, seed, length=4):
        super().__init__(seed)
        varying = self.pick("n", "n", "h", "w", "hw", "hw", "nhw", "nw")
        n, h, w = (symbol(s) if s in varying else self.pick(1, 2, 6, 13) for s in "nhw")
        self.spec = TensorSpec((n, self.pick(*CHANNELS), h, w))
        self.program, self.steps = Program(), []
        with self.program.defining({"x": self.spec}) as main:
            self.b, values = main.builder, [main.inputs["x"]]
            while len(values) <= length:
                method = self.pick(*STEPS)
                with suppress(NetkilnError):
                    values.append(method(self, values[-1]))
                    self.steps.append(method.__name__)
            main.finish({"y": values[-1], "inner": self.pick(*values[1:])})

    def feeds(self, count):
        """Of sizes that the graph takes. The first has a batch of 0, if it can."""
        signature, found = self.program.entry_points["main"], []
        for attempt in range(200):
            values = {"n": self.pick(1, 1, 2, 3, 7) * (attempt > 2 or bool(found))}
            values |= {"h": self.pick(*SIZES), "w": self.pick(*SIZES)}
            x = self.array(self.spec.at(values).shape)
            with suppress(NetkilnError):
                signature.bind([x])
                found += [{"x": x}] * all(x.shape != other["x"].shape for other in found)
        return found[:count]

    def array(self, shape, scale=1):
        return np.float32(scale) * self.random.standard_normal(shape, np.float32)

    def weights(self, *shape):
        return self.b.constant(self.array(shape, math.prod(shape[1:]) ** -0.5))

    def window(self, x):
        size = self.pick((1, 1), (3, 3), (3, 3), (2, 2), (1, 5), (5, 3))
        strides, dilations = self.pick((), (), (2, 2), (1, 3)), self.pick((), (), (), (2, 1))
        axes = Window(size, strides, dilations).axes
        same = [maximum(a.same_padding(n), 0) for a, n in zip(axes, x.shape[2:], strict=True)]
        totals = self.pick(same, [a.span - 1 for a in axes], [0, 0])
        before = tuple(n // 2 for n in totals)
        return Window(size, strides, dilations, before, tuple(n - n // 2 for n in totals))

    def geometry(self, x):
        channels, window = x.shape[1], self.window(x)
        groups = self.pick(1, 1, 1, channels, 2 - channels % 2)
        outputs = groups if groups == channels > 1 else groups * self.pick(*CHANNELS[:7])
        fields = {"window": window, "layout": "NCHW", "filter_layout": "OIHW", "groups": groups}
        return (outputs, channels // groups, *window.size), fields

    def rows(self, x):
        """As [batch, pixel, channel]."""
        n, channels, h, w = x.shape
        return self.b.reshape(self.b.move_axis(x, 1, -1), (n, h * w, channels))

    def image(self, rows, like):
        n, _, h, w = like.shape
        return self.b.move_axis(self.b.reshape(rows, (n, h, w, rows.shape[-1])), -1, 1)

    @step
    def conv(self, x):
        shape, fields = self.geometry(x)
        y = self.b.emit(ops.Conv(x, self.weights(*shape), **fields))
        return self.pick(c.relu, c.silu)(self.b, c.with_bias(self.b, y, self.weights(shape[0])))

    @step
    def residual(self, x):
        wide, fields = self.pick(16, 40), {"layout": "NCHW", "filter_layout": "OIHW"}
        window = Window((3, 3), (), (), (1, 1), (1, 1))
        x = self.b.emit(
            ops.Conv(x, self.weights(wide, x.shape[1], 1, 1), window=Window((1, 1)), **fields)
        )
        groups = self.pick(1, 1, wide)
        filter = self.weights(wide, wide // groups, 3, 3)
        return self.b.emit(ops.Conv(x, filter, window=window, groups=groups, **fields)) + self.pick(
            x, 1
        )

    @step
    def integer_conv(self, x):
        """Of the signs, which rounding hardly ever changes."""
        shape, fields = self.geometry(x)
        codes = self.b.select(x > 0.01, self.b.constant(200, np.uint8), 3)
        filter = self.b.constant(self.random.integers(-100, 100, shape), np.int8)
        zeros = {"input_zero_point": self.pick(0, 101), "weight_zero_points": (self.pick(0, 2),)}
        sums = self.b.emit(ops.QuantizedConv(codes, filter, **fields, **zeros))
        return self.b.cast(sums, np.float32) / (1e4 * math.prod(shape[1:]) ** 0.5)

    @step
    def conv_transpose(self, x):
        size = self.pick(2, 3)
        filter = self.weights(x.shape[1], self.pick(3, 8), size, size)
        fields = {"window": Window((size, size), (2, 2)), "layout": "NCHW", "filter_layout": "IOHW"}
        return self.b.emit(ops.ConvTranspose(x, filter, **fields))

    @step
    def pool(self, x):
        window = Window(
            *self.pick(((3, 3), (2, 2), (), (1, 1), (1, 1)), ((2, 2), (2, 2)), ((1, 3),))
        )
        ceil_mode = self.pick(False, True)
        if self.pick(False, True):
            return c.max_pool(self.b, x, window, ceil_mode=ceil_mode)
        return c.mean_pool(
            self.b, x, window, ceil_mode=ceil_mode, counts_padding=self.pick(False, True)
        )

    @step
    def excite(self, x):
        return x * c.sigmoid(self.b, c.adaptive_pool(self.b, self.pick("mean", "max"), x, (1, 1)))

    @step
    def concat(self, x):
        other = self.pick(self.b.tanh, lambda x: x, lambda x: x * 0.5 + 1)(x)
        return self.b.concat([x, other], self.pick(0, 1, 1, 2, 3))

    @step
    def slice(self, x):
        axis = self.pick(0, 2, 3)
        ends = self.pick((1, None), (None, -1), (-3, None), (None, 4), (None, None))
        return self.b.take(x, axis, Span.sliced(x.shape[axis], *ends, self.pick(1, 1, 2, -1)))

    @step
    def pad(self, x):
        axis = self.pick(2, 3)
        after = self.pick(0, 2, -x.shape[axis] % 4)
        return c.pad_or_crop(
            self.b, x, axis, self.pick(0, 1), after, self.pick("constant", "edge", "reflect")
        )

    @step
    def resize(self, x):
        axis = self.pick(2, 3)
        cells = self.b.cast(self.b.iota(2 * x.shape[axis]), np.float32)
        if not is_fixed(x.shape[axis]):
            c.pick(self.b, x, axis, 0)  # requires one
        return c.interpolate(self.b, x, axis, cells / 2 - 0.25)

    @step
    def transpose(self, x):
        return self.b.transpose(x, self.pick((0, 1, 3, 2), (2, 1, 0, 3)))

    @step
    def reduce(self, x):
        axes = self.pick([0], [1], [2], [3], [2, 3], [0, 3])
        count = math.prod(x.shape[axis] for axis in axes)
        return x - self.b.reduce("sum", x, axes) / maximum(count, 1)

    @step
    def softmax(self, x):
        return x + self.b.softmax(x, self.pick(1, 2, 3, 3))

    @step
    def layer_norm(self, x):
        if self.pick(False, True):
            return self.b.emit(ops.LayerNorm(x, 0.1))
        return self.image(self.b.emit(ops.LayerNorm(self.rows(x), 0.1)), x)

    @step
    def group_norm(self, x):
        """After a convolution, whose channels come last."""
        y, groups = self.residual(x), self.pick(1, 4, 8)
        return c.group_norm(self.b, y, groups, 0.1)

    @step
    def linear(self, x):
        weights = self.weights(self.pick(*CHANNELS), x.shape[1])
        return self.image(c.gelu(self.b, c.linear(self.b, self.rows(x), weights)), x)

    @step
    def gram(self, x):
        """Neither the depth nor the columns need be fixed."""
        squares = self.b.matmul(x, self.b.move_axis(x, -1, -2)) / maximum(x.shape[3], 1)
        return self.b.tanh(squares)

    @step
    def attention(self, x):
        b, (n, channels, h, w), heads = self.b, x.shape, self.pick(1, 2)
        depth, sharing = self.pick(4, 16, 20), self.pick(1, 1, 3)

        def project(count):
            rows = c.linear(b, self.rows(x), self.weights(count * depth, channels))
            return b.move_axis(b.reshape(rows, (n, h * w, count, depth)), 2, 1)

        def shared(each):
            repeated = b.broadcast(b.unsqueeze(each, 2), (n, heads, sharing, h * w, depth))
            return b.reshape(repeated, (n, heads * sharing, h * w, depth))

        is_seen = b.iota(h * w) <= b.unsqueeze(b.iota(h * w), 1)
        mask = self.pick(None, b.select(is_seen, b.constant(0, np.float32), -math.inf))
        keys, values = shared(project(heads)), shared(project(heads))
        y = c.attention(b, project(heads * sharing), keys, values, 1 / depth, mask)
        return self.image(b.reshape(b.move_axis(y, 1, 2), (n, h * w, heads * sharing * depth)), x)

    @step
    def cumsum(self, x):
        return self.b.tanh(self.b.cumsum(x, self.pick(0, 2, 3)) / 4)

    @step
    def top_k(self, x):
        return c.top_k(self.b, x, 3, minimum(x.shape[3], self.pick(1, 3)), largest=True)[0]

    @step
    def recurrence(self, x):
        b, (n, channels, h, w), width = self.b, x.shape, self.pick(5, 16, 24)
        gates = self.pick("h", "zrh", "iofc")
        rows = b.reshape(b.transpose(x, (3, 0, 2, 1)), (w, n * h, channels))
        state = [b.full((n * h, width), 0, np.float32)] * (1 + ("c" in gates))
        outputs = []
        for reverse in self.pick([False], [True], [False, True]):
            size = len(gates) * width
            cell = c.Cell(b, gates, self.weights(size, width), self.weights(size))
            sequence = c.linear(b, rows, self.weights(size, channels))
            outputs.append(c.recur(cell, sequence, state, reverse=reverse)[0])
        y = b.concat(outputs, -1)
        return b.transpose(b.reshape(y, (w, n, h, y.shape[-1])), (1, 3, 2, 0))
