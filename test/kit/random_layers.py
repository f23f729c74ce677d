"""Seeded runs of ops that the kernels fuse, or that need a certain size to reach their kernel."""

import numpy as np

from netkiln.dialect import Window, ops
from netkiln.dialect.layout import channels_last, spatial_axes
from random_ops import CHANNELS, RandomOps

CODES = ["requantized", "requantized", "quantized_conv", "quantized_matmul", "quantized_pool"]
CODES += ["quantized_winograd", "quantized_expanded", "quantized_stem"]


def convolve(b, x, filter, window=None, groups=1):
    window = window or Window(filter.shape[:2])
    layouts = {
        "layout": channels_last(window.rank),
        "filter_layout": f"{spatial_axes(window.rank)}IO",
    }
    return b.emit(ops.Conv(x, filter, window=window, groups=groups, **layouts))


class RandomLayers(RandomOps):
    def filter(self, *shape):
        return self.array(shape) / np.float32(np.prod(shape[:-1]) ** 0.5)

    def image(self, channels):
        return self.feed((self.pick(1, 2), *self.ints(5, 13, 2), channels))

    def winograd(self):
        size, stride = self.pick(*[((3, 3), 1)] * 3, ((5, 5), 1), ((2, 3), 1), ((5, 3), 2))
        window = Window(size, (stride, stride), (), self.ints(0, 2, 2), self.ints(0, 2, 2))
        inputs, outputs = self.pick(96, 261), self.pick(90, 272)
        x = self.feed((self.pick(1, 2), *self.ints(20 * stride, 28 * stride, 2), inputs))
        filter = self.filter(*size, inputs, outputs)
        return self.fused(lambda b, value: convolve(b, value(x), value(filter), window), 3)

    def fused_winograd(self):
        """With few channels. A long filter goes in pieces."""
        size, dilation = self.pick(
            *[((3, 3), ())] * 2,
            ((3, 3), (2, 3)),
            ((5, 5), ()),
            ((3,), (5,)),
            ((7,), ()),
            ((11,), (3,)),
        )
        window = Window(size, (), dilation, *(self.ints(0, 3, len(size)) for _ in range(2)))
        inputs, outputs = self.pick(16, 35), self.pick(16, 29, 48)
        image = self.ints(41, 60, 2) if len(size) == 2 else self.ints(700, 900, 1)
        x = self.feed((self.pick(1, 2), *image, inputs))
        filter = self.filter(*size, inputs, outputs)
        self.feeds[x].flat[self.random.integers(self.feeds[x].size, size=3)] = 50  # outliers
        gate = self.pick(lambda b, y: y, lambda b, y: y * b.emit(ops.Sigmoid(y)))
        return self.fused(
            lambda b, value: gate(b, convolve(b, value(x), value(filter), window)), -1
        )

    def quantized_winograd(self):
        window = Window((3, 3), before=self.ints(0, 1, 2), after=self.ints(0, 2, 2))
        inputs = self.pick(160, 191)
        outputs = self.pick(150, 192)
        dtype = self.pick("uint8", "int8")
        x = self.feed((1, *self.ints(17, 24, 2), inputs), dtype)
        filter = self.array((3, 3, inputs, outputs), dtype)
        attributes = {"window": window, "layout": "NHWC", "filter_layout": "HWIO"}
        attributes |= self.zero_points(outputs, dtype)
        return lambda b, value: b.emit(ops.QuantizedConv(value(x), value(filter), **attributes))

    def expanded(self, quantized=False):
        """As in MobileNetV2, and too large for the cache."""
        inputs, channels, stride = self.pick(5, 16), self.pick(70, 96), self.pick(1, 2, 3)
        size, pads = self.ints(2, 5, 2), (self.ints(0, 2, 2) for _ in range(2))
        window = Window(size, (stride, stride), self.pick((), (2, 1)), *pads)
        dtypes = ("uint8", "int8") if quantized else ("float32", "float32")
        x = self.feed((self.pick(1, 2), *self.ints(31, 45, 2), inputs), dtypes[0])
        matrix = self.array((1, 1, inputs, channels), dtypes[1])
        taps, bias = self.array((*size, 1, channels), dtypes[1]), self.array(channels)

        def layer(b, x, filter, window, groups):
            if not quantized:
                return b.clamp(convolve(b, x, filter, window, groups) + bias, 0, 6)
            attributes = {"window": window, "layout": "NHWC", "filter_layout": "HWIO"}
            attributes |= {"groups": groups, "input_zero_point": 9, "weight_zero_points": (0,)}
            sums = b.emit(ops.QuantizedConv(x, filter, **attributes)) + np.rint(bias * 999)
            return b.emit(
                ops.Requantize(sums, b.constant(2**-9, "f"), b.constant(9, "u1"), "float")
            )

        def emit(b, value):
            wide = layer(b, value(x), value(matrix), Window((1, 1)), 1)
            return layer(b, wide, value(taps), window, channels)

        return emit

    def quantized_expanded(self):
        return self.expanded(quantized=True)

    def stem(self):
        return self.conv(self.pick(1, 1, 3), self.pick(1, 2, 3, 4))

    def quantized_stem(self):
        inputs, size = self.pick(1, 3, 4), self.pick(3, 7)
        x = self.feed((1, inputs, 19, 23), "uint8")
        filter = self.array((size, size, inputs, 17), "i1")
        attributes = {"window": Window((size, size), (2, 2), (), (1, 2), (2, 1)), "layout": "NCHW"}
        attributes |= {"filter_layout": "HWIO", "input_zero_point": 77, "weight_zero_points": (0,)}
        return lambda b, value: b.emit(ops.QuantizedConv(value(x), value(filter), **attributes))

    def epilogue(self):
        inputs, outputs = self.pick(*CHANNELS), self.pick(*CHANNELS)
        x, filter = self.image(inputs), self.filter(1, 1, inputs, outputs)
        whole = (*self.feeds[x].shape[:-1], outputs)
        other = self.feed([self.pick(1, size) for size in whole])
        finish = self.pick(
            lambda b, y, z: y / (1 + b.exp(-y)) + z,
            lambda b, y, z: b.emit(ops.Gelu(y * z)),
            lambda b, y, z: b.select(y < z, y * 0.1, b.tanh(y)),
            lambda b, y, z: b.maximum(y, z) + b.reduce("sum", y, [3]),
            lambda b, y, z: b.transpose(b.abs(y) - z, (2, 0, 1, 3)),
        )
        return lambda b, value: finish(b, convolve(b, value(x), value(filter)), value(other))

    def joined(self):
        """As in DenseNet, with parts that are used twice or come from no kernel."""
        channels = self.pick(5, 8, 17)
        x, widths = self.image(channels), self.ints(1, 20, 3)
        twice, activates = self.pick(True, False), self.pick(True, False)
        filters = [
            self.filter(size, size, channels + sum(widths[:n]), widths[n])
            for n, size in enumerate((1, 3, 1))
        ]

        def emit(b, value):
            whole = value(x)
            for filter in filters:
                pads = (len(filter) // 2,) * 2
                window = Window(filter.shape[:2], before=pads, after=pads)
                new = convolve(b, b.clamp(whole, 0) if activates else whole, value(filter), window)
                earlier, whole = whole, b.concat([whole, new], 3)
            return b.concat([new, whole, earlier], 3) if twice else whole

        return emit

    def shuffled(self):
        groups, members, outputs = self.pick(2, 3, 4), self.pick(3, 9, 16), self.pick(2, 17)
        channels = groups * members
        x, order = self.image(channels), self.random.permutation(channels)
        taps, matrix = self.filter(3, 3, 1, channels), self.filter(1, 1, members, groups * outputs)

        def emit(b, value):
            y = convolve(b, b.gather(value(x), order, 3), value(taps), groups=channels)
            return convolve(b, y + np.arange(channels), value(matrix), groups=groups)

        return emit

    def viewed(self):
        rows, depth = self.pick(*CHANNELS), self.pick(*CHANNELS)
        x, matrix = self.feed((2 * rows, 3, depth + 2)), self.filter(depth, 17)

        def emit(b, value):
            part = b.slice(b.slice(value(x), 2, 1, depth + 1), 0, 1, 2 * rows, 2)
            return b.matmul(
                b.transpose(part, (1, 0, 2)), b.broadcast(value(matrix), (3, depth, 17))
            )

        return emit

    def normalized(self):
        channels = self.pick(*CHANNELS[3:])
        x, gain = self.feed((self.pick(1, 3), self.pick(1, 9), channels)), self.array(channels)
        return self.pick(
            lambda b, value: b.emit(ops.LayerNorm(value(x) + 9, 1e-5, value(gain), value(-gain))),
            lambda b, value: b.softmax(value(x) * 30, -1),
        )

    def summed(self):
        x = self.image(self.pick(*CHANNELS[5:]))
        return lambda b, value: b.reduce("sum", value(x), [1, 2]) / 7

    def reduced(self):
        """Along neighbouring axes, which may be longer than a workgroup."""
        shape = self.pick(1, 3, 50), self.pick(2, 37, 700), self.pick(1, 3), self.pick(1, 5, 64)
        x, kind, axes = self.feed(shape), self.pick("sum", "max", "min"), self.pick([1], [1, 2, 3])
        return lambda b, value: b.reduce(kind, b.softmax(value(x), 1), axes) * 9

    def deep(self):
        """A product of many steps and several tiles, whose sums are taken in blocks."""
        depth, columns = self.pick(600, 1101, 2304), self.pick(68, 133)
        x, matrix = self.feed((self.pick(1, 70, 140), depth)), self.filter(depth, columns)
        return self.fused(lambda b, value: b.matmul(value(x), value(matrix)), -1)

    def attention(self):
        heads, depth, features = self.pick(1, 3), self.pick(5, 32), self.pick(7, 32)
        queries, keys = self.pick(1, 16, 37, 64, 333), self.pick(1, 20, 131, 300)
        q, k, v = (
            self.feed((2, length, heads, size))
            for length, size in ((queries, depth), (keys, depth), (keys, features))
        )
        shape = self.pick(None, (2, 1, 1, keys), (1, 1, queries, keys), (2, heads, queries, 1))
        mask = None if shape is None else np.where(self.array(shape) < 0, np.float32("-inf"), 0.5)
        zeroes_nan = self.pick(True, False)

        def emit(b, value):
            orders = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)
            operands = map(b.transpose, map(value, (q, k, v)), orders)
            bias = None if mask is None else value(mask)
            y = b.emit(ops.Attention(*operands, bias, 0.3, zeroes_nan))
            return b.transpose(y, (0, 2, 1, 3))

        return emit

    def requantized(self):
        """As quantizers write them: signed weights around zero, and codes again at the end."""
        inputs, dtype = self.pick(1, 3, 8, 17), self.pick("uint8", "int8")
        groups, outputs = self.pick((1, 17), (1, 48), (2, 9))
        if self.pick(True, False, False):
            groups, inputs, outputs = self.pick(*CHANNELS[1:]), 1, 1
        x, geometry = self.geometry(groups * inputs, dtype)
        size, axis = geometry["window"].size, geometry["layout"].index("C")
        filter = self.array((*size, inputs, groups * outputs), "int8")
        geometry |= {"groups": groups, "filter_layout": f"{'DHW'[-len(size) :]}IO"}
        geometry |= {"input_zero_point": self.array(1, dtype).item(), "weight_zero_points": (0,)}
        multipliers = np.abs(self.array(groups * outputs)) / 500 + np.float32(1e-4)
        rounding = self.pick("float", "float", "float_ties_up", "fixed", "fixed_twice")
        zero = self.array((), dtype)

        def emit(b, value):
            sums = b.emit(ops.QuantizedConv(value(x), value(filter), **geometry)) + 77
            per_channel = b.along(value(multipliers), axis, sums.rank)
            return b.emit(ops.Requantize(sums, per_channel, value(zero), rounding))

        return emit
