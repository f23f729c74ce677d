"""Graphs on which the plain lowering made IREE fail or miscompute."""

import numpy as np
import pytest

from netkiln.dialect import Window, ops
from support import assert_same, build_model, runner


def pad_of_a_pad(b, x):
    y = b.matmul(x, b.constant(np.ones((5, 9)), "f"))
    return [b.pad_axis(b.pad_axis(y, 1, 1, 2, fill=0), 2, 1, 2, fill=1)]


def strided_read_of_a_shared_value(b, x):
    shared = b.tanh(x)
    return [b.emit(ops.Pool(shared, "sum", window=Window((1,), (2,)), layout="NWC")), shared]


def one_window_that_leaves_a_rest(b, x):
    geometry = {"window": Window((3,), (2,)), "layout": "NWC", "filter_layout": "WIO"}
    return [b.emit(ops.Conv(x, b.constant(np.ones((3, 5, 2)), "f"), **geometry))]


def look_up_in_a_slice(b, x):
    return [b.gather(b.slice(x, 2, 1, 5, 2), np.array([3, 0, 1, 2]), 1)]


def window_over_a_widened_value(b, x):
    wide = b.cast(b.cast(b.broadcast(b.reshape(x, (1, 40, 1, 1)), (1, 40, 8, 133)), "i1"), "i")
    return [b.emit(ops.Pool(wide, "sum", window=Window((1, 3), (3, 1)), layout="NHWC"))]


def sums_of_terms_that_fold(b, x):
    rows = b.reshape(x, (5, 8))
    twos = b.constant(np.full((8, 1), 2), "f")
    return [
        b.reduce("sum", b.pow(rows, 0), [1]),
        b.reduce("sum", b.cast(b.slice(rows, 0, 0, 1), "i") * 0 + 3, [1]),
        b.reduce("product", b.pow(rows + 1, 0) * 2, [1]),
        b.matmul(b.pow(b.slice(rows, 0, 2, 3), 0), twos),
        b.matmul(b.reshape(twos, (1, 8)), b.pow(b.reshape(b.slice(rows, 0, 1, 2), (8, 1)), 0)),
    ]


@pytest.mark.parametrize(
    "define",
    [
        pad_of_a_pad,
        strided_read_of_a_shared_value,
        one_window_that_leaves_a_rest,
        look_up_in_a_slice,
        window_over_a_widened_value,
        sums_of_terms_that_fold,
    ],
)
def test_matches_the_evaluator(define):
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 4, 5), np.float32)}
    model = build_model(feeds, define)
    assert_same(runner(model, "linalg")(feeds), model.evaluate(feeds))
