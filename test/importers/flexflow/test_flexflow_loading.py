"""FlexFlow files: their forms, their weights, what is assumed and what is refused."""

import re
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import netkiln
from flexflow_cases import arrays, as_text, layer, running
from netkiln import Assumption, NetkilnError
from support import ROOT, assert_same, tool

X = arrays({"x": (2, 4, 6, 6)})
NET = """conv = CONV2D(x) 3; 3; 3; 1; 1; 1; 1; 10; 1; 1
    bn = BATCH_NORM(conv)
    flat = FLAT(bn)
    fc = LINEAR(flat) 5; 10; 1
    softmax = SOFTMAX(fc)"""
WEIGHTS = layer("conv", 3, 4, 3, 3) | running("bn", 3) | layer("fc", 5, 108)


@pytest.fixture
def load(tmp_path):
    def load(text, weights=WEIGHTS, *, name="model.ff", inputs=X, **options):
        (tmp_path / name).write_bytes((as_text(text) if " = " in text[:20] else text).encode())
        if isinstance(weights, dict):
            safetensors.numpy.save_file(arrays(weights), tmp_path / "w.safetensors")
            weights = tmp_path / "w.safetensors"
        return netkiln.load(tmp_path / name, weights, inputs=inputs, **options)

    return load


@pytest.mark.parametrize("format", ["flexflow", "fx"])
def test_the_format_has_two_names(format, load):
    model = load(NET, name="model.onnx", format=format, overrides={"softmax": {"axis": 1}})
    assert [spec.shape for spec in model.outputs.values()] == [(2, 5)]


NUMERIC = """x, , 2050
conv, x:, 2011, 3, 3, 3, 1, 1, 1, 1, 10, 1
bn, conv:, 2021
flat, bn:, 2017
fc, flat:, 2014, 5, 10, 1
softmax, fc:, 2015
output, softmax:, 2051"""


@pytest.mark.parametrize("text", [as_text(NET), as_text(NET, form="comma"), NUMERIC])
@pytest.mark.parametrize("name", ["model.FF", "saved as.txt"])
def test_every_form_as_people_save_it(load, text, name):
    untidy = "\ufeff\r\n" + text.replace("\n", "  \r\n\r\n")
    assert_same(load(untidy, name=name).evaluate(X), load(NET).evaluate(X))


def test_comma_form_finds_parameters_and_buffers(load):
    text = "_Block_gamma, , , INIT_PARAM, 6\n" + as_text(
        "a = ADD(x block_gamma)\nb = ADD(a offset)", form="comma"
    )
    stored = arrays({"Block.gamma": (6,), "offset": (6, 1)})
    expected = X["x"] + stored["Block.gamma"] + stored["offset"]
    assert_same(load(text, stored).evaluate(X), {"b": expected})
    with pytest.raises(NetkilnError, match=r"'block_gamma'.*needs tensor \(6,\).*\(1, 6\)"):
        load(text, stored | {"Block.gamma": (1, 6)})


def test_inputs_and_outputs(load):
    text = as_text(
        "row = UNSQUEEZE(ids) 0\ne = EMBEDDING(row) 9; 2\nloss = MSELOSS(e mask)\n"
        "output = OUTPUT(e e)",
        ["ids", "mask"],
    )
    model = load(text, netkiln.SEEDED, inputs={"ids": (3,)})
    assert model.inputs == {"ids": netkiln.TensorSpec((3,), np.int64)}
    assert list(model.outputs) == ["e", "e.1"]
    with pytest.raises(NetkilnError, match=r"node 'e' \(EMBEDDING\): an index is out of range"):
        model.evaluate({"ids": np.array([0, -1, 2])})
    cut = load(NET, layer("conv", 3, 4, 3, 3), outputs=["conv"])
    assert cut.outputs == {"conv": netkiln.TensorSpec((2, 3, 6, 6))}


