"""`Model.quantize` and `netkiln quantize`, as a user meets them."""

import math
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import netkiln
from onnx_models import model_of, normal, run_onnxruntime
from quantizing import quantize_statically
from support import DIGITS, SEED, assert_same, tool

random = np.random.RandomState()


@pytest.fixture(autouse=True)
def _same_samples_in_any_order():
    random.seed(SEED + 1)


def weights(*shape):
    return normal(*shape) / np.float32(math.prod(shape[1:]) ** 0.5)


def images(count, shape=(1, 3, 16, 16)):
    """Neighbouring pixels are alike, as in a photograph."""
    noise = random.standard_normal((count, *shape)).astype("f")
    return [{"x": x} for x in noise.cumsum(-1).cumsum(-2) / 8]


def error_of(actual, expected):
    return float(np.sqrt(np.mean(np.square(np.subtract(actual, expected)))) / np.std(expected))


def errors(model, quantized, samples, output="y"):
    return error_of(*([m.evaluate(feeds)[output] for feeds in samples] for m in (quantized, model)))


NETWORK = """
    c = Conv<pads = [1, 1, 1, 1]>(x, stem)
    n = BatchNormalization(c, gain, shift, shift, variance) r = Relu(n)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    d = Conv<pads = [1, 1, 1, 1]>(p, inner, shift) s = Add(d, p) t = Relu(s)
    u = Resize(t, , twice) j = Concat<axis = 1>(u, r)
    y = Conv(j, head)
"""
STORED = {
    "stem": weights(16, 3, 3, 3),
    "inner": weights(16, 16, 3, 3),
    "head": weights(5, 32, 1, 1),
    "gain": np.geomspace(0.05, 4, 16, dtype="f"),
    "shift": normal(16) / 4,
    "variance": np.ones(16, "f"),
    "twice": np.float32([1, 1, 2, 2]),
}


@pytest.fixture(scope="module")
def network():
    random.seed(SEED)
    proto, _ = model_of(18, NETWORK, images(1)[0], STORED)
    model, samples = netkiln.load(proto), images(20)
    return proto, model, samples, model.quantize(iter(samples))


def test_int8_is_closer_than_onnx_runtimes(network, tmp_path):
    proto, model, samples, quantized = network
    onnx.save(proto, tmp_path / "floats.onnx")
    quantize_statically(tmp_path / "floats.onnx", tmp_path / "codes.onnx", samples)
    theirs, unseen = onnx.load(tmp_path / "codes.onnx"), images(10)
    session, expected = (
        netkiln.Session(quantized.compile()),
        [model.evaluate(x)["y"] for x in unseen],
    )
    ours = error_of([session.run(x)["y"] for x in unseen], expected)
    assert 0 < ours < error_of([run_onnxruntime(theirs, x)["y"] for x in unseen], expected)
    assert (quantized.inputs, quantized.outputs) == (model.inputs, model.outputs)


def test_activations_stay_codes_between_the_layers(network):
    text = network[-1].mlir("optimized")
    assert text.count("kiln.quantized_conv") == 3 and '"kiln.conv"' not in text
    moved = re.findall(r'"kiln\.(pool|concat|gather)".*-> tensor<.*x(\w+)>', text)
    assert {*moved} == {("pool", "ui8"), ("concat", "ui8"), ("gather", "ui8")}
    assert '"kiln.mul"' not in text  # the batch norm is folded


def test_the_report_has_the_error_on_every_fifth_sample(network):
    _, model, samples, quantized = network
    report = quantized.quantization
    assert model.quantization is None and (report.held_out, report.tolerance) == (4, 0.1)
    assert report.errors == {"y": pytest.approx(errors(model, quantized, samples[4::5]), rel=0.05)}
    assert sorted(layer.node for layer in report.layers) == ["c", "d", "y"]
    costs = [layer.cost for layer in report.layers]
    assert costs == sorted(costs, reverse=True) and costs[-1] > 0
    assert re.match(r"layers: 3 in int8\nerror on 4 held-out", str(report))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"tuned": False}, {"target": "vulkan"}])
def test_a_quantized_model_verifies(network, options):
    assert network[-1].verify(images(1)[0], **options)["y"] < 0.1


@pytest.mark.slow
def test_a_quantized_model_takes_another_layout(network):
    (feeds,), quantized = images(1), network[-1]
    session = netkiln.Session(quantized.compile(input_layouts={"x": "NHWC"}))
    actual = session.run({"x": feeds["x"].transpose(0, 2, 3, 1)})
    assert_same(actual, quantized.evaluate(feeds), atol=0.05)


