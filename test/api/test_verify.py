"""`netkiln verify`, on right and on wrong compilers."""

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import netkiln
from netkiln import NetkilnError
from netkiln.cli.verifying import app
from netkiln.dialect import ops
from netkiln.pipelines.formulas import plain
from netkiln.pipelines.passes.fusion import FUSION
from onnx_models import codes, model_of
from support import runner

GRAPH = """graph(%x : Float(3, 4)):
  %t : Tensor = aten::t(%x)
  %product : Tensor = aten::mm(%x, %t)
  %positive : Tensor = aten::relu(%product)
  %wave : Tensor = aten::sin(%positive)
  %y : Tensor = aten::exp(%wave)
  return (%y)"""
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
WAVE = np.sin((X @ X.T).clip(0))


@pytest.fixture
def verify(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "graph.txt").write_text(GRAPH)
    np.save("x.npy", X)
    return lambda *options: CliRunner().invoke(app, ["graph.txt", *options], catch_exceptions=False)


def plant(monkeypatch, patterns, root, pattern):
    monkeypatch.setattr(patterns, "_rooted", [((root,), pattern), *patterns._rooted])


def test_a_right_compiler_agrees(verify):
    assert verify().stdout.startswith("output 'output' agrees")
    np.savez("out.npz", np.exp(WAVE))
    assert "agrees" in verify("--input", "x=x.npy", "--expected", "out.npz").stdout


def test_a_wrong_lowering_is_traced_to_its_node(verify, monkeypatch):
    monkeypatch.setitem(plain._APPROXIMATED, ops.Sin, plain._APPROXIMATED[ops.Cos])
    with pytest.raises(NetkilnError, match=r"first difference: node '%wave' \(aten::sin\) differs"):
        verify()


def test_a_wrong_fusion_is_traced_to_its_node(verify, monkeypatch):
    def forgets_the_clamp(b, op):
        return op.input if op.input.has_one_use else None

    plant(monkeypatch, FUSION, ops.Clamp, forgets_the_clamp)
    with pytest.raises(NetkilnError, match=r"node '%positive' \(aten::relu\), when fused"):
        verify("--input", "x=x.npy")


def test_expected_inner_tensors_narrow_a_difference_down(verify):
    np.savez("out.npz", y=np.exp(WAVE + 1), wave=WAVE + 1, product=X @ X.T)
    with pytest.raises(NetkilnError, match=r"node '%wave'.*agrees with netkiln's evaluator"):
        verify("--input", "x=x.npy", "--expected", "out.npz")


def test_a_tie_in_a_quantized_product_is_no_difference(tmp_path):
    text = """a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) c = MatMul(a, b)
        y = QuantizeLinear(c, t)"""
    stored = {"w": codes(4, 64) % 8, "s": np.float32(0.1), "t": np.float32(0.02)}
    proto, feeds = model_of(17, text, {"x": codes(64, 4) % 8}, stored)
    onnx.save(proto, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **feeds)
    model = netkiln.load(tmp_path / "m.onnx")
    assert (model.evaluate(feeds)["y"] != runner(model, "kernels")(feeds)["y"]).any()
    arguments = [str(tmp_path / "m.onnx"), "--inputs", str(tmp_path / "in.npz")]
    assert "agrees to 0" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
