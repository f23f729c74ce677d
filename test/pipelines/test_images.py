"""`images=`, against the formula in NumPy followed by the model as it was."""

import re

import numpy as np
import onnx
import pytest

import netkiln
from emulation import emulated
from netkiln import Image, NetkilnError, TensorSpec
from netkiln.dialect import Window
from netkiln.runtime.devices import find_gpus
from random_layers import RandomLayers, convolve
from support import SEED, assert_same, build_model, needs, slow, tool
from vector_units import kernel_names

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def frames(*shape):
    return np.random.default_rng(SEED).integers(0, 256, shape, np.uint8)


def normalized(rgb, mean=MEAN, std=STD):
    return ((rgb / 255 - mean) / std).astype("f")


def stem_proto(shape, size=3, stride=1, pad=1, dilation=1, outputs=24):
    window = f"strides=[{stride},{stride}], pads={[pad] * 4}, dilations=[{dilation},{dilation}]"
    sizes = ",".join(map(str, shape))
    graph = f"g (float[{sizes}] x) => (float[] y) {{ c = Conv<{window}>(x, w, b) y = Relu(c) }}"
    proto, drawn = onnx.parser.parse_model(f'<opset_import: ["": 21]> {graph}'), RandomLayers(SEED)
    weights = {"w": drawn.array((outputs, shape[1], size, size)) / 8, "b": drawn.array((outputs,))}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    proto.ir_version = 10
    return proto


def stem(*arguments, **window):
    return netkiln.load(stem_proto(*arguments, **window))


def expected(model, floats):
    return model.evaluate({"x": np.moveaxis(floats, -1, -3)})


@pytest.mark.parametrize(
    ("shape", "window", "order", "picks"),
    [
        ((2, 3, 37, 45), {"size": 7, "stride": 2, "pad": 3, "outputs": 72}, None, [0, 1, 2]),
        ((1, 3, 9, 5), {"dilation": 2}, "BGRA", [2, 1, 0]),
        slow((1, 3, 18, 33), {"size": 4, "stride": 4, "pad": 0}, "XRGB", [1, 2, 3]),
        slow((3, 3, 2, 20), {"pad": 2}, "BGR", [2, 1, 0]),
    ],
)
def test_the_first_convolution_reads_the_frame(shape, window, order, picks):
    model, frame = stem(shape, **window), frames(shape[0], *shape[2:], len(order or picks))
    artifact = model.compile(images={"x": Image(MEAN, STD, order=order)})
    assert re.fullmatch(r"frame_narrow_\w+( \w*transpose\w+)?", kernel_names(artifact))
    session = netkiln.Session(artifact)
    assert session.inputs == {"x": TensorSpec.of(frame)}
    assert_same(session.run({"x": frame}), expected(model, normalized(frame[..., picks])))


@pytest.mark.parametrize("order", ["RGB", "BGRA"])
@pytest.mark.parametrize("target", ["cpu", slow("raspberry-pi-4"), slow("graviton3")])
def test_a_quantized_model_gives_what_it_gave_from_floats(order, target):
    image, shape = Image(MEAN, STD, order=order), (1, 30, 28, len(order))
    samples = [np.moveaxis(image.prepare(x), -1, 1) for x in frames(5, *shape)]
    model = stem((1, 3, 30, 28), size=7, stride=2, pad=3).quantize(samples, tolerance=1)
    artifact, frame = model.compile(target, images={"x": image}), frames(*shape)
    run = netkiln.Session(artifact).run if target == "cpu" else lambda x: emulated(artifact, x)
    rgb = frame[..., [order.index(color) for color in "RGB"]]
    assert_same(run({"x": frame}), expected(model, normalized(rgb)))


@pytest.mark.parametrize("options", [{}, slow({"tuned": False}), slow({"target": "vulkan"})])
def test_sizes_in_symbols_and_a_model_that_takes_bgr(options):
    needs(options.get("target") != "vulkan" or find_gpus("vulkan"), "Vulkan")
    model, image = stem(("n", 3, "h", "w")), Image(MEAN, 1 / 255, order="RGB", model_order="BGR")
    session = netkiln.Session(model.compile(images={"x": image}, **options))
    for frame in frames(1, 8, 9, 3), frames(2, 5, 21, 3):
        floats = normalized(frame[..., ::-1], std=1 / 255)
        assert_same(session.run({"x": frame}), expected(model, floats), atol=1e-3)


