"""Inputs and outputs in the caller's layouts."""

import numpy as np
import pytest

import netkiln
from netkiln import NetkilnError
from netkiln.dialect import Window, ops
from support import assert_same, build_model

X = np.random.default_rng(0).standard_normal((2, 3, 4, 6), np.float32)


def pool(b, x, layout="NCHW"):
    return b.emit(ops.Pool(x, "max", window=Window((2, 2)), layout=layout))


def blocked(nchw, size):
    n, c, h, w = nchw.shape
    padded = np.pad(nchw, [(0, 0), (0, -c % size), (0, 0), (0, 0)])
    return padded.reshape(n, -1, size, h, w).transpose(0, 1, 3, 4, 2)


ARRANGE = {
    "NCHW": lambda x: x,
    "NHWC": lambda x: x.transpose(0, 2, 3, 1),
    "CHWN": lambda x: x.transpose(1, 2, 3, 0),
    "NCHW16c": lambda x: blocked(x, 16),
    "NCHW2c": lambda x: blocked(x, 2),
}


@pytest.mark.parametrize(
    ("given", "wanted"),
    [("NHWC", "NHWC"), ("NCHW16c", "CHWN"), ("CHWN", "NCHW2c"), ("NCHW2c", "NCHW16c")],
)
def test_results_are_the_models_rearranged(given, wanted):
    model = build_model({"x": X}, lambda b, x: [pool(b, x * 2) + 1, x])
    layouts = {"input_layouts": {"x": given}, "output_layouts": {"y0": wanted}}
    feed = np.where(ARRANGE[given](np.ones_like(X)), ARRANGE[given](X), np.nan)  # in the padding
    expected = model.evaluate({"x": X})
    actual = netkiln.Session(model.compile(**layouts)).run({"x": feed})
    assert_same(actual, expected | {"y0": ARRANGE[wanted](expected["y0"])})


@pytest.mark.parametrize(
    ("define", "shape"),
    [
        (lambda b, x: [pool(b, x + 1, "NHWC")], "2x3x4x6"),
        (lambda b, x: [pool(b, b.transpose(x, [0, 3, 1, 2]))], "2x3x4x6"),
        (lambda b, x: [pool(b, b.transpose(x, [0, 2, 3, 1]), "NHWC")], "2x4x6x3"),
        (lambda b, x: [-x], "2x4x6x3"),
    ],
)
def test_the_models_own_layout_is_traced(define, shape):
    text = build_model({"x": X}, define).mlir(input_layouts={"x": "NHWC"})
    assert f"@main(%arg0: tensor<{shape}xf32>)" in text


def test_an_own_layout_that_cannot_be_traced_is_asked_for():
    model = build_model({"x": X}, lambda b, x: [pool(b, b.reshape(x, (2, 6, 4, 3)), "NHWC")])
    with pytest.raises(NetkilnError, match=r"input 'x': cannot tell.*NHWC:NCHW"):
        model.mlir(input_layouts={"x": "NHWC"})
    assert "%arg0: tensor<2x4x6x3xf32>" in model.mlir(input_layouts={"x": "NHWC:NCHW"})


@pytest.mark.parametrize(
    ("layouts", "message"),
    [
        ({"input_layouts": {"data": "NHWC"}}, "no input 'data' to lay out, only 'image'"),
        ({"input_layouts": {"image": "nhwc"}}, "not a layout such as"),
        ({"input_layouts": {"image": "NHWX"}}, "an order of NCHW"),
        ({"input_layouts": "NHWC"}, "must be a dict"),
        ({"output_layouts": {"probabilities": "NHWC"}}, "1x10xf32 does not have the axes of NHWC"),
    ],
)
def test_refusals(digits, layouts, message):
    with pytest.raises(NetkilnError, match=message):
        digits.compile(**layouts)
