"""bfloat16, which NumPy, MLIR's bindings and PyTorch each hand over in a way of their own."""

import numpy as np
import onnx
import pytest

import netkiln
from live_torch import import_torch
from netkiln.dialect import ops
from netkiln.support.dtypes import BFLOAT16
from support import EVERY_PATH, assert_same, build_model, runner, slow, tool

EVERY_VALUE = np.arange(2**16, dtype=np.uint16).view(BFLOAT16)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(BFLOAT16)


def assert_same_bits(actual, expected):
    """Any NaN will do for another."""
    assert actual.dtype == expected.dtype
    bits = f"u{actual.itemsize}"
    assert (
        (actual.view(bits) == expected.view(bits)) | np.isnan(actual) & np.isnan(expected)
    ).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("path", EVERY_PATH)
def test_conversions_round_to_even_and_keep_every_value(path):
    def define(b, half, single):
        rounded = b.cast(single, BFLOAT16)
        return b.cast(half, "f"), rounded, b.cast(rounded, "f")

    around_ties = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    singles = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | around_ties).view(np.float32)
    feeds = {"half": EVERY_VALUE, "single": singles}
    wide, rounded, back = runner(build_model(feeds, define), path)(feeds).values()
    assert_same_bits(wide, EVERY_VALUE.astype("f"))
    assert_same_bits(rounded, singles.astype(BFLOAT16))
    assert_same_bits(back, singles.astype(BFLOAT16).astype("f"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("count", [1, 32, 2**16])
def test_constants_keep_their_bits(count):
    parts = [*EVERY_VALUE.reshape(-1, count)[:: -(2**11 // count**2 or 1)], np.ones(4, BFLOAT16)]
    model = build_model({}, lambda b: [b.emit(ops.Constant(part)) for part in parts])
    for actual, part in zip(model.evaluate({}).values(), parts, strict=True):
        assert_same_bits(actual, part)


@pytest.fixture
def onnx_file(tmp_path):
    proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        g (bfloat16[n, 8] x) => (bfloat16[n, 64] y, float16[n, 64] z)
        { p = MatMul(x, w) y = Mul(p, p) z = Cast<to = 10>(p) }""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(normal(8, 64), "w"))
    onnx.save(proto, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def onnx_results(x):
    product = x.astype("f") @ normal(8, 64).astype("f")
    return {"y": (product * product).astype(BFLOAT16), "z": product.astype(np.float16)}


@pytest.mark.parametrize("path", EVERY_PATH)
def test_onnx_computes_in_float32(path, onnx_file):
    results = runner(netkiln.load(onnx_file), path)({"x": normal(3, 8)})
    assert_same(results, onnx_results(normal(3, 8)), rtol=1e-3)


@pytest.mark.slow
def test_commands_take_and_give_the_files_that_numpy_saves(onnx_file, tmp_path):
    np.save(tmp_path / "x.npy", normal(3, 8))
    for command in (
        "compile m.onnx --external-weights -o m.vmfb",
        "run m.vmfb --input x=x.npy -o out.npz",
        "verify m.onnx --input x=x.npy --expected out.npz",
        "bench m.vmfb --input x=x.npy --seconds 0 --profile",
    ):
        done = tool("netkiln", *command.split(), cwd=tmp_path)
        assert not done.returncode, done.stderr
    with np.load(tmp_path / "out.npz") as saved:
        assert_same_bits(saved["y"].view(BFLOAT16), onnx_results(normal(3, 8))["y"])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("form", ["module", slow("pt2"), slow("script")])
def test_pytorch_models_take_their_own_tensors(form, tmp_path):
    torch = import_torch()
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)
    source = module = torch.nn.Sequential(*layers).eval().to(torch.bfloat16)
    x = torch.randn(8, 3).bfloat16().t()
    if form == "pt2":
        torch.export.save(torch.export.export(module, (x,)), source := tmp_path / "m.pt2")
    elif form == "script":
        torch.jit.trace(module, x).save(source := tmp_path / "m.pt")
    model = netkiln.load(source, inputs={"input": x})
    model.verify({"input": x})
    (y,) = netkiln.Session(model.compile()).run({"input": x}).values()
    assert y.dtype == BFLOAT16
    np.testing.assert_allclose(y.astype("f"), module(x).detach().float(), 2**-7, 2**-7)
