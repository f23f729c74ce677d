"""From a model's files to a program."""

from collections.abc import Sequence
from functools import partial

from netkiln.dialect import Program, Value
from netkiln.dialect.program import Definition
from netkiln.importers.arguments import by_name
from netkiln.importers.names import check_inputs, check_outputs
from netkiln.importers.nnef import analysis, syntax
from netkiln.importers.nnef.arguments import Ints, convert
from netkiln.importers.nnef.builder import Datum, NnefBuilder
from netkiln.importers.nnef.container import QUANTIZATION, Container
from netkiln.importers.nnef.externals import Externals
from netkiln.importers.nnef.handlers.quantization import decode
from netkiln.importers.nnef.interpreter import Interpreter, Scope
from netkiln.importers.nnef.parser import parse_document, parse_quantization
from netkiln.importers.nnef.syntax import Assignment, Document, Invocation
from netkiln.importers.nnef.variables import Variables
from netkiln.importers.request import Imported, Request
from netkiln.importers.walk import SourceNode
from netkiln.support import NetkilnError, concerning, is_integer, quoted, require
from netkiln.support.specs import Seeded


def import_model(request: Request) -> Imported:
    require(
        isinstance(request.weights, Seeded | None),
        f"{request.model} is an NNEF model, which holds its own weights; leave weights= out",
    )
    container = Container.open(request.model)
    text = container.read_text(container.graph)
    if text is None:
        raise NetkilnError(f"{request.model} holds no {container.graph}")
    document = parse_document(text, str(container.root / container.graph))
    lines = container.read_text(QUANTIZATION) or ""
    quantization = parse_quantization(lines, str(container.root / QUANTIZATION))

    outputs = request.outputs or document.graph.outputs
    body = _statements(document.graph, request)
    nodes = [analysis.described(document, statement, quantization) for statement in body]
    request.walk.check_supported(nodes, "Define each as a fragment with a body.")

    program = Program()
    with program.defining() as main:
        _GraphImporter(main, request, container, document, quantization).run(body, nodes, outputs)
    return Imported(program)


def _statements(graph: syntax.Graph, request: Request) -> list[Assignment]:
    """What the outputs need, beginning with the inputs in the order of the graph's signature."""
    assigned = {name for statement in graph.body for name in statement.writes}
    with concerning(graph.place):
        check_inputs(request.inputs, graph.inputs)
        check_outputs(request.outputs or graph.outputs, assigned)
    externals = [statement for statement in graph.body if _is_external(statement)]
    declared = [name for statement in externals for name in statement.writes]
    require(
        sorted(declared) == sorted(graph.inputs),
        f"{graph.place}: the inputs are {quoted(graph.inputs)}, "
        f"but the externals are {quoted(declared)}",
    )
    body = sorted(externals, key=lambda statement: graph.inputs.index(statement.writes[0]))
    body += (statement for statement in graph.body if not _is_external(statement))
    if request.outputs:  # a named input stays, needed or not
        return analysis.needed_for(body, [*request.outputs, *request.inputs])
    return body


def _is_external(statement: Assignment) -> bool:
    return statement.invocation_of(*analysis.EXTERNALS) is not None