def test_assumptions_are_listed_until_overridden(load):
    assert load(NET).assumptions == (
        Assumption("conv", "dilation", 1),
        Assumption("conv", "padding_mode", "zeros"),
        Assumption("bn", "epsilon", 1e-5),
        Assumption("flat", "axis", 1),
        Assumption("softmax", "axis", -1),
    )
    overrides = {"*": {"axis": 1, "epsilon": 0.1}, "conv": {"dilation": 1}}
    assert load(NET, overrides=overrides).assumptions == (("conv", "padding_mode", "zeros"),)


@pytest.mark.parametrize(
    ("text", "weights", "assumed"),
    [
        ("s = SOFTMAX(x)\nd = DROPOUT(s) 0.1\ny = BATCH_MATMUL(d x)", {}, ("s", "axis", -1)),
        (as_text("y = CONCAT(x x) 1", form="comma"), {}, ("y", "axis", 1)),
        (as_text(NET, form="comma"), WEIGHTS, ("conv", "padding", (1, 1))),
        ("y = SPLIT(x) [1, 3]\nz = GETITEM(y) 1", {}, ("y", "axis", 1)),
        ("y = SPLIT(x) 0\nz = GETITEM(y) 1", {}, ("y", "size", (1, 1))),
        ("y = RELU(x)\nz = ADD(x y)", {}, ("y", "inplace", False)),
        ("y = LAYER_NORM(x)", {}, ("y", "weight", None)),
        ("fc_1 = LINEAR(x) 2; 10; 1", layer("fc", 2, 6), ("fc_1", "weight", "fc")),
        (
            "p = POOL2D(x) 3; 1; 0; 31; 10\nf = FLAT(p)\nfc = LINEAR(f) 2; 10; 1",
            layer("fc", 2, 16),
            ("p", "output_size", 2),
        ),
    ],
)
def test_what_is_assumed(load, text, weights, assumed):
    assert assumed in load(text, weights).assumptions


POOLED = "y = POOL2D(x) 3; 1; 0; 31; 10"


@pytest.mark.parametrize(
    ("text", "weights", "setting", "values"),
    [
        ("y = SOFTMAX(x)", {}, "axis", (1, -1)),
        ("y = SOFTMAX(x)\nz = BATCH_MATMUL(x y)", {}, "axis", (1, -1)),
        ("y = SCALAR_SUB(x) 2", {}, "reverse", (True, False)),
        ("w = SCALAR_MULTIPLY(x) 9\nrelu6 = RELU(w)", {}, "function", ("relu", "relu6")),
        (POOLED, {}, "output_size", (None, 4)),
        (
            f"{POOLED}\nf = FLAT(y)\nfc = LINEAR(f) 2; 10; 1",
            layer("fc", 2, 64),
            "output_size",
            (None, 4),
        ),
    ],
)
def test_two_common_readings_need_an_override(load, text, weights, setting, values):
    node = "relu6" if "relu6" in text else "y"
    with pytest.raises(NetkilnError, match=rf"--override {node}\.{setting}="):
        load(text, weights)
    models = [load(text, weights, overrides={node: {setting: np.array(v)}}) for v in values]
    assert not np.array_equal(*(list(model.evaluate(X).values()) for model in models))


TWICE = "\n".join(f"net_{n} = LINEAR({x}) 6; 10; 1" for n, x in enumerate(["x", "net_0", "net_1"]))
TWO_LAYERS = layer("net.0", 6, 6) | layer("net.1", 6, 6)