def test_a_gray_image_a_lone_image_and_a_model_that_is_channels_last():
    specs = {"gray": (1, 1, 6, 7), "lone": (3, 8, 9), "last": (1, 6, 5, 3)}
    filter = RandomLayers(SEED).filter(3, 3, 3, 8)

    def define(b, gray, lone, last):
        return [
            gray * 2,
            b.cast(lone, np.float16),
            convolve(b, last, b.constant(filter), Window((3, 3))),
        ]

    model = build_model({k: TensorSpec(shape) for k, shape in specs.items()}, define)
    images = {"gray": Image(0.5, 0.25), "lone": Image(), "last": Image(MEAN, STD)}
    fed = {"gray": frames(1, 6, 7, 1), "lone": frames(8, 9, 3), "last": frames(1, 6, 5, 3)}
    artifact = model.compile(images=images)
    floats = {
        "gray": normalized(fed["gray"], 0.5, 0.25).transpose(0, 3, 1, 2),
        "lone": normalized(fed["lone"], 0, 1).transpose(2, 0, 1),
        "last": normalized(fed["last"]),
    }
    assert_same(netkiln.Session(artifact).run(fed), model.evaluate(floats))


@pytest.mark.parametrize(
    ("shape", "layouts", "frame"),
    [
        ((1, 28, 30, 1), {}, "1x28x30x1"),
        ((1, 8, 28, 30), {}, "1x28x30x8"),
        ((1, 28, 30, 8), {"x": "NHWC:NHWC"}, "1x28x30x8"),
    ],
)
def test_without_a_convolution_the_sizes_say_where_the_channels_are(shape, layouts, frame):
    model = build_model({"x": TensorSpec(shape)}, lambda b, x: [x + x])
    assert f"tensor<{frame}xui8>" in model.mlir(images={"x": Image()}, input_layouts=layouts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"std": 0}, "std must be above 0"),
        ({"mean": (123.7, 116.3, 103.5)}, "looks like bytes"),
        ({"mean": "imagenet"}, "mean must be a finite number"),
        ({"mean": [0, np.nan, 0]}, "mean must be a finite number"),
        ({"order": "YUV"}, "order must be such as"),
        ({"order": "RGB", "model_order": "RGBA"}, "model_order must be such as"),
        ({"model_order": "BGR"}, "needs the frame's order too"),
    ],
)
def test_a_bad_description_is_refused(arguments, message):
    with pytest.raises(NetkilnError, match=message):
        Image(**arguments)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (((1, 3, 8, 8),), {"images": {"y": Image()}}, "no input 'y' to be an image, only 'x'"),
        (((1, 3, 8, 8),), {"images": {"x": MEAN}}, "images must be a dict"),
        (((1, 3, 8, 8),), {"input_layouts": {"x": "NCHW"}}, "frames are NHWC and cannot be"),
        (((1, 3, 8, 8), np.uint8), {}, "an image is floats"),
        (((1, 64),), {}, "three or four axes"),
        (((3, 8, 3),), {}, "cannot tell which axis"),
        (((1, 2, 8, 8),), {"images": {"x": Image(MEAN)}}, "2 channels, but 3 numbers"),
        (((1, 1, 8, 8),), {"images": {"x": Image(order="BGR")}}, "an order is for 3 channels"),
        (((1, "c", 8, 8),), {}, "channels must be fixed"),
    ],
)
def test_an_input_that_does_not_suit_is_refused(spec, options, message):
    model = build_model({"x": TensorSpec(*spec)}, lambda b, x: [x + x])
    with pytest.raises(NetkilnError, match=message):
        model.mlir(**{"images": {"x": Image()}} | options)


def test_the_command_calibrates_on_frames(tmp_path):
    onnx.save(proto := stem_proto((1, 3, 12, 10)), tmp_path / "m.onnx")
    np.save(tmp_path / "frames.npy", bgr := frames(10, 12, 10, 3))
    numbers = (f"--{k}={','.join(map(str, x))}" for k, x in (("mean", MEAN), ("std", STD)))
    command = "quantize", "m.onnx", "--samples=frames.npy", "-om.vmfb", "--channel-order=BGR"
    assert "name it with --image" in tool("netkiln", *command, cwd=tmp_path).stderr
    assert "if they are frames, give --image" in tool("netkiln", *command[:-1], cwd=tmp_path).stderr
    tool("netkiln", *command, "--image=x", *numbers, cwd=tmp_path, check=True)
    actual = netkiln.Session(tmp_path / "m.vmfb").run({"x": bgr[:1]})["y"]
    wanted = expected(netkiln.load(proto), normalized(bgr[:1, ..., ::-1]))["y"]
    assert 0 < np.std(actual - wanted) < 0.03 * wanted.std()
