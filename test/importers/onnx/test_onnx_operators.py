"""ONNX's operators, against ONNX Runtime."""

import re

import numpy as np
import onnx
import pytest

import netkiln
import onnx_node_tests
from netkiln.importers.onnx.registry import HANDLERS
from onnx_cases import CASES, FEEDS, STORED
from onnx_models import model_of, run_onnxruntime
from support import ROOT, assert_same, runner

COMPILED = "indexing", "quantized", "branches"  # the others add no lowering of their own


@pytest.mark.parametrize(("name", "opset"), [(n, o) for n, case in CASES.items() for o in case[0]])
def test_case(name, opset, tmp_path):
    opsets, text = CASES[name]
    proto, feeds = model_of(opset, text, FEEDS, STORED)
    onnx.save(proto, tmp_path / "model.onnx")
    model, expected = netkiln.load(tmp_path / "model.onnx"), run_onnxruntime(proto, feeds)
    assert_same(model.evaluate(feeds), expected)
    if name in COMPILED and opset == opsets[-1]:
        assert_same(runner(model, "kernels")(feeds), expected)


BIG = 2**53 + 1
EDGES = {
    "fmod of a large quotient": (
        "y = Mod<fmod = 1>(x, w)", np.array([1e6, -0.3, 5.0]), np.array([0.1, 0.1, np.inf]),
        np.fmod([1e6, -0.3, 5.0], [0.1, 0.1, np.inf]),
    ),
    "celu of a scalar": ("y = Celu(x)", np.array(2, "f4"), 0, np.array(2, "f4")),
    "argmax of no rows": (
        "y = ArgMax<axis = 1>(x)", np.ones((0, 3), "f4"), 0, np.ones((0, 1), int)
    ),
    "range of large integers": (
        "n = Size(x) z = Sub(n, n) stop = Add(w, n) y = Range(z, stop, w)", np.ones(1), BIG,
        np.array([0, BIG]),
    ),
    "padding by a large integer": (
        "p = Constant<value_ints = [1, 0]>() y = Pad(x, p, w)", np.array([1]), BIG,
        np.array([BIG, 1]),
    ),
    "integer matrix by vector": (
        "y = MatMul(x, w)", np.array([[1, 2], [3, 4]]), [5, 6], np.array([17, 39])
    ),
    "integer vector by matrix": (
        "y = MatMul(x, w)", np.array([5, 6]), [[1, 2], [3, 4]], np.array([23, 34])
    ),
    "halves that overflow before scaling": (
        "y = Gemm<alpha = 0.125>(x, w)", np.float16([[256]]), np.float16([[512]]),
        np.float16([[16384]]),
    ),
    "integer mean whose sum overflows": (
        "y = ReduceMean(x)", np.int32([2**30] * 4), 0, np.int32([2**30])
    ),
    "integer norm whose squares overflow": (
        "y = ReduceL2(x)", np.int32([300000, 400000]), 0, np.int32([500000])
    ),
    "halves whose squares overflow": (
        "s = Mul(x, x) t = Transpose(s) y = Div(t, x)", np.float16([300]), 0, np.float16([300])
    ),
    "a cast to halves, which rounds": (
        "h = Cast<to = 10>(x) s = Add(h, h) y = Cast<to = 1>(s)", np.float32([2049]), 0,
        np.float32([4096]),
    ),
    "clip without an upper bound": (
        "y = Clip(x, w)", np.float16([np.inf, -1]), np.float16(0), np.float16([65504, 0])
    ),
    "nearest of a tie that rounding misses": (
        'y = Resize<mode = "nearest", nearest_mode = "round_prefer_ceil">(x, , , w)',
        np.arange(20, dtype="f"), [6], np.float32([1, 5, 8, 11, 15, 18]),
    ),
    "integers resized linearly": (
        'y = Resize<mode = "linear">(x, , , w)', np.uint8([255, 255, 255, 0]), [7],
        np.uint8([255, 255, 255, 255, 236, 91, 0]),
    ),
    "variance beside a large mean": (
        "y = MeanVarianceNormalization<axes = [0]>(x)", np.float32([9999, 10001]), 0,
        np.float32([-1, 1]),
    ),
    "a shape from a long chain on a large constant": (
        "a = ConstantOfShape<value = int64[1] {1}>(w) b = Neg(a) c = Neg(b) d = Neg(c) e = Neg(d) "
        "f = Neg(e) g = Neg(f) h = ReduceMax(g) y = Reshape(x, h)", np.array(7), [5000],
        np.array([7]),
    ),
    "NaN among the smallest": (
        "y, i = TopK<largest = 0>(x, w)", np.float32([2, np.nan, 1]), [2], np.float32([1, 2])
    ),
}  # fmt: skip


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_near_zero(dtype, tmp_path):
    x = np.array([1e-20, -1e-9, 9e-4, -2e-3, 0.5, -3], dtype)
    text = "a = Expm1(x) b = Log1p(a) c = Identity(a) d = LogSoftmax(gap)"
    proto, feeds = model_of(29, text, {"x": x, "gap": np.array([0, -40], dtype)})
    onnx.save(proto, tmp_path / "model.onnx")
    expected = {
        "b": np.log1p(np.expm1(x)),
        "c": np.expm1(x),
        "d": np.array([-np.exp(-40), -40], dtype),
    }
    outputs = netkiln.load(tmp_path / "model.onnx").evaluate(feeds)
    assert_same(outputs, expected, rtol=2000 * np.finfo(dtype).eps, atol=0)


@pytest.mark.slow
def test_the_standards_node_tests():
    """Those that spell a function's body out take the most time, and repeat the others."""
    cases = [case for case in onnx_node_tests.collect() if "_expanded" not in case.name]
    outcomes = onnx_node_tests.run_all(cases, target=None, jobs=2)
    assert [outcome for outcome in outcomes if outcome.is_fault] == []
    assert sum(outcome.verdict == "pass" for outcome in outcomes) > len(cases) * 0.7


@pytest.mark.parametrize("name", EDGES)
def test_edge(name, tmp_path):
    text, x, w, expected = EDGES[name]
    proto, feeds = model_of(18, text, {"x": x}, {"w": w})
    onnx.save(proto, tmp_path / "model.onnx")
    y = netkiln.load(tmp_path / "model.onnx").evaluate(feeds)["y"]
    np.testing.assert_array_equal(y, expected, strict=True)


def test_negative_same_padding_is_refused(tmp_path):
    text = 'y = MaxPool<kernel_shape = [1, 1], strides = [3, 3], auto_pad = "SAME_UPPER">(image)'
    onnx.save(model_of(18, text, FEEDS)[0], tmp_path / "model.onnx")
    with pytest.raises(netkiln.NetkilnError, match="give explicit pads"):
        netkiln.load(tmp_path / "model.onnx")


def test_every_operator_has_a_case():
    files = ROOT / "test/kit/onnx_cases.py", *(ROOT / "test").rglob("test_*.py")
    texts = "".join(file.read_text() for file in files).replace(" ms.", " com.microsoft.")
    assert HANDLERS.keys() - set(re.findall(r"""[="] ?([\w.]+)[<("]""", texts)) == set()
