"""ONNX's files, interface, quantized models and refusals."""

import re

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import netkiln
from netkiln import NetkilnError, TensorSpec
from onnx_models import model_of, normal, run_onnxruntime
from support import assert_same, runner

X = normal(2, 3)


@pytest.fixture
def load(tmp_path):
    def load_(nodes, declared="float[2, 3] x", opset=17, functions="", **options):
        header = f'<ir_version: 10, opset_import: ["": {opset}, "my": 1, "com.microsoft": 1]>'
        (tmp_path / "m.onnxtxt").write_text(
            f"{header} g ({declared}) => (y) {{{nodes}}} {functions}"
        )
        return netkiln.load(tmp_path / "m.onnxtxt", **options)

    return load_


@pytest.mark.parametrize("name", ["rows", "in", "out", "weight", "node", "inner", "Relu"])
def test_a_name_that_is_not_utf8_is_refused(name, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 17]> g (float[rows] in) => (out)'
        "<float weight = {1}> {[node] inner = Add(in, weight) out = Relu(inner)}"
    )
    field = bytes([len(name)]) + name.encode()
    (tmp_path / "m.onnx").write_bytes(
        model.SerializeToString().replace(field, field[:-1] + b"\xe9")
    )
    with pytest.raises(NetkilnError, match=rf"{name[:-1]}.xe9' is not UTF-8"):
        netkiln.load(tmp_path / "m.onnx", inputs={"in": (2,)})


def test_symbolic_dimensions(load):
    inputs = "int64[batch, tokens] ids, int64[batch, tokens] mask"
    nodes = (
        "dims = Shape(ids) ones = ConstantOfShape<value = int64[1] {1}>(dims) y = Sub(ones, mask)"
    )
    assert load(nodes, inputs).outputs == {"y": TensorSpec(("batch", "tokens"), np.int64)}
    renamed = load(nodes, inputs, inputs={"ids": (1, "length")})
    assert renamed.inputs["mask"].shape == (1, "length")
    model = load(nodes, inputs, inputs={"ids": (2, 5)})
    assert model.inputs == dict.fromkeys(["ids", "mask"], TensorSpec((2, 5), np.int64))
    assert set(re.findall(r'"kiln\.(\w+)"', model.mlir())) == {"constant", "sub"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": (4, 3)}, r"has the shape \[2, 3\] in the model"),
        ({"x": X.astype(np.float64)}, "takes float32, not float64"),
        ({"z": (2, 3)}, "no input 'z', only 'x'"),
    ],
)
def test_inputs_must_fit(load, given, message):
    with pytest.raises(NetkilnError, match=message):
        load("y = Relu(x)", inputs=given)


def test_an_input_with_an_initializer_is_a_weight_unless_named(load):
    inputs = "float[2, 3] x, float[1] w = {2}"
    assert_same(load("y = Mul(x, w)", inputs).evaluate({"x": X}), {"y": X * 2})
    assert list(load("y = Mul(x, w)", inputs, inputs={"w": (1,)}).inputs) == ["x", "w"]


def test_local_functions_and_unsorted_nodes(load):
    functions = """
        <domain: "my", opset_import: ["": 17]>
        Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "my", opset_import: ["": 17, "my": 1]>
        Twice <first, second> (a) => (c) {
            b = my.Leak<slope: float = @first>(a) c = my.Leak<slope: float = @second>(b)
        }"""
    model = load("y = my.Twice<first = 0.1>(minus) minus = Neg(x)", functions=functions)
    assert_same(model.evaluate({"x": X}), {"y": np.where(X > 0, -0.05 * X, -X)})


