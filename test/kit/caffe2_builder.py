"""Builds small Caffe2 nets with seeded inputs and weights."""

import numpy as np

from caffe2_writer import Caffe2Writer, add_operator


class Case(Caffe2Writer):
    def __init__(self, seed=0):
        super().__init__()
        self.random = np.random.RandomState(seed)  # its streams never change
        self.feeds, self.outputs = {}, []

    def feed(self, array, dtype=None):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(array, dtype)
        return name

    def normal(self, *shape):
        return np.asarray(self.random.standard_normal(shape), np.float32)

    def x(self, *shape):
        return self.feed(self.normal(*shape))

    def positive(self, *shape):
        return self.feed(np.abs(self.normal(*shape)) + np.float32(0.1))

    def w(self, *shape):
        return self.weight(self.normal(*shape))

    def ints(self, *values, dtype="int32"):
        return self.weight(np.array(values, dtype))

    def expect(self, type, *inputs, results=1, **arguments):
        """An operator whose results are all outputs."""
        names = [f"{type}_{len(self.predict.op)}_{number}" for number in range(results)]
        self.outputs += names
        self.op(type, *inputs, out=names, **arguments)
        return names[0] if results == 1 else names

    def codes(self, *shape, scale=0.02, zero=120):
        """An Int8 blob of random codes."""
        codes = self.random.randint(0, 256, shape)
        x = self.feed((codes - zero) * scale, np.float32)
        return self.op("Int8Quantize", x, Y_scale=scale, Y_zero_point=zero)

    def int8_weight(self, *shape, scale=0.01, zero=130, low=0, high=256):
        codes = self.random.randint(low, high, shape).astype(np.uint8).tobytes()
        return self._int8_fill("Int8GivenTensorFill", shape, codes, scale, zero)

    def int8_bias(self, size, scale=0.0002):
        values = self.random.randint(-9000, 9000, size)
        return self._int8_fill("Int8GivenIntTensorFill", [size], values, scale, 0)

    def _int8_fill(self, type, shape, values, scale, zero):
        name, arguments = f"w{len(self.init.op)}", {"Y_scale": scale, "Y_zero_point": zero}
        return add_operator(self.init, type, (), name, shape=shape, values=values, **arguments)

    def fused_table(self, rows, width, dtype):
        codes = self.random.randint(0, 256, (rows, width)).astype(np.uint8)
        return self.weight(np.hstack([codes, (self.normal(rows, 2) / 8).astype(dtype).view("u1")]))

    def write(self, folder):
        return self.save(folder, *self.outputs)


def scaled(scale, zero, **others):
    return {"Y_scale": scale, "Y_zero_point": zero, **others}


class Cases(dict):
    """Functions that build a net from a seed, by their names."""

    def add(self, define):
        def build(seed=0):
            net = Case(seed)
            define(net)
            return net

        self[define.__name__] = build
        return build


def regions(c, count):
    """Some reach past the image, which is 24 by 20 before scaling."""
    near = c.random.uniform(-6, 16, (count, 2))
    far = near + c.random.uniform(0, 22, (count, 2))
    return np.float32(np.column_stack([np.sort(c.random.randint(0, 2, count)), near, far]))
