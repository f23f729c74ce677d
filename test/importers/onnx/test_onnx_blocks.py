"""`DequantizeLinear` of 4-bit tensors and of blocks, against ONNX Runtime."""

import re

import ml_dtypes
import numpy as np
import pytest

import netkiln
from onnx_models import codes, model_of, normal, run_onnxruntime
from support import IMPORTER_PATHS, assert_same, runner

FEEDS = {"x": normal(3, 75), "ids": np.array([[4, 70]])}
STORED = {
    "signed": (codes(75, 41, dtype="int8") % 16 - 8).astype(ml_dtypes.int4),
    "unsigned": (codes(75, 41) % 16).astype(ml_dtypes.uint4),
    "bytes": codes(75, 41, dtype="int8") - 64,
    "zeros": (codes(3, 41) % 16).astype(ml_dtypes.uint4),
    "scales": normal(3, 41),
    "odd_scales": normal(11, 41),
    "row_scales": normal(75, 3),
    "column_scales": normal(41),
}
PRODUCTS = """
    wa = DequantizeLinear<axis = 0, block_size = 32>(signed, scales) a = MatMul(x, wa)
    wb = DequantizeLinear<axis = 0, block_size = 32>(unsigned, scales, zeros) b = MatMul(x, wb)
    wc = DequantizeLinear<axis = 0, block_size = 32>(bytes, scales) c = MatMul(x, wc)
    wd = DequantizeLinear<axis = 1>(signed, column_scales) d = MatMul(x, wd)
    table = DequantizeLinear<axis = 1, block_size = 16>(signed, row_scales) e = Gather(table, ids)
"""
OTHERS = "f = DequantizeLinear<axis = 0, block_size = 7>(unsigned, odd_scales)"


@pytest.mark.parametrize("path", IMPORTER_PATHS)
def test_as_onnx_runtime(path):
    proto, feeds = model_of(21, PRODUCTS + OTHERS, FEEDS, STORED)
    assert_same(runner(netkiln.load(proto), path)(feeds), run_onnxruntime(proto, feeds), atol=1e-3)


def test_they_are_never_expanded():
    model = netkiln.load(model_of(21, PRODUCTS, FEEDS, STORED)[0])
    assert not re.search(r"<(75|80|96)x41xf32>", model.mlir("kernels", target="x86-64-v3"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y = QuantizeLinear<axis = 1>(x, scales, zeros)", "only DequantizeLinear takes"),
        ("y = Transpose(signed)", "only DequantizeLinear takes"),
        ("y = DequantizeLinear<axis = 0, block_size = 16>(signed, scales)", "in blocks of 16"),
    ],
)
def test_refusal(text, cause):
    with pytest.raises(netkiln.NetkilnError, match=cause):
        netkiln.load(model_of(21, text, FEEDS, STORED)[0])