@pytest.mark.parametrize(
    ("text", "weights", "message", "mend"),
    [
        (
            TWICE,
            TWO_LAYERS,
            "'net_2'.*'net.0', 'net.1'.*check 'net_0', 'net_1'",
            "net_2.weight=net.1",
        ),
        ("fc = LINEAR(x) 2; 10; 1", layer("head", 2, 6), "none among 'head'", "fc.weight=head"),
        (
            "p = POOL2D(x) 3; 2; 0; 30; 10\nf = FLAT(p)\nfc = LINEAR(f) 2; 10; 1",
            layer("fc", 2, 36),
            r"'fc'.*needs weight \(2, 16\).*'fc' with weight \(2, 36\)",
            "p.ceil_mode=True",
        ),
        (
            "c = CONV2D(x) 4; 3; 3; 1; 1; 2; 2; 10; 1; 1\ny = ADD(c x)",
            layer("c", 4, 4, 3, 3),
            "do not broadcast",
            "c.dilation=2",
        ),
        (
            "c = CONV2D(x) 4; 3; 3; 1; 1; a; a; 10; 1; 1",
            layer("c", 4, 4, 3, 3),
            "'same' or 'valid'",
            "c.padding=valid",
        ),
        ("s = SPLIT(x) 3\ny = GETITEM(s) 1", {}, "axis 1 into .* or axis 2", "s.axis=2"),
        ("s = SPLIT(x) 6\ny = GETITEM(s) 0", {}, "drops the axis", "s.axis=3"),
        ("leaky_relu_1 = RELU(x)", {}, "by its name", "leaky_relu_1.function=leaky_relu"),
        ("hardtanh = TANH(x)", {}, "by its name", "hardtanh.function=tanh"),
        ("m = MEAN(x) True", {}, "drops an axis", "m.axis=2,3"),
        ("mul_1 = LAYER_NORM(x)", {"n.weight": (6,)}, "RMS norm", "mul_1.weight=n"),
        ("bn = BATCH_NORM(x)", layer("bn", 4), "running_mean", "bn.track_running_stats=false"),
        (
            "_tensor_constant0 = ATTRIBUTE()",
            {"k": (1,)},
            "no state_dict",
            "_tensor_constant0.weight=k",
        ),
        ("t = ATTRIBUTE()\ny = CONCAT(t x) 0", netkiln.SEEDED, "needs a shape", "t.shape=1,4,6,6"),
        (
            "v = GETITEM(x) 0\nrelu_ = RELU(v)\ny = TANH(x)",
            {},
            "through a view",
            "relu_.inplace=false",
        ),
    ],
)
def test_a_refusal_names_the_override_that_mends_it(load, text, weights, message, mend):
    text, (node, setting, value) = as_text(text), re.split("[.=]", mend, maxsplit=2)
    with pytest.raises(NetkilnError, match=message) as refusal:
        load(text, weights)
    assert f"{node}.{setting}=" in str(refusal.value)
    assert load(text, weights, overrides={node: {setting: value}}).outputs


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "it is empty"),
        (as_text(NET).rpartition("output; ")[0], {}, "cut short"),
        ("hello", {}, "line 1: expected a name"),
        ("y = RESHAPE(x) (2, 3", {}, "line 2: cannot read the fields"),
        ("y = RESHAPE(x) __import__('os')", {}, "cannot read the fields"),
        ("y = RELU(z)", {}, "no earlier line defines 'z'"),
        ("x = RELU(x)\noutput = OUTPUT(x)", {}, "an earlier line has this name"),
        ("y = LINEAR(x) 3", {}, "1 fields, not 3"),
        ("y = RESHAPE(x) x; 2", {}, "expected an integer, not the tensor"),
        ("y = GETITEM(x) 2", {}, "outside a length of 2"),
        ("y = TO(x) torch.complex64", {}, "expected one of torch.bool"),
        ("x, , 2050\nadd, x:, 2041\noutput, add:, 2051", {}, "r20.12 omits the second"),
        ("a = FOO(x)\nb = FOO(a)\ntopk = TO(b) 2", {}, r"(?s)FOO x2.*topk \(which FlexFlow"),
        (NET, {"inputs": {}}, "no shape for 'x'; give its shape"),
        (NET, {"inputs": {"input": (1,)}}, "no input 'input', only 'x'"),
        (NET, {"outputs": ["conv1"]}, "similar: 'conv'"),
        (NET, {"weights": None}, "no weights.*SEEDED"),
        (NET, {"weights": WEIGHTS | {"fc.bias": (4,)}}, r"node 'fc'.*bias \(4,\)"),
        ("y = LAYER_NORM(x)", {"weights": layer("y", 5)}, r"'y' with weight \(5,\)"),
        (NET, {"overrides": {"sofmax": {"axis": 1}}}, "similar: 'softmax'"),
        (NET, {"overrides": {"softmax": {"dim": 1}}}, "settings here are 'axis'"),
        (NET, {"overrides": {"bn": {"epsilon": "tiny"}}}, "bn.epsilon: expected a number"),
        (NET, {"overrides": {"fc": {"weight": "conv"}}}, "but was given 'conv'"),
        (NET, {"overrides": {"fc": {"weight": "head"}}}, "have no 'head'"),
        (NET, {"overrides": {"softmax": 1}}, "dict of dicts"),
        ("graph():\n    %x : [num_users=1] = placeholder[target=x]", {"name": "g.txt"}, "printed"),
        ("\nExportedProgram:\n    class GraphModule(torch.nn.Module):", {}, "torch.onnx.export"),
    ],
)
def test_refusals(load, text, options, message):
    with pytest.raises(NetkilnError, match=message):
        load(text, **options)