def test_a_report_and_a_cut_avoid_unsupported_operators(load, tmp_path):
    nodes = "a = Relu(x) b = my.Op(a) c = Det(a) y = Add(b, c)"
    with pytest.raises(NetkilnError, match=r"(?s)my\.Op x1.*Det x1.*outputs=\['a'\]"):
        load(nodes)
    assert_same(load(nodes, outputs=["a"]).evaluate({"x": X}), {"a": X.clip(0)})
    statuses = [node.status for node in netkiln.inspect(tmp_path / "m.onnxtxt").nodes]
    assert statuses == ["ok", "unsupported", "unsupported", "unknown"]


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ("y = Relu(z)", 17, "nothing defines 'z'"),
        ("y = Relu(a) a = Relu(y)", 17, "depends on itself"),
        ("y = Relu(x) y = Neg(x)", 17, "two nodes write 'y'"),
        ("y = Relu(x, x)", 17, r"cannot have 2 input"),
        ("y = Relu<alpha = 1.0>(x)", 17, "no attribute 'alpha'"),
        ("y = Softmax<axis = 1.0>(x)", 17, "'axis' must be INT"),
        ("y = Concat(x, x)", 17, "'axis' is missing"),
        ("y = Add(x, x)", 6, "Add version 6"),
        ("y = Gelu(x)", 17, "Gelu in opset 17"),
        ("y = Relu(x)", 999, "upgrade `onnx`"),
        ("y = Cast<to = 17>(x)", 19, "FLOAT8E4M3FN are not supported"),
        ("s = Cast<to = 7>(x) y = Unsqueeze(x, s)", 17, "depends on a tensor's values"),
        ("t = Constant<value = bool {1}>() y = Dropout(x, , t)", 17, "training mode"),
    ],
)
def test_refusals(load, nodes, opset, message):
    with pytest.raises(NetkilnError, match=message):
        load(nodes, opset=opset)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        ("QLinearAveragePool<size = [2]>", "there is no parameter 'size'"),
        ("QLinearAveragePool<kernel_shape = 2>", "'kernel_shape': expected a list, not 2"),
        ("QLinearAveragePool<kernel_shape = [2.0]>", "'kernel_shape': expected an integer"),
        ("QLinearAveragePool<auto_pad = 1>", "'auto_pad': expected a string, not 1"),
        ("QLinearSoftmax<axis = 1.0>", "'axis': expected an integer, not 1.0"),
        ('QLinearLeakyRelu<alpha = "small">', "'alpha': expected a number, not 'small'"),
    ],
)
def test_attributes_are_checked_where_there_is_no_schema(load, operator, message):
    nodes = f"y = com.microsoft.{operator}(q, s, z, s, z)"
    with pytest.raises(NetkilnError, match=message):
        load(nodes, "uint8[1, 2, 4] q, float s, uint8 z")


def test_an_unchanged_operator_may_declare_an_old_opset(load):
    assert_same(load("y = Transpose(x)", opset=1).evaluate({"x": X}), {"y": X.T})


def test_external_data(tmp_path):
    weights = {"w": normal(3, 40), "v": normal(40)}
    proto, feeds = model_of(17, "y = Gemm(x, w, v)", {"x": X}, weights)
    expected, blobs, links = run_onnxruntime(proto, feeds), tmp_path / "blobs", tmp_path / "links"
    blobs.mkdir(), links.mkdir()
    onnx.save(
        proto, blobs / "m.onnx", save_as_external_data=True, location="data", size_threshold=0
    )
    for name in "m.onnx", "data":
        (links / name).symlink_to(blobs / name)
    for folder in blobs, links:
        assert_same(netkiln.load(folder / "m.onnx").evaluate(feeds), expected)

    def refused(message):
        with pytest.raises(NetkilnError, match=message):
            netkiln.load(blobs / "m.onnx")

    (blobs / "data").write_bytes((blobs / "data").read_bytes()[:-1])
    refused("data is cut short")
    (blobs / "data").rename(tmp_path / "elsewhere")
    refused("missing; copy it with the model")
    (blobs / "data").symlink_to(tmp_path / "elsewhere")
    refused("outside the model's folder")
    (blobs / "m.onnx").write_bytes((blobs / "m.onnx").read_bytes()[:40])
    refused("cut short, or is no ONNX model")


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("format", ["QDQ", "QOperator"])
def test_quantized_models_reach_the_integer_ops(tmp_path, format, per_channel):
    text = """a = Conv<pads = [1, 1, 1, 1]>(image, w, v) b = Relu(a) c = Add(b, image)
        d = GlobalAveragePool(c) e = Flatten(d) y = Gemm<transB = 1>(e, m, v)"""
    weights = {"w": normal(4, 4, 3, 3), "v": normal(4), "m": normal(4, 4)}
    proto, feeds = model_of(17, text, {"image": normal(1, 4, 5, 5)}, weights)
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [1, 4]))

    class Samples(quantization.CalibrationDataReader):
        get_next = [None, feeds].pop

    onnx.save(proto, tmp_path / "float.onnx")
    options = {"quant_format": quantization.QuantFormat[format], "per_channel": per_channel}
    options |= {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "q.onnx", Samples(), **options)
    model = netkiln.load(tmp_path / "q.onnx")
    products = re.findall(r'"kiln\.(\w*(?:conv|matmul))"', model.mlir("optimized"))
    assert products == ["quantized_conv", "quantized_matmul"]
    expected = run_onnxruntime(onnx.load(tmp_path / "q.onnx"), feeds)
    assert_same(runner(model, "kernels")(feeds), expected)


