"""Random graphs of every kind of op, whose results rounding cannot move far.

Inputs are multiples of a quarter, so that much arithmetic is exact and ties are common. A value
that is ill-conditioned stays in the graph unused.
"""

from contextlib import suppress

import numpy as np

from conditioning import MOST_ELEMENTS, Tracer
from drawing import Drawing
from netkiln import NetkilnError, TensorSpec
from netkiln.dialect import Span, Window, ops
from netkiln.dialect.layout import channels_first, channels_last, spatial_axes
from netkiln.importers import compositions

SIZES = [1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33]
DTYPES = ["f4"] * 8 + ["f2", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]
LONG_SIZES = [257, 513, 1031, 4099, 19_997]
OUTLIER = 2**20


STEPS = {}


def step(times=1):
    def register(method):
        STEPS.update({f"{method.__name__} {n}": method for n in range(times)})
        return method

    return register


class RandomGraph(Drawing):
    """A step takes an earlier value, mostly the last one, and makes it fit its op."""

    def __init__(self, main, feeds, seed):
        super().__init__(seed)
        self.main, self.feeds = main, feeds
        self.b = Tracer(main.builder.weights, self.random)
        self.values, self.updates = [], []

    def build(self, steps):
        """Returns the outputs."""
        shape = [self.pick(*SIZES) for _ in range(self.pick(0, 1, 2, 3, 3, 4, 4, 4, 4, 5))]
        while np.prod(shape) > MOST_ELEMENTS / 4:
            shape[np.argmax(shape)] //= 3
        if self.chance(6):
            shape = self.random.permutation(
                [self.pick(*LONG_SIZES), *self.pick([], [1], [2], [1, 2])]
            )
        self.values.append(self.feed(shape, self.pick(*DTYPES), wild=self.chance(3)))
        for name in steps:
            with suppress(NetkilnError), np.errstate(all="ignore"):
                x = self.pick(*self.values) if self.chance(5) else self.values[-1]
                if self.b.is_stable(y := STEPS[name](self, x)):
                    self.values.append(y)
        *inner, last = self.values
        return [*(x for x in inner if self.chance(8 if list(x.handle.uses) else 2)), last]

    def array(self, shape, dtype, wild=False):
        dtype = np.dtype(dtype)
        numbers = np.asarray(self.random.integers(-8, 9, shape))
        if dtype.kind == "b":
            return np.asarray(numbers > 0)
        if dtype.kind == "f":
            array, extremes = np.asarray(numbers / 4, dtype), [np.nan, np.inf, -np.inf, 2**14]
        else:
            array = np.asarray(numbers * 15 if dtype.itemsize == 1 else numbers).astype(dtype)
            extremes = np.iinfo(dtype).min, np.iinfo(dtype).max
        for _ in range(wild * min(array.size, 3)):
            array.flat[self.random.integers(array.size)] = self.pick(*extremes)
        return array

    def feed(self, shape, dtype, wild=False):
        name = f"x{len(self.feeds)}"
        array = self.feeds[name] = self.array(shape, dtype, wild)
        value = self.main.add_input(name, TensorSpec.of(array))
        value.builder, self.b.twins[value.handle] = self.b, [array] * 3
        return value

    def weights(self, shape, dtype):
        if self.chance(5):
            return self.feed(shape, dtype)
        return self.b.constant(self.array(shape, dtype))

    def other(self, x):
        """An earlier value like `x`, or a new one that broadcasts to it."""
        if self.chance(2):
            return self.pick(*(value for value in self.values if value.spec == x.spec), x)
        axis = self.random.integers(max(x.rank, 1))
        shape = self.pick(
            (),
            [self.pick(1, n) for n in x.shape],
            [n if at == axis else 1 for at, n in enumerate(x.shape)],
            x.shape,
        )
        if self.chance(3):
            return self.feed(shape, x.dtype, wild=self.chance(2))
        return self.b.constant(self.array(shape, x.dtype, wild=self.chance(10)))

    def floats(self, x, *dtypes):
        if x.dtype in map(np.dtype, dtypes or ("f2", "f4", "f8")):
            return x
        return self.b.cast(x, "f4") / (16 if x.dtype.itemsize == 1 else 1)

    def numbers(self, x):
        return self.b.cast(x, "i4") if x.dtype == bool else x

    def codes(self, x):
        return x if x.dtype in (np.int8, np.uint8) else self.quantize(x)

    def with_axis(self, x):
        x = self.b.with_rank(x, max(x.rank, 1))
        return x, int(self.random.integers(x.rank))

    def image(self, x):
        """`x` as an image, a window that fits it, and its number of channels."""
        x = self.b.with_rank(x, max(x.rank, 3))
        rank = x.rank - 2
        layout = self.pick(channels_first, channels_first, channels_last)(rank)
        size = self.pick((1,) * rank, (3,) * rank, self.ints(1, 4, rank))
        steps = (self.pick((), (), self.ints(1, most, rank)) for most in (3, 2))
        same = [tuple(n // 2 for n in size), tuple((n - 1) // 2 for n in size)]
        pads = self.pick(same, same, [self.ints(0, 2, rank), self.ints(0, 2, rank)])
        geometry = {"window": Window(size, *steps, *pads), "layout": layout}
        return x, geometry, x.shape[layout.index("C")]

    def filtered(self, x, transposed=False):
        """An image, its filter's shape, and the attributes."""
        x, geometry, channels = self.image(x)
        groups = self.pick(1, 1, max(channels, 1), 2 - channels % 2)
        outputs = self.pick(1, 1, 2) if groups > 2 else self.pick(channels, *SIZES)
        sizes = (outputs, channels) if transposed else (groups * outputs, channels // groups)
        window = geometry["window"]
        geometry |= {"groups": groups, "filter_layout": f"OI{spatial_axes(window.rank)}"}
        return x, (*sizes, *window.size), geometry

    def coding(self, like, dtype, axis=None):
        """A scale and a zero point, for all of a tensor or along an axis."""
        shape = [n if at == axis else 1 for at, n in enumerate(like.shape)]
        scale = self.b.constant(2.0 ** self.random.integers(-5, 0, shape), "f4")
        return scale, self.b.constant(self.array(self.pick((), shape), dtype) // 8)

    def decoded(self, codes, axis=None):
        return self.b.emit(ops.Dequantize(codes, *self.coding(codes, codes.dtype, axis)))

    @step(2)
    def exact_function(self, x):
        if x.dtype == bool:
            return ~x
        b = self.b
        for_floats = [b.floor, b.ceil, b.round, b.sqrt] * (x.dtype.kind == "f")
        return self.pick(b.abs, b.neg, *for_floats)(x)

    @step(2)
    def approximate_function(self, x):
        b = self.b
        if x.dtype == np.float64:
            return self.pick(b.exp, b.log)(x)
        function = self.pick(
            *(b.exp, b.log, b.log1p, b.sin, b.cos, b.atan, b.tanh, b.erf),
            lambda x: b.pow(x, self.other(x)),
            lambda x: b.emit(ops.Gelu(x, self.chance(2))),
            lambda x: x * 0.5 * (1 + b.erf(x / 2**0.5)),
            lambda x: compositions.sigmoid(b, x),
        )
        return function(self.floats(x))

    @step(6)
    def arithmetic(self, x):
        b, x = self.b, self.numbers(x)
        bitwise = [b.bitwise_and, b.bitwise_or, b.bitwise_xor, b.rem] * (x.dtype.kind != "f")
        function = self.pick(b.add, b.add, b.mul, b.mul, b.sub, b.maximum, b.minimum, *bitwise)
        return function(*[x, self.other(x)][:: self.pick(1, 1, -1)])

    @step()
    def divide(self, x):
        """The divisor is fresh, since the sign of a computed zero is not defined."""
        return (x := self.numbers(x)) / self.weights([self.pick(1, n) for n in x.shape], x.dtype)

    @step(2)
    def clamp(self, x):
        return self.b.clamp(self.floats(x), self.pick(0, 0, -1, -np.inf), self.pick(np.inf, 0, 6))

    @step(2)
    def choose(self, x):
        b = self.b
        holds = self.pick(b.equal, b.not_equal, b.less, b.less_equal)(x, self.other(x))
        return holds if self.chance(4) else b.select(holds, self.other(x), x)

    @step(2)
    def convert(self, x):
        if x.dtype.kind in "iu" and self.chance(4):
            return self.b.bitcast(x, f"{self.pick('i', 'u')}{x.dtype.itemsize}")
        return self.b.cast(x, self.pick(*DTYPES[5:]))

    @step(2)
    def reshape(self, x):
        cut = self.random.integers(x.rank + 1)
        shapes = x.shape[::-1], (*x.shape[:cut], -1)[:5], (-1, *x.shape[cut:])[:5]
        return self.b.reshape(x, self.pick(*shapes))

    @step(2)
    def transpose(self, x):
        return self.b.transpose(x, self.random.permutation(x.rank).tolist())

    @step()
    def broadcast(self, x):
        return self.b.broadcast(x, [self.pick(1, 2, 9) if n == 1 else n for n in x.shape])

    @step(2)
    def concat(self, x):
        x, axis = self.with_axis(x)
        parts = [x, *(self.b.broadcast(self.other(x), x.shape) for _ in range(self.pick(1, 1, 2)))]
        return self.b.concat(parts[:: self.pick(1, -1)], self.pick(axis, -1, 1 % x.rank))

    @step(2)
    def slice(self, x):
        x, axis = self.with_axis(x)
        start = x.shape[axis] if self.chance(25) else x.shape[axis] // self.pick(2, 3, 99)
        cells = range(start, x.shape[axis], self.pick(1, 1, 2, 3))
        cells = cells[:: self.pick(1, 1, 1, -1)]
        return self.b.take(x, axis, Span(cells.start, len(cells), cells.step))

    @step()
    def pad(self, x):
        fill = self.pick(0, 0, 1, -np.inf if x.dtype.kind == "f" else 0)
        return self.b.pad(x, [self.pick((0, 0), self.ints(0, 2, 2)) for _ in x.shape], fill)

    @step(2)
    def reduce(self, x):
        b, (x, axis) = self.b, self.with_axis(self.numbers(x))
        axes = self.pick({axis}, {axis, x.rank - 1}, range(1, x.rank - 1), range(2, x.rank))
        kind = self.pick("sum", "sum", "max", "min")
        if np.prod([x.shape[at] for at in axes]) < 8 and self.chance(3):
            kind = "product"
        reduced = b.reduce(kind, x, axes, keep=(keep := self.chance(2)))
        return x - reduced if keep and self.chance(2) else reduced

    @step()
    def long_sum(self, x):
        """Of equal terms that all round one way. `x` only adds to the result."""
        b, count = self.b, self.pick(*LONG_SIZES)
        terms = b.abs(self.feed([2, count], "f4")) * 0 + self.pick(0.1, 0.7, 1 / 3)
        total = self.pick(
            lambda: b.reduce("sum", terms, [1]),
            lambda: b.matmul(terms, b.constant(np.ones((count, 1)), "f4")),
            lambda: b.slice(b.cumsum(terms, 1), 1, count - 1, count),
        )()
        return self.floats(x, "f4") + b.reduce("max", total, [0, 1], keep=False)

    @step(2)
    def remember(self, x):
        """A state takes `x`, or the value of the state before it."""
        earlier = [update.state for update in self.updates if update.state.spec == x.spec]
        initial = self.b.constant(self.array(x.shape, x.dtype))
        state = self.b.emit(ops.State(initial, f"{id(self)}.{len(self.updates)}"))
        if x.size:
            self.updates.append(ops.Update(state, self.pick(x, *earlier)))
        return x

    @step()
    def scan(self, x):
        x, axis = self.with_axis(self.numbers(x))
        count = min(x.shape[axis], self.pick(1, 2, 99))
        if self.chance(2):
            return self.b.emit(ops.TopK(x, axis, count, self.chance(2)))
        return self.b.cumsum(x, axis)

    @step(2)
    def normalize(self, x):
        b, (x, axis) = self.b, self.with_axis(self.floats(x))
        if self.chance(2):
            return b.softmax(x, self.pick(axis, -1))
        offsets = x - compositions.mean(b, x, [-1])
        return offsets / b.sqrt(compositions.mean(b, offsets * offsets, [-1]) + 0.25)

    @step()
    def attend(self, x):
        b, x = self.b, self.b.with_rank(self.floats(x), max(x.rank, 2))
        keys = b.move_axis(b.broadcast(self.other(x), x.shape), -1, -2)
        scores = b.matmul(x, keys) * 0.125
        if self.chance(2):
            seen = self.feed([self.pick(1, n) for n in scores.shape], "?")
            scores = b.select(seen, scores, -np.inf)
        return b.matmul(b.softmax(scores, -1), x)

    @step(2)
    def index(self, x):
        b, (x, axis) = self.b, self.with_axis(self.numbers(x))
        count, dtype = self.pick(*SIZES), self.pick("i4", "i8", "u1", "u8")
        indices = (
            self.feed([count], dtype, wild=True) if self.chance(2) else self.weights([count], dtype)
        )
        kind = self.pick("sum", "max", "min")
        return self.pick(
            lambda: b.gather(x, indices, axis),
            lambda: b.gather(x, self.random.permutation(x.shape[axis]), axis),
            lambda: b.scatter(
                x, indices, self.weights([count, *x.shape[1:]], x.dtype), self.pick("replace", kind)
            ),
            lambda: b.segment_reduce(x, indices, self.weights([count], dtype), kind),
        )()

    @step(4)
    def conv(self, x):
        x, shape, geometry = self.filtered(self.floats(x))
        return self.b.emit(ops.Conv(x, self.weights(shape, x.dtype), **geometry))

    @step()
    def conv_with_odd_pixels(self, x):
        """Wide enough for Winograd. The clamp keeps an outlier from widening the tolerance."""
        b, taps = self.b, self.pick(3, 3, 5)
        image = self.feed((1, 64, self.pick(21, 24), self.pick(22, 26)), "f4", wild=self.chance(2))
        b.arrays(image)[0].flat[self.random.integers(image.size)] = self.pick(OUTLIER, -OUTLIER)
        filter = b.constant(self.random.choice([-0.25, 0.25], (64, 64, taps, taps)), "f4")
        window = Window((taps, taps), (), (), (taps // 2,) * 2, (taps // 2,) * 2)
        sums = b.emit(ops.Conv(image, filter, window=window, layout="NCHW", filter_layout="OIHW"))
        b.twins[sums.handle] = [b.arrays(sums)[0]] * 3
        return b.clamp(sums, -32, 32)

    @step()
    def conv_transpose(self, x):
        x, shape, geometry = self.filtered(self.floats(x), transposed=True)
        return self.b.emit(ops.ConvTranspose(x, self.weights(shape, x.dtype), **geometry))

    @step(2)
    def pool(self, x):
        x, geometry, _ = self.image(self.numbers(x))
        kind = self.pick("max", "sum", "mean" if x.dtype.kind == "f" else "max")
        return self.b.emit(ops.Pool(x, kind, **geometry))

    @step(3)
    def matmul(self, x):
        x = self.b.with_rank(self.floats(x), max(x.rank, 2))
        shape = (*self.pick((), (), x.shape[:-2]), x.shape[-1], self.pick(*SIZES))
        return self.b.matmul(x, self.weights(shape, x.dtype))

    @step()
    def quantize(self, x):
        x, axis = self.with_axis(self.floats(x, "f4"))
        coding = self.coding(x, self.pick("i1", "u1"), self.pick(None, None, axis))
        return self.b.emit(ops.Quantize(x, *coding, self.chance(4), self.chance(4)))

    @step()
    def dequantize(self, x):
        x, axis = self.with_axis(self.codes(x))
        return self.decoded(x, self.pick(None, axis))

    @step(2)
    def product_of_codes(self, x):
        """As quantizers write it, in floats."""
        x, dtype = self.decoded(self.codes(x)), self.pick("i1", "u1")
        if self.chance(3):
            x = self.b.with_rank(x, max(x.rank, 2))
            matrix = self.weights((x.shape[-1], self.pick(*SIZES)), dtype)
            return self.b.matmul(x, self.decoded(matrix, self.pick(None, 1)))
        x, shape, geometry = self.filtered(x, transposed := self.chance(4))
        filter = self.decoded(self.weights(shape, dtype), self.pick(None, 0))
        return self.b.emit((ops.ConvTranspose if transposed else ops.Conv)(x, filter, **geometry))

    @step(2)
    def integer_layer(self, x):
        """As Caffe2 writes it."""
        b, x = self.b, self.codes(x)
        zeros = self.array(3, x.dtype).tolist()
        if self.chance(4):
            return b.emit(ops.QuantizedAdd(x, self.other(x), (0.3, 0.71), tuple(zeros)))
        x, shape, geometry = self.filtered(x)
        geometry |= {"input_zero_point": zeros[0], "weight_zero_points": (self.pick(0, 3),)}
        sums = b.emit(ops.QuantizedConv(x, self.weights(shape, self.pick("i1", "u1")), **geometry))
        rounding = self.pick("float", "float", "float_ties_up", "fixed", "fixed_twice")
        coding = b.constant(self.pick(0.003, 2**-8), "f4"), b.constant(zeros[1], x.dtype)
        return b.emit(ops.Requantize(sums + self.pick(0, 77), *coding, rounding))