def test_other_formats_take_no_overrides():
    with pytest.raises(NetkilnError, match="nothing to override"):
        netkiln.load(ROOT / "examples" / "digits", overrides={"a": {"axis": 1}})


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float64])
def test_weights_of_a_wrapped_model_in_another_type(load, dtype):
    saved = {f"module.{key}": array.astype(dtype) for key, array in arrays(WEIGHTS).items()}
    plain = {key[7:]: array.astype(np.float32) for key, array in saved.items()}
    assert_same(load(NET, saved).evaluate(X), load(NET, plain).evaluate(X))


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("w.safetensors", safetensors.numpy.save(arrays(WEIGHTS))[:-9], "cut short"),
        ("w.safetensors", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("w.npz", b"", "not a whole"),
        ("w.h5", b"", "must be a .safetensors"),
        ("w.pt", b"", "needs PyTorch"),
    ],
    ids=range(5),
)
def test_unusable_weights(load, tmp_path, monkeypatch, name, contents, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(NetkilnError, match=message):
        load(NET, tmp_path / name)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_checkpoints(load, tmp_path):
    torch = pytest.importorskip("torch", reason="reading .pt files needs the torch extra")
    path = tmp_path / "w.pt"
    state_dict = {key: torch.tensor(array) for key, array in arrays(WEIGHTS).items()}
    for saved in state_dict, {"epoch": 3, "model": state_dict, "optimizer": {"lr": 0.1}}:
        torch.save(saved, path)
        assert_same(load(NET, path).evaluate(X), load(NET).evaluate(X))
    for save, message in [
        (lambda: torch.save({"model": state_dict, "ema": state_dict}, path), "2 state_dicts"),
        (lambda: torch.save(torch.nn.ReLU(), path), "could run its code"),
        (lambda: torch.jit.script(torch.nn.ReLU()).save(path), "TorchScript"),
        (lambda: path.write_bytes(path.read_bytes()[:99]), "damaged"),
    ]:
        save()
        with pytest.raises(NetkilnError, match=message):
            load(NET, path)


def test_the_command_summarises_and_overrides(tmp_path):
    resnet = ROOT / "examples" / "resnet18" / "resnet18.ff"
    arguments = "compile", resnet, "--seeded", "--input", "x=1x3x64x64", "--emit", "kiln"
    assumed = tool("netkiln", *arguments).stderr
    assert "epsilon=1e-05 for 'bn1', 'layer1_0_bn1', 'layer1_0_bn2' and 17 more" in assumed
    assert "output_size=1 for 'avgpool'" in assumed
    overridden = tool("netkiln", *arguments, "--override", "*.epsilon=1e-3")
    assert "epsilon" not in overridden.stderr and "tensor<1x1000xf32>" in overridden.stdout
    assert "must have the form" in tool("netkiln", *arguments, "--override", "axis=1").stderr
