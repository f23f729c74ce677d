"""The advice for an input without a shape says what the file knows, and makes up nothing."""

import re

import pytest

import netkiln
from chains import CHAINS, INPUT
from export_archives import archive

ONNX = '<ir_version: 10, opset_import: ["": 21]> g (float[] x) => (float[] y) { y = Relu(x) }'
NNEF = "version 1.0; graph g(x) -> (y) { x = external(shape = [2, S, 80]); y = relu(x); }"


def advice(*files, **options):
    with pytest.raises(netkiln.NetkilnError, match=r"--inputs FILE\.npz") as refusal:
        netkiln.load(*files, **options)
    return str(refusal.value).partition("give its shape")[2]


def graph(type):
    return f"graph(%x : {type}):\n  %y : Tensor = aten::relu(%x)\n  return (%y)"


@pytest.mark.parametrize("format", ["caffe2", "flexflow", "torchscript"])
def test_a_file_without_shapes_gets_the_form(format, tmp_path):
    text = advice(*CHAINS[format](tmp_path, 1))
    assert f"--input '{INPUT}'=SHAPE" in text and not re.search(r"\d", text)


@pytest.mark.parametrize(
    ("file", "text", "shape"),
    [
        ("m.onnxtxt", ONNX, "SHAPE"),
        ("graph.nnef", NNEF, "2x?x80"),
        ("graph.txt", graph("Float(*, 3, *, *, device=cpu)"), "?x3x?x?"),
        ("graph.txt", graph("Float(*, 5, strides=[5, 1], requires_grad=0)"), "?x5"),
        ("graph.txt", graph("Tensor"), "SHAPE"),
    ],
)
def test_known_sizes_are_shown(file, text, shape, tmp_path):
    (tmp_path / file).write_text(text)
    assert f"--input x={shape}," in advice(tmp_path / file)


def test_a_number_in_place_of_an_exported_tensor(tmp_path):
    path = archive(tmp_path, "layers")
    name, spec = next(iter(netkiln.load(path).inputs.items()))
    assert f"{name}={'x'.join(map(str, spec.shape))}," in advice(path, inputs={name: 1})
