"""Finding a Caffe2 model's files, inputs, weights and outputs, and what goes wrong there."""

import json
import shutil

import numpy as np
import pytest

import netkiln
from caffe2_builder import Case
from caffe2_writer import Caffe2Writer, add_operator
from netkiln import NetkilnError, TensorSpec
from support import DIGITS, assert_same

TEXT = """# A comment, é
op { type: "Scale" input: "x" output: "y" arg { name: "scale" f: 2.f }
     device_option { cuda_gpu_id: 1 } engine: "CUDNN" }
"""


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(DIGITS, tmp_path / "a model")


def load_pair(folder, **options):
    return netkiln.load(folder / "predict_net.pb", folder / "init_net.pb", **options)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("net.pbtxt", TEXT.encode()),
        ("NET.PBTXT", TEXT.encode("utf-8-sig")),
        ("net.prototxt", TEXT.replace("\n", "  \r\n\r\n").encode()),
        ("net.pbtxt", TEXT.replace("\n", "\r").encode()),
        ("text in.pb", TEXT.encode()),
    ],
)
def test_text_as_people_save_it(name, data, tmp_path):
    (tmp_path / name).write_bytes(data)
    model = netkiln.load(tmp_path / name, inputs={"x": [2]})
    assert model.evaluate({"x": np.float32([1, 2])})["y"].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("init_net.pb", lambda data: data[:-9], r"init_net\.pb is cut short"),
        ("init_net.pb", lambda data: b"", r"init_net\.pb is empty"),
        (
            "init_net.pb",
            lambda data: b"version https://git-lfs.github.com/spec/v1\n",
            "git lfs pull",
        ),
        (
            "init_net.pb",
            lambda data: data.replace(b"fc_b", b"fc_c"),
            r"'fc_b', read by .*FC.*lacks it",
        ),
        ("predict_net.pb", lambda data: b"<html>Not found</html>", "not a Caffe2 net in text form"),
        ("predict_net.pb", lambda data: TEXT.encode("utf-16"), "save it as UTF-8"),
        ("predict_net.pb", lambda data: TEXT.replace("input", "inptu").encode(), "2:.*inptu"),
        ("value_info.json", lambda data: data[:-3], r"value_info\.json is not valid JSON"),
        ("value_info.json", lambda data: b'{"image": [1, 1, 8, 8]}', "expected the form"),
        (
            "value_info.json",
            lambda data: b"{}",
            r"'image'.* has no value or shape.*inputs=\{'image'",
        ),
    ],
)
def test_damaged_files(folder, name, damage, message):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(NetkilnError, match=message):
        load_pair(folder)


@pytest.mark.parametrize(
    ("model", "weights", "options", "message"),
    [
        ("absent.pb", None, {}, r"absent\.pb does not exist"),
        ("predict_net.pb", "absent.pb", {}, r"cannot read .*absent\.pb"),
        ("predict_net.pb", None, {}, "'conv_w'.*pass the init net as weights="),
        ("init_net.pb", "predict_net.pb", {}, "swap them"),
        ("README.md", None, {}, "cannot tell the format"),
        (".", None, {"format": "caffe"}, "unknown format 'caffe'"),
        (".", None, {"inputs": {"data": (1,)}}, "no input 'data', only 'image'"),
        (".", None, {"inputs": {"image": (-1, 8)}}, "input 'image': .* negative size"),
        (".", None, {"inputs": {"image": "1x8"}}, "input 'image': .* not a shape"),
        (
            ".",
            None,
            {"outputs": ["logit"]},
            "nothing computes the output 'logit' .similar: 'logits'",
        ),
        (".", None, {"outputs": "logits"}, "must be a list"),
    ],
)
def test_wrong_requests(folder, model, weights, options, message):
    with pytest.raises(NetkilnError, match=message):
        netkiln.load(folder / model, weights and folder / weights, **options)


