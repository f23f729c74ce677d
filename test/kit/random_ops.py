"""Seeded ops of awkward shapes. Many go into one model, since a compilation costs seconds."""

import numpy as np

from drawing import Drawing
from netkiln.dialect import Window, ops
from netkiln.dialect.layout import channels_first, channels_last, reordering, spatial_axes
from support import build_model

CHANNELS = [1, 2, 3, 5, 8, 16, 17, 31, 48, 70, 133]


class RandomOps(Drawing):
    """Each method draws its inputs, and returns a function that emits the op on them."""

    def __init__(self, seed):
        super().__init__(seed)
        self.feeds = {}

    def model(self, kinds, count):
        emitters = [getattr(self, kind)() for kind in kinds for _ in range(count)]

        def define(b, *values):
            inputs = dict(zip(self.feeds, values, strict=True))
            return [
                emit(b, lambda x: inputs[x] if isinstance(x, str) else b.constant(x))
                for emit in emitters
            ]

        return build_model(self.feeds, define)

    def array(self, shape, dtype="float32"):
        if dtype == "float32":
            return self.random.standard_normal(shape, np.float32)
        return self.random.integers(0, 256, shape).astype(dtype)

    def feed(self, shape, dtype="float32"):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self.array(shape, dtype)
        return name

    def weights(self, shape, dtype="float32"):
        return self.pick(self.array, self.array, self.array, self.feed)(shape, dtype)

    def geometry(self, channels, dtype="float32"):
        """An input, a window that fits it, its layout, and the result's shape in NC... order."""
        rank = self.pick(1, 2, 2, 2, 2, 3)
        size = self.pick((1,) * rank, self.ints(1, 4, rank), self.ints(1, 4, rank))
        steps = (self.pick((), self.ints(1, most, rank)) for most in (3, 2))
        window = Window(
            size, *steps, *self.pick([], [self.ints(0, 3, rank), self.ints(0, 3, rank)])
        )
        slack = self.ints(0, [40, 17, 4][rank - 1], rank)
        image = [
            max(a.span - a.before - a.after, 1) + n for a, n in zip(window.axes, slack, strict=True)
        ]
        layout, shape = (
            self.pick(channels_first, channels_last)(rank),
            (self.pick(1, 1, 2, 3), channels, *image),
        )
        x = self.feed([shape[axis] for axis in reordering(channels_first(rank), layout)], dtype)
        return x, {"window": window, "layout": layout}

    def filtered(self, groups, inputs, outputs, dtype="float32", transposed=False):
        x, geometry = self.geometry(groups * inputs, dtype)
        window = geometry["window"]
        channels = (outputs, groups * inputs) if transposed else (groups * outputs, inputs)
        geometry |= {"groups": groups, "filter_layout": f"OI{spatial_axes(window.rank)}"}
        return x, self.weights((*channels, *window.size), dtype), geometry

    def fused(self, emit, axis):
        """Follows a product with some of what can fuse into it."""
        bias, residual, clamp = (self.pick(True, False) for _ in range(3))
        seed = self.random.integers(1000)

        def emit_fused(b, value):
            y, random = emit(b, value), np.random.default_rng(seed)
            if bias:
                y += b.along(b.constant(random.standard_normal(y.shape[axis]), "f"), axis, y.rank)
            if residual:
                y += random.standard_normal(y.shape)
            return b.clamp(y, -1, 2) if clamp else y

        return emit_fused

    def conv(self, groups=None, inputs=None, outputs=None):
        groups = groups or self.pick(1, 1, 1, 2, 3)
        x, w, geometry = self.filtered(
            groups, inputs or self.pick(*CHANNELS[:7]), outputs or self.pick(*CHANNELS)
        )
        axis = geometry["layout"].index("C")
        return self.fused(lambda b, value: b.emit(ops.Conv(value(x), value(w), **geometry)), axis)

    def depthwise(self):
        return self.conv(self.pick(*CHANNELS[1:]), 1, self.pick(1, 1, 1, 2))

    def pool(self):
        (x, geometry), kind = self.geometry(self.pick(*CHANNELS)), self.pick("max", "sum", "mean")
        return lambda b, value: b.emit(ops.Pool(value(x), kind, **geometry))

    def matmul(self):
        batch = self.ints(1, 3, self.pick(0, 0, 1, 2))
        rows, depth, columns = (self.pick(*CHANNELS) for _ in range(3))
        lhs, rhs = (
            self.feed((*batch, rows, depth)),
            self.weights((*self.pick((), batch), depth, columns)),
        )
        return self.fused(lambda b, value: b.matmul(value(lhs), value(rhs)), -1)

    def spreading(self, dtype):
        groups, outputs = self.pick(1, 1, 2), self.pick(1, 3, 17)
        x, w, geometry = self.filtered(groups, self.pick(1, 2, 9), outputs, dtype, transposed=True)
        # Enough that the crop leaves something.
        extra = tuple(
            axis.before + axis.after + self.pick(0, 1) for axis in geometry["window"].axes
        )
        return x, w, geometry | {"extra": extra}, groups * outputs

    def conv_transpose(self):
        x, w, geometry, _ = self.spreading("float32")
        return lambda b, value: b.emit(ops.ConvTranspose(value(x), value(w), **geometry))

    def zero_points(self, channels, dtype):
        x, *weights = self.array(1 + self.pick(1, channels), dtype).tolist()
        return {"input_zero_point": x, "weight_zero_points": tuple(weights)}

    def quantized_conv(self):
        groups, outputs, dtype = (
            self.pick(1, 1, 2, 17),
            self.pick(1, 3, 16),
            self.pick("uint8", "int8"),
        )
        x, w, geometry = self.filtered(groups, self.pick(1, 3, 8), outputs, dtype)
        geometry |= self.zero_points(groups * outputs, dtype)
        return lambda b, value: b.emit(ops.QuantizedConv(value(x), value(w), **geometry))

    def quantized_conv_transpose(self):
        x, w, geometry, channels = self.spreading("uint8")
        geometry |= self.zero_points(channels, "uint8")
        return lambda b, value: b.emit(ops.QuantizedConvTranspose(value(x), value(w), **geometry))

    def quantized_matmul(self):
        rows, depth, columns = (self.pick(*CHANNELS) for _ in range(3))
        dtype = self.pick("uint8", "int8")
        lhs, rhs = self.feed((rows, depth), dtype), self.weights((depth, columns), dtype)
        zeros = self.zero_points(columns, dtype)
        return lambda b, value: b.emit(ops.QuantizedMatmul(value(lhs), value(rhs), **zeros))

    def quantized_pool(self):
        x, geometry = self.geometry(self.pick(*CHANNELS), "uint8")
        if self.pick(True, False):
            return lambda b, value: b.emit(ops.Pool(value(x), "max", **geometry))
        return lambda b, value: b.emit(ops.Pool(b.cast(value(x), "int32") - 9, "sum", **geometry))

    def reduce(self):
        shape = [self.pick(1, 2, 7, 16, 33) for _ in range(self.pick(1, 2, 3, 4))]
        x, kind = self.feed(shape), self.pick("sum", "max", "min", "softmax", "cumsum", "top_k")
        axes = self.random.permutation(len(shape))[: self.pick(1, 2, 4)].tolist()
        k = min(shape[axes[0]], self.pick(1, 3))
        emitters = {
            "softmax": lambda b, value: b.softmax(value(x), axes[0]),
            "cumsum": lambda b, value: b.cumsum(value(x), axes[0]),
            "top_k": lambda b, value: b.emit(ops.TopK(value(x), axes[0], k)),
        }
        return emitters.get(kind, lambda b, value: b.reduce(kind, value(x), axes))

    def indexing(self):
        shape = [self.pick(1, 2, 9, 40) for _ in range(self.pick(1, 2, 3))]
        count, dtype = self.pick(1, 2, 17, 300), self.pick("float32", "uint8", "int64", "float16")
        x, updates = self.feed(shape, dtype), self.feed([count, *shape[1:]], dtype)
        i, j = (self.feed([count], self.pick("int32", "int64")) for _ in range(2))
        self.feeds |= {name: self.feeds[name] % (shape[0] + 2) - 1 for name in (i, j)}
        axis, combine = self.pick(*range(len(shape))), "replace" if dtype == "float16" else "sum"
        return self.pick(
            lambda b, value: b.gather(value(x), value(i), axis),
            lambda b, value: b.gather(value(x) > 1, b.unsqueeze(value(i), 0), axis),
            lambda b, value: b.scatter(value(x), value(i), value(updates), combine),
            lambda b, value: b.scatter(value(x) > 1, value(i), value(updates) > 1, "replace"),
            lambda b, value: b.segment_reduce(
                value(x), value(i), b.cast(value(j), value(i).dtype), "sum"
            ),
            lambda b, value: b.cumsum(value(i)),
            lambda b, value: b.emit(ops.TopK(value(x), axis, shape[axis], largest=False)),
        )