def test_the_highest_of_two_imports_of_an_opset_holds(load):
    model = load("y = Softmax<axis = 0>(x)", opset='11, "": 13')
    np.testing.assert_allclose(model.evaluate({"x": X})["y"].sum(0), 1, 1e-6)


def test_a_function_of_another_opset_needs_the_same_operators(load):
    function = '<domain: "my", opset_import: ["": {}]> F (a) => (b) {{ b = Softmax(a) }}'
    model = load("y = my.F(x)", functions=function.format(13))
    np.testing.assert_allclose(model.evaluate({"x": X})["y"].sum(1), 1, 1e-6)
    with pytest.raises(NetkilnError, match="Softmax of opset 11"):
        load("y = my.F(x)", functions=function.format(11))


def test_a_branch_knows_shapes_and_fails_only_if_it_is_taken(load):
    model = load(
        """y = If(flag) <
            then_branch = t () => (a) {
                s = Shape(x) i = Constant<value_ints = [0]>() n = Gather(s, i) r = Reshape(x, n)
                a = Div(r, r) },
            else_branch = e () => (b) { b = Neg(x) }>""",
        "int32[2] x, bool flag",
    )
    assert model.evaluate({"x": [0, 1], "flag": False})["y"].tolist() == [0, -1]
    with pytest.raises(NetkilnError, match="divided by zero"):
        model.evaluate({"x": [0, 1], "flag": True})


def test_batch_norm_with_statistics_for_each_cell(tmp_path):
    stored = {"s": np.abs(normal(3, 4)), "t": normal(3, 4)}
    text = "y = BatchNormalization<spatial = 0>(x, s, t, t, s)"
    proto, feeds = model_of(7, text, {"x": normal(2, 3, 4)}, stored)
    onnx.save(proto, tmp_path / "m.onnx")
    assert_same(netkiln.load(tmp_path / "m.onnx").evaluate(feeds), run_onnxruntime(proto, feeds))


@pytest.mark.parametrize("external_weights", [False, True])
def test_float16_weights_stay_narrow_in_the_artifact(external_weights, tmp_path):
    stored = {"w": np.float16(normal(512, 512)), "k": np.float16(normal(64, 64, 3, 3))}
    feeds = {"x": np.float16(normal(8, 512)), "image": np.float16(normal(1, 64, 28, 28))}
    proto, feeds = model_of(17, "y = MatMul(x, w) z = Conv(image, k)", feeds, stored)
    onnx.save(proto, tmp_path / "m.onnx")
    netkiln.load(tmp_path / "m.onnx").compile(external_weights=external_weights).save(
        tmp_path / "net.vmfb"
    )
    assert sum(path.stat().st_size for path in tmp_path.glob("net.*")) < 660_000
    results = netkiln.Session(tmp_path / "net.vmfb").run(feeds)
    assert_same(results, run_onnxruntime(proto, feeds), rtol=2e-3, atol=1e-3)