def test_ways_to_describe_an_input(tmp_path):
    net = Caffe2Writer()
    net.predict.external_input[:] = ["unread", "b", "a"]
    net.save(tmp_path, net.op("Add", "a", "b"))
    (tmp_path / "value_info.json").write_text(
        json.dumps({"a": [10, [4]], "b": [10, [1]]}), "utf-8-sig"
    )
    for given in (3,), TensorSpec([3], "int64"), np.arange(3):
        inputs = netkiln.load(tmp_path, inputs={"a": given}).inputs
        assert list(inputs.items()) == [("b", TensorSpec([1], "i8")), ("a", TensorSpec([3], "i8"))]


def test_a_placeholder_for_the_input_is_pointed_out(tmp_path):
    c = Case()
    c.expect(
        "Conv",
        add_operator(c.init, "ConstantFill", (), "data", shape=[1]),
        c.w(2, 3, 1, 1),
        kernel=1,
    )
    with pytest.raises(NetkilnError, match="fills 'data' with one element; if that is an input"):
        netkiln.load(c.write(tmp_path))
    assert list(netkiln.load(tmp_path, inputs={"data": (1, 3, 2, 2)}).inputs) == ["data"]


def test_implied_outputs_leave_out_bookkeeping(tmp_path):
    net = Caffe2Writer()
    net.op("Concat", "x", "x", out=["both", "sizes"], axis=0)
    net.op("Split", "both", out=["left", "right"], axis=0)
    net.op("Free", "both", out="both")
    assert list(netkiln.load(net.save(tmp_path), inputs={"x": [2]}).outputs) == ["left", "right"]


def test_unsupported_operators_come_all_at_once_and_can_be_cut_off(tmp_path):
    net = Caffe2Writer()
    x = net.op("Relu", "x", out="features")
    crops = net.op("RoIAlignRotated", x, "boxes", out="crops")
    net.save(tmp_path, net.op("Python", net.op("Python", crops)))
    with pytest.raises(NetkilnError) as error:
        netkiln.load(tmp_path, inputs={"x": [2]})
    for part in "RoIAlignRotated x1", "Python x2", "outputs=['features']":
        assert part in str(error.value)
    model = netkiln.load(tmp_path, inputs={"x": [2]}, outputs=["features"])
    assert model.evaluate({"x": np.float32([-1, 1])})["features"].tolist() == [0, 1]


def test_a_write_through_an_alias(tmp_path):
    net = Caffe2Writer()
    net.op("Relu", net.op("Alias", net.op("Abs", "x", out="a"), out="b"), out="b")
    assert list(netkiln.load(net.save(tmp_path, "b"), inputs={"x": [2]}).outputs) == ["b"]
    with pytest.raises(NetkilnError, match="overwrites an Alias of 'a'"):
        netkiln.load(tmp_path, inputs={"x": [2]}, outputs=["a"])


def test_seeded_weights(folder, image):
    with pytest.raises(NetkilnError, match=r"shapes\.json"):
        netkiln.load(folder, netkiln.SEEDED)
    shapes = {"conv_w": [4, 1, 3, 3], "conv_b": [4], "fc_w": [7, 64], "fc_b": [7]}
    (folder / "shapes.json").write_text(json.dumps({"weights": shapes}))
    first, second = (netkiln.load(folder, netkiln.SEEDED).evaluate({"image": image}) for _ in "12")
    assert_same(first, second, 0, 0)
    assert len(set(first["probabilities"].ravel())) == 7


def test_random_fills_are_drawn_anew_on_each_run(tmp_path):
    c = Case()
    c.expect("UniformFill", shape=[4000], min=2.0, max=3.0)
    c.expect("GaussianFill", shape=[4000], mean=5.0, std=2.0)
    c.expect("GaussianFill", shape=[4000], mean=5.0, std=2.0)
    model = netkiln.load(c.write(tmp_path))
    session = netkiln.Session(model.compile())
    runs = [session.run({}) for _ in range(3)]
    assert_same(runs[0], model.evaluate({}))
    for uniform, normal, _ in map(dict.values, runs):
        assert 2 <= uniform.min() < 2.01 and 2.99 < uniform.max() <= 3
        assert (normal.mean(), normal.std()) == pytest.approx((5, 2), abs=0.1)
    draws = [np.roll(x, shift) for run in runs for x in run.values() for shift in (0, 1)]
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 0.07