def fragile_model():
    """The layer `b` sees a huge value in another channel each time, which it is made to ignore."""
    text = """
        a = MatMul(x, first) both = Concat<axis = 1>(a, spike) hidden = Add(both, echo)
        b = MatMul(hidden, cancelling) y = MatMul(b, last)"""
    shared = weights(16, 16)
    stored = {
        "first": weights(16, 16),
        "cancelling": np.vstack([shared, -shared]),
        "last": weights(8, 16).T,
    }

    def sample():
        spike = random.standard_normal((4, 16)).astype("f") * 100
        return {
            "x": random.standard_normal((4, 16)).astype("f"),
            "spike": spike,
            "echo": np.pad(spike, [(0, 0), (0, 16)]),
        }

    samples = [sample() for _ in range(20)]
    return netkiln.load(model_of(18, text, samples[0], stored)[0]), samples


def test_the_fewest_layers_stay_in_float():
    model, samples = fragile_model()
    quantized = model.quantize(samples)
    report = quantized.quantization
    assert {x.node: x.form for x in report.layers} == {"b": "float", "a": "int8", "y": "int8"}
    assert report.layers[0].cost > 0.1 > report.errors["y"] and "'b', left in float" in str(report)
    assert errors(model, quantized, samples) < 0.1


@pytest.mark.slow
def test_a_tolerance_that_cannot_be_met():
    model, samples = fragile_model()
    with pytest.raises(
        netkiln.NetkilnError, match=r"1e-05 cannot be met: with only '[ay]' quantized"
    ):
        model.quantize(samples, tolerance=1e-5)


@pytest.mark.slow
def test_outlier_channels_move_into_the_weights():
    sizes = np.where(np.arange(64) % 20, 1, 60).astype("f")
    stored = {"w": weights(32, 64).T / sizes[:, None] ** 0.5}
    samples = [{"x": random.standard_normal((n, 64)).astype("f") * sizes} for n in range(20, 40)]
    proto, _ = model_of(18, "y = MatMul(x, w)", samples[0], stored)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "tokens"
    model = netkiln.load(proto)
    # With one scale for all channels, the others would have a step of about 2.
    assert model.quantize(samples).quantization.errors["y"] < 0.05


@pytest.mark.slow
def test_spare_bits_go_to_winograd_within_the_tolerance():
    text = "a = Conv(x, noisy) r = Relu(a) b = Conv<pads = [1, 1, 1, 1]>(r, w) y = Add(a, b)"
    stored = {"noisy": weights(128, 3, 1, 1), "w": weights(128, 128, 3, 3) / 20}
    samples = images(10, (1, 3, 28, 28))
    quantized = netkiln.load(model_of(18, text, samples[0], stored)[0]).quantize(samples)
    assert {x.node: x.form for x in quantized.quantization.layers}["b"] == "int8 with 6-bit inputs"
    assert "winograd" in quantized.mlir("kernels", target="x86-64-v4-vnni")
    assert quantized.verify(samples[0])["y"] < 0.05


@pytest.mark.slow
def test_state_and_several_shapes():
    text = "sum = Add(x, h) product = MatMul(sum, w) y = Tanh(product) next = Neg(y) out = Abs(y)"
    feeds = {"x": normal(2, 32), "h": normal(2, 32)}
    proto, _ = model_of(18, text, feeds, {"w": weights(32, 32)})
    samples = [{"x": random.standard_normal((2, 32)).astype("f")} for _ in range(20)]
    model = netkiln.load(proto, state={"h": "next"})
    runs = (netkiln.Session(m.compile()).run for m in (model.quantize(samples), model))
    assert 0 < error_of(*([run(x)["out"] for x in samples] for run in runs)) < 0.05

    digits = netkiln.load(DIGITS, inputs=[{"image": (1, 1, 8, 8)}, {"image": (5, 1, 8, 8)}])
    pictures = np.load(DIGITS / "held_out.npz")["images"].astype("f")
    quantized, batch = digits.quantize(pictures[:50, None]), {"image": pictures[50:55]}
    assert_same(quantized.evaluate(batch), digits.evaluate(batch), atol=0.05)


@pytest.mark.parametrize(("bits", "most"), [(8, 0.01), (4, 0.1)])
def test_weights_alone(bits, most):
    text = "rows = Gather(table, ids) hidden = MatMul(rows, w) y = MatMul(hidden, tied)"
    stored = {"table": (table := normal(300, 64)), "w": weights(64, 64), "tied": table.T}
    proto, feeds = model_of(18, text, {"ids": np.arange(9)}, stored)
    model = netkiln.load(proto)
    quantized = model.quantize(weights=bits)
    forms = {"rows": "8-bit weights", "hidden": f"{bits}-bit weights", "y": "8-bit weights"}
    assert {x.node: x.form for x in quantized.quantization.layers} == forms
    assert most / 4 < errors(model, quantized, [feeds]) < most
    assert "not measured" in str(quantized.quantization)


