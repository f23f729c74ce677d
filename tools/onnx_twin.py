"""Restates a benchmark network in ONNX, for the peers. It shares no code with the importer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from caffe2_writer import Caffe2Writer

_RENAMED = {"SpatialBN": "BatchNormalization", "Sum": "Add"}


def onnx_twin(net: Caffe2Writer, shape: tuple[int, ...], output: str) -> bytes:
    weights = []
    for fill in net.init.op:
        dims, values = fill.arg
        array = np.asarray(values.floats).reshape(dims.ints)
        weights.append(numpy_helper.from_array(array, fill.output[0]))
    graph = helper.make_graph(
        [node for op in net.predict.op for node in _nodes(op)],
        "twin",
        [helper.make_tensor_value_info("data", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)],
        weights,
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def _nodes(op: Any) -> Iterator[onnx.NodeProto]:
    inputs, name = list(op.input), op.output[0]
    given = {arg.name: arg.f if arg.HasField("f") else arg.i for arg in op.arg}

    def node(kind: str, operands: list[str], result: str = name, **attributes: Any) -> Any:
        return helper.make_node(kind, operands, [result], **attributes)

    match op.type:
        case "AveragePool" if "global_pooling" in given:
            yield node("GlobalAveragePool", inputs)
        case "Conv" | "MaxPool" | "AveragePool":
            size, stride, pad = (given.pop(key) for key in ("kernel", "stride", "pad"))
            window: dict[str, Any] = {
                "kernel_shape": [size] * 2,
                "strides": [stride] * 2,
                "pads": [pad] * 4,
            }
            yield node(op.type, inputs, **window, **given)
        case "FC":
            yield node("Flatten", inputs[:1], f"{name}.flat")
            yield node("Gemm", [f"{name}.flat", *inputs[1:]], transB=1)
        case "Clip":
            yield from (node("Constant", [], f"{name}.{k}", value_float=given[k]) for k in given)
            yield node("Clip", [*inputs, f"{name}.min", f"{name}.max"])
        case "ChannelShuffle":
            yield from _channel_shuffle(inputs[0], name, given["group"])
        case "Concat":
            yield node("Concat", inputs, axis=1)
        case _:
            given.pop("is_test", None)
            yield node(_RENAMED.get(op.type, op.type), inputs, **given)


def _channel_shuffle(x: str, y: str, groups: int) -> Iterator[onnx.NodeProto]:
    """The peers fold the shape arithmetic away."""
    steps: list[tuple[str, list[str], str, dict[str, Any]]] = [
        ("Shape", [x], f"{y}.shape", {}),
        ("Shape", [x], f"{y}.image", {"start": 2}),
        ("Constant", [], f"{y}.head", {"value_ints": [0, groups, -1]}),
        ("Concat", [f"{y}.head", f"{y}.image"], f"{y}.split", {"axis": 0}),
        ("Reshape", [x, f"{y}.split"], f"{y}.grouped", {}),
        ("Transpose", [f"{y}.grouped"], f"{y}.swapped", {"perm": [0, 2, 1, 3, 4]}),
        ("Reshape", [f"{y}.swapped", f"{y}.shape"], y, {}),
    ]
    for kind, operands, result, attributes in steps:
        yield helper.make_node(kind, operands, [result], **attributes)