def test_a_random_fill_in_an_init_net_is_a_weight(tmp_path):
    fill = 'op { type: "XavierFill" output: "w" arg { name: "shape" ints: [50, 3] } }'
    (tmp_path / "init_net.pbtxt").write_text(fill)
    (tmp_path / "predict_net.pbtxt").write_text('op { type: "Mul" input: ["x", "w"] output: "y" }')
    feeds = {"x": np.ones((50, 3), "f")}
    session = netkiln.Session(netkiln.load(tmp_path, inputs=feeds).compile())
    assert_same(first := session.run(feeds), session.run(feeds), 0, 0)
    assert 0.9 < first["y"].max() <= 1


def test_the_maximum_of_nothing_is_the_lowest_float(tmp_path):
    (path := tmp_path / "net.pbtxt").write_text('op { type: "ReduceMax" input: "x" output: "y" }')
    feeds = {"x": np.ones(0, "f")}
    assert netkiln.load(path, inputs=feeds).evaluate(feeds)["y"] == np.finfo("f").min


def conv(c, **arguments):
    return c.expect("Conv", c.x(1, 2, 8, 8), c.w(3, 2, 1, 1), **{"kernel": 1} | arguments)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda c: conv(c, stride=2.0), "'stride' must be in the field 'i', but has 'f'"),
        (lambda c: conv(c, kernel=3), r"operator 0 \(Conv .*window is \(3, 3\)"),
        (lambda c: conv(c, group=2), "the input has 2 channels"),
        (lambda c: conv(c, order="CHWN"), "order must be NCHW or NHWC"),
        (lambda c: conv(c, legacy_pad=2, pad=1), "exclude explicit padding"),
        (lambda c: conv(c, legacy_pad=2, stride=4), "would crop"),
        (lambda c: conv(c, engine="DNNLOWP"), "picks scales as it runs"),
        (lambda c: c.expect("Conv", c.x(1, 2, 8, 8)), "at least 2 input"),
        (lambda c: c.expect("MaxPool", c.x(1, 2, 8, 8)), "`kernel` is missing"),
        (lambda c: c.expect("MaxPool", c.x(1, 2, 8, 8), kernel=2, dilation=2), "no dilation"),
        (lambda c: c.expect("Add", c.x(2, 3), c.x(2), broadcast=1), "does not line up"),
        (lambda c: c.expect("BatchMatMul", c.x(2, 2, 3), c.x(3, 4)), "need broadcast=1"),
        (lambda c: c.expect("ConvTranspose", c.x(1, 1, 3, 3), c.w(1, 1, 2, 2), adj=1), "`adj`"),
        (lambda c: c.expect("Sum", c.x(2, 3), c.x(3)), "must have one shape"),
        (lambda c: c.expect("Dropout", c.x(3), is_test=0), "training mode"),
        (lambda c: c.expect("Dropout", c.x(3), results=2), "does not compute it at inference"),
        (lambda c: c.expect("Tile", c.x(4), c.ints(2), c.feed([0])), "known at compile time"),
        (lambda c: c.expect("Gather", c.x(4), c.x(2)), "must hold integers"),
        (lambda c: c.expect("BoxWithNMSLimit", c.x(1, 2), c.x(1, 10), rotated=1), "rotated boxes"),
        (lambda c: c.expect("BoxWithNMSLimit", c.x(1, 2), soft_nms_enabled=1), "soft NMS"),
        (lambda c: c.expect("Relu", c.codes(2)), "is quantized"),
        (lambda c: c.expect("Int8Relu", c.x(2)), "has no scale"),
        (lambda c: c.expect("Int8Quantize", c.x(2), engine="DNNLOWP"), "without Y_scale"),
        (lambda c: c.expect("Int8Quantize", c.x(2), engine="DNNLOWP_16"), "engine DNNLOWP_16"),
    ],
)
def test_operators_that_are_refused(define, message, tmp_path):
    define(c := Case())
    with pytest.raises(NetkilnError, match=rf"predict_net\.pb: .*{message}"):
        netkiln.load(c.write(tmp_path), inputs=c.feeds).evaluate(c.feeds)
