"""ONNX models from a few lines of text, and ONNX Runtime's results for them."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from netkiln.importers.onnx.graphs import reads


def _random(shape):
    return np.random.RandomState([len(shape), *shape])  # its streams never change


def normal(*shape):
    return _random(shape).standard_normal(shape).astype(np.float32)


def codes(*shape, dtype="uint8"):
    return _random(shape).randint(0, 128, shape).astype(dtype)


def model_of(opset, text, feeds, stored=None):
    """The inputs and initializers are those that it reads, and the outputs what nothing reads."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> g () => () {{{text}}}'
    )
    graph = model.graph
    read = {name for node in graph.node for name in reads(node)}
    for name in filter(read.__contains__, feeds):
        code = onnx.helper.np_dtype_to_tensor_dtype(feeds[name].dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, code, feeds[name].shape))
    for name in filter(read.__contains__, stored or {}):
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(stored[name]), name))
    for name in (name for node in graph.node for name in node.output if name not in {*read, ""}):
        graph.output.add().name = name
    return model, {value.name: feeds[value.name] for value in graph.input}


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in model.graph.output]
    return dict(zip(names, session.run(None, feeds), strict=True))
