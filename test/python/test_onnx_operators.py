"""ONNX's operators, against ONNX Runtime."""

import re

import onnx
import pytest

import netkiln
from netkiln.importers.onnx.registry import HANDLERS
from onnx_cases import CASES, FEEDS, STORED
from onnx_models import model_of, run_onnxruntime
from support import assert_same, runner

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


def test_every_operator_has_a_case():
    used = set(re.findall(r"= ([\w.]+)[<(]", "".join(text for _, text in CASES.values())))
    assert HANDLERS.keys() - used == set()
