"""One model in every format: `count` times, add a weight and apply a ReLU."""

import numpy as np

from caffe2_writer import Caffe2Writer
from flexflow_cases import as_text
from nnef_models import write_model

X, WEIGHT = np.float32([[1, -2, 3, -0.25]]), np.float32([[0.5, 0.5, -2, 0.5]])
INPUT = "entrée"


def expected(count=1):
    y = X
    for _ in range(count):
        y = np.maximum(y + WEIGHT, 0)
    return y


def _links(count):
    names = [INPUT, *(f"t{n}" for n in range(1, 2 * count)), "y"]
    return zip(names[::2], names[1::2], names[2::2], strict=False)


# Each writes into a folder, and gives the model's file and that of its weights.


def caffe2(folder, count):
    net = Caffe2Writer()
    net.weight(WEIGHT, "größe")
    for x, total, y in _links(count):
        net.op("Relu", net.op("Add", x, "größe", out=total), out=y)
    net.predict.external_output.append("y")
    files = folder / "predict_net.pbtxt", folder / "init_net.pbtxt"
    for file, proto in zip(files, (net.predict, net.init), strict=True):
        file.write_text(str(proto), "utf-8")
    return files


def nnef(folder, count):
    lines = (f"{total} = add({x}, größe);\n{y} = relu({total});" for x, total, y in _links(count))
    return write_model(folder, "\n".join(lines), {INPUT: X}, {"größe": WEIGHT}) / "graph.nnef", None


def flexflow(folder, count):
    rows = (f"{total} = ADD({x} w)\n{y} = RELU({total})" for x, total, y in _links(count))
    (folder / "model.ff").write_text(
        as_text("\n".join(["w = ATTRIBUTE()", *rows]), [INPUT]), "utf-8"
    )
    np.savez(folder / "weights.npz", w=WEIGHT)
    return folder / "model.ff", folder / "weights.npz"


def torchscript(folder, count):
    lines = [f"graph(%self : __torch__.Net,\n      %{INPUT} : Tensor):"]
    lines.append('  %w : Tensor = prim::GetAttr[name="größe"](%self)')
    for x, total, y in _links(count):
        lines.append(f"  %{total} : Tensor = aten::add(%{x}, %w)")
        lines.append(f"  %{y} : Tensor = aten::relu(%{total})")
    (folder / "graph.txt").write_text("\n".join([*lines, "  return (%y)\n"]), "utf-8")
    np.savez(folder / "weights.npz", größe=WEIGHT)
    return folder / "graph.txt", folder / "weights.npz"


def onnx(folder, count):
    nodes = (f'{total} = Add("{x}", w)\n{y} = Relu({total})\n' for x, total, y in _links(count))
    (folder / "model.onnxtxt").write_text(
        f'<ir_version: 10, opset_import: ["": 21]>\ng (float[1, 4] "{INPUT}") => (float[1, 4] y)\n'
        f"<float[1, 4] w = {{{', '.join(map(str, WEIGHT.flat))}}}>\n{{\n{''.join(nodes)}}}\n",
        "utf-8",
    )
    return folder / "model.onnxtxt", None


CHAINS = {write.__name__: write for write in (caffe2, nnef, flexflow, torchscript, onnx)}