class _GraphImporter:
    """Runs the graph's body, where inputs, variables and graph.quant come in."""

    def __init__(
        self,
        main: Definition,
        request: Request,
        container: Container,
        document: Document,
        quantization: dict[str, Invocation],
    ) -> None:
        self._main, self._walk, self._quantization = main, request.walk, quantization
        self._b = NnefBuilder(
            main.builder.weights,
            is_tract=analysis.is_tract(document),
            is_pulsed=analysis.is_pulsed(document),
        )
        self._interpreter = Interpreter(self._b, document.fragments)
        self._externals = Externals(main, self._interpreter, request.inputs)
        self._variables = Variables(self._b, None if request.weights else container)
        self._tensors: Scope = {}
        self._labels = _labels(document.graph)
        updated = analysis.updated_variables(document.graph.body)
        self._updated_labels = {self._labels[name] for name in updated if name in self._labels}

    def run(
        self, body: Sequence[Assignment], nodes: Sequence[SourceNode], outputs: Sequence[str]
    ) -> None:
        results: dict[str, Datum] = {}
        for statement, node in zip(body, nodes, strict=True):
            results |= self._walk.visit(node, partial(self._assign, statement, outputs))
        known = self._walk.conclude(self._b, outputs)
        ordered = {name: self._externals.as_output(self._b.tensor(results[name])) for name in known}
        self._main.finish(ordered, updates=[*self._variables.updates.values(), *self._b.updates])

    def _assign(self, statement: Assignment, outputs: Sequence[str]) -> Scope:
        interpreter, names, tensors = self._interpreter, statement.writes, self._tensors
        interpreter.tensor = names[0]
        self._b.result_is_quantized = names[0] in self._quantization
        with interpreter.at(statement.place):
            interpreter.assign(statement.target, self._evaluate(statement), tensors)
            for name in names:
                tensors[name] = self._finished(name, tensors[name], statement)
            return {n: self._b.tensor(tensors[n]) if n in outputs else tensors[n] for n in names}

    def _evaluate(self, statement: Assignment) -> Datum:
        call = statement.invocation_of(*analysis.STATEMENTS)
        if call is None:
            return self._interpreter.evaluate(statement.value, self._tensors)
        with self._interpreter.at(call.place, call.name):
            if call.name == "variable":
                return self._variable(call)
            if call.name == "update":
                return self._update(call)
            return self._externals.input(statement.writes[0], call)

    def _arguments(self, call: Invocation, *names: str) -> list[Datum]:
        bound = by_name(
            dict.fromkeys(names, True), *self._interpreter.arguments(call, self._tensors)
        )
        return [bound[name] for name in names]

    def _variable(self, call: Invocation) -> Value:
        shape, label = self._arguments(call, "shape", "label")
        shape, label = convert(self._b, shape, Ints), convert(self._b, label, str)
        return self._variables.stored(label, tuple(shape), call.generic or "scalar")

    def _update(self, call: Invocation) -> Value:
        _, value = self._arguments(call, "variable", "value")
        variable = call.argument(0, "variable")
        if not isinstance(variable, syntax.Name) or variable.name not in self._labels:
            raise NetkilnError("its first argument must be a variable with a literal label")
        return self._variables.update(self._labels[variable.name], self._b.tensor(value))

    def _finished(self, name: str, datum: Datum, statement: Assignment) -> Datum:
        """What a name stands for, once graph.quant and any state are applied."""
        if isinstance(datum, list) and isinstance(statement.value, syntax.Items):
            datum = self._b.tensor(datum)
        label = self._labels.get(name)
        if label in self._updated_labels:
            datum = self._variables.state(label, self._quantized(name, datum))
        return self._quantized(name, datum) if name in self._quantization else datum

    def _quantized(self, name: str, datum: Datum) -> Value:
        """Integers are codes to decode. Floats are rounded to what codes can hold."""
        b, x, algorithm = self._b, self._b.tensor(datum), self._quantization.get(name)
        if algorithm is None:
            return x
        with self._interpreter.at(algorithm.place, algorithm.name):
            if is_integer(x.dtype):
                result = decode(b, algorithm.name, x, *self._interpreter.arguments(algorithm, {}))
            else:
                result = b.tensor(self._interpreter.invoke(algorithm, {}, x))
            require(result.shape == x.shape, f"its parameters do not broadcast to {x}")
        return result


def _labels(graph: syntax.Graph) -> dict[str, str]:
    """Each variable's label, by the variable's name."""
    labels = {}
    for statement in graph.body:
        call = statement.invocation_of("variable")
        if call and isinstance(label := call.argument(1, "label"), syntax.Literal):
            labels[statement.writes[0]] = str(label.value)
    return labels
