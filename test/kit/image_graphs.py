"""Chains of image ops with shared values."""

import numpy as np

from drawing import Drawing
from netkiln.dialect import Window, ops
from netkiln.importers import compositions
from support import build_model


def random_graph(seed, length=14, scale=1):
    drawing = Drawing(seed)
    random, pick = drawing.random, drawing.pick

    def weights(b, *shape):
        return b.constant(random.standard_normal(shape) / np.sqrt(np.prod(shape[1:])), "f")

    def window():
        size = pick(1, 3)
        pads = (size // 2,) * 2
        return {
            "window": Window((size, size), (pick(1, 1, 2),) * 2, (), pads, pads),
            "layout": "NCHW",
        }

    def conv(b, x, _):
        geometry, groups = window(), pick(1, 1, x.shape[1])
        outputs = groups if groups > 1 else pick(x.shape[1], 5, 24)
        filter = weights(b, outputs, x.shape[1] // groups, *geometry["window"].size)
        return b.emit(ops.Conv(x, filter, groups=groups, filter_layout="OIHW", **geometry))

    def affine(b, x, _):
        return compositions.scale_and_shift(b, x, weights(b, x.shape[1]), weights(b, x.shape[1]), 1)

    steps = [
        *[conv] * 4,
        affine,
        lambda b, x, _: b.clamp(x, 0, pick(1, np.inf)),
        lambda b, x, _: b.emit(ops.Pool(x, pick("max", "mean"), **window())),
        lambda b, x, y: x + y,
        lambda b, x, y: b.tanh(y) * x,
        lambda b, x, y: (
            b.concat([x, y, x], pick(0, 1, 1, 3)) if x.size < 4000 * scale**2 else x - y
        ),
        lambda b, x, _: b.slice(
            x, axis := pick(1, 2, 3), x.shape[axis] // 3, x.shape[axis], pick(1, 2)
        ),
        lambda b, x, _: b.pad_axis(x, pick(1, 2, 3), 1, 2, pick(0, 1)),
        lambda b, x, _: x - compositions.mean(b, x, pick([1], [2, 3], [0, 3])),
        lambda b, x, _: b.softmax(x, pick(1, 3)),
        lambda b, x, _: b.gather(x, random.permutation(x.shape[axis := pick(1, 2)]), axis),
        lambda b, x, _: b.transpose(x, pick([0, 2, 3, 1], [0, 1, 3, 2])),
        lambda b, x, _: b.cumsum(x, pick(1, 3)) / 8,
        lambda b, x, _: b.reshape(x, x.shape[::-1]),
        lambda b, x, _: b.matmul(x, weights(b, x.shape[3], 6)),
    ]

    def define(b, x, codes):
        values = [x, b.emit(ops.Dequantize(codes, b.constant(0.01, "f"), b.constant(99, "u1")))]
        for _ in range(length):
            x = pick(*values[-1:] * 4, pick(*values))
            values.append(pick(*steps)(b, x, pick(*(v for v in values if v.shape == x.shape))))
        return [value for value in values[2:] if not list(value.handle.uses) or pick(*[0] * 5, 1)]

    shape = pick(1, 2), pick(3, 16, 20), pick(1, 7, 10) * scale, pick(5, 8) * scale
    feeds = {
        "x": random.standard_normal(shape, np.float32),
        "codes": random.integers(0, 256, shape, "u1"),
    }
    return build_model(feeds, define), feeds