@pytest.mark.slow
@pytest.mark.parametrize("bits", [8, 4])
def test_weights_stay_packed_in_the_artifact(bits):
    stored = {"w": weights(1024, 1024), "r": weights(1, 1024, 256), "i": weights(1, 1024, 1024)}
    text = "a = MatMul(x, w) y = LSTM<hidden_size = 256>(a, i, r)"
    proto, feeds = model_of(18, text, {"x": normal(5, 1, 1024)}, stored)
    quantized = netkiln.load(proto).quantize(weights=bits)
    artifact = quantized.compile()
    assert len(artifact._vmfb) < sum(x.size for x in stored.values()) * (bits + 0.5) / 8 + 100_000
    assert_same(netkiln.Session(artifact).run(feeds), quantized.evaluate(feeds))


@pytest.mark.slow
def test_a_mask_of_infinities_and_samples_in_other_forms():
    text = "a = MatMul(x, w) masked = Add(a, mask) y = Softmax(masked)"
    stored = {"w": weights(8, 32).T, "mask": np.float32([0] * 7 + [-np.inf])}
    proto, _ = model_of(18, text, {"x": normal(2, 32)}, stored)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    model, doubles = netkiln.load(proto), random.standard_normal((20, 4, 32))
    assert 0 < model.quantize([x] for x in doubles).quantization.errors["y"] < 0.05
    with pytest.raises(netkiln.NetkilnError, match="sample 20: it is empty"):
        model.quantize([*doubles, np.zeros((0, 32))])


IMAGE = normal(1, 1, 8, 8)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"samples": []}, "there are no samples"),
        ({"samples": [{"image": IMAGE}]}, "one sample is too few"),
        ({"samples": [{"image": IMAGE}] * 9}, "constant: all are the same"),
        ({"samples": [IMAGE * 0, IMAGE * 0 + 1]}, "the samples are constant;"),
        ({"samples": [IMAGE, IMAGE * np.inf]}, "sample 1: input 'image' holds NaN or infinity"),
        ({"samples": [IMAGE, IMAGE[0]]}, "sample 1: input 'image'"),
        ({"samples": [{"picture": IMAGE}]}, "sample 0: the inputs are 'image'"),
        ({"samples": {"image": IMAGE}}, "an iterable of feeds"),
        ({"samples": np.array(3.0)}, "an iterable of feeds"),
        ({"samples": [(IMAGE, 7)]}, r"sample 0: it has 2 array\(s\), but the inputs are 'image'"),
        ({"samples": 4}, "an iterable of feeds"),
        ({}, "give samples for int8"),
        ({"weights": 3}, "4 or 8 bits"),
        ({"weights": 4, "tolerance": 0.1}, "a tolerance needs samples"),
        ({"samples": [IMAGE, -IMAGE], "tolerance": -1}, "0 or more"),
    ],
)
def test_refusal(digits, arguments, cause):
    with pytest.raises(netkiln.NetkilnError, match=cause):
        digits.quantize(**arguments)


def test_a_quantized_model_is_not_quantized_again(network):
    with pytest.raises(netkiln.NetkilnError, match="may be quantized already"):
        network[-1].quantize(weights=8)


@pytest.mark.slow
def test_the_command(tmp_path):
    pictures = np.load(DIGITS / "held_out.npz")["images"].astype("f")
    np.savez(tmp_path / "stack.npz", image=pictures[:30])
    (tmp_path / "each").mkdir()
    for number, picture in enumerate(pictures[:30]):
        np.save(tmp_path / f"each/{number:02}.npy", picture[None])
    printed = tool(
        "netkiln", "quantize", DIGITS, "--samples", "stack.npz", "-o", "a.vmfb", cwd=tmp_path
    )
    assert (printed.returncode, printed.stderr) == (0, "")
    assert re.match(r"layers: \d in int8\nerror on 6 held-out.*\n  0\.0\d+  output", printed.stdout)
    feeds = {"image": pictures[40:41]}
    expected = netkiln.load(DIGITS).evaluate(feeds)
    assert_same(netkiln.Session(tmp_path / "a.vmfb").run(feeds), expected, atol=0.05)

    terminal, its_end = pty.openpty()
    command = [Path(sys.executable).with_name("netkiln"), "quantize", DIGITS, "--samples", "each"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*command, "-o", "b.vmfb"], cwd=tmp_path, stderr=its_end, env=environment
    ):
        shown = b""
        while b"measuring each layer" not in shown:
            shown += os.read(terminal, 2**16)
    assert re.search("finding ranges.*━.*/24", shown.decode(errors="replace"))
    for end in terminal, its_end:
        os.close(end)
    assert (tmp_path / "a.vmfb").read_bytes() == (tmp_path / "b.vmfb").read_bytes()

    failed = tool("netkiln", "quantize", DIGITS, "-o", "c.vmfb", cwd=tmp_path)
    assert failed.returncode == 1 and "--weight-bits 4" in failed.stderr
