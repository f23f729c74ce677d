"""From an ONNX model to a program."""

import onnx

from netkiln.dialect import Program, Value
from netkiln.importers.names import check_inputs, check_outputs
from netkiln.importers.onnx.builder import OnnxBuilder
from netkiln.importers.onnx.data import Datum
from netkiln.importers.onnx.files import read_model
from netkiln.importers.onnx.graphs import names, needed_nodes, reads, stored_tensors
from netkiln.importers.onnx.interface import input_specs
from netkiln.importers.onnx.interpreter import Interpreter
from netkiln.importers.onnx.schemas import opset_of
from netkiln.importers.request import Imported, Request
from netkiln.support import NetkilnError, TensorSpec, concerning, require


def import_model(request: Request) -> Imported:
    model, program = read_model(request.model, request.contents), Program()
    with concerning(request.model):
        require(request.weights is None, "it holds or names its own weights; give no others")
        opset, newest = opset_of(model), onnx.defs.onnx_opset_version()
        require(opset >= 0, f"there is no opset {opset}")
        require(opset <= newest, f"its opset {opset} is newer than {newest}; upgrade `onnx`")
        outputs = _outputs(model.graph, request)
        with program.defining(_inputs(model.graph, outputs, request)) as main:
            b, scope = OnnxBuilder(program.weights), dict[str, Datum](main.inputs)
            request.walk.define(scope)
            Interpreter(b, request.walk, opset, request.model).run(model.graph, outputs, scope)
            known = request.walk.conclude(b, outputs)
            main.finish({name: _tensor(name, scope[name]) for name in known})
    return Imported(program)


def _tensor(name: str, datum: Datum) -> Value:
    if not isinstance(datum, Value):
        raise NetkilnError(f"output {name!r} is a sequence or an optional value, not a tensor")
    return datum


def _outputs(graph: onnx.GraphProto, request: Request) -> list[str]:
    outputs = list(request.outputs) or names(graph.output)
    written = (name for node in graph.node for name in node.output if name)
    check_outputs(outputs, {*names(graph.input), *stored_tensors(graph), *written})
    return outputs


def _inputs(graph: onnx.GraphProto, outputs: list[str], request: Request) -> dict[str, TensorSpec]:
    """An input that has an initializer is a weight, unless the user names it."""
    stored = stored_tensors(graph)
    free = [name for name in names(graph.input) if name not in stored]
    check_inputs((name for name in request.inputs if name not in names(graph.input)), free)
    if request.outputs:
        used = {*outputs, *(name for node in needed_nodes(graph, outputs) for name in reads(node))}
        free = [name for name in free if name in used]
    kept = {*free, *request.inputs}
    return input_specs([value for value in graph.input if value.name in kept], request.inputs)
