"""From a script to a program."""

from collections.abc import Sequence

from netkiln.dialect import Program, Value
from netkiln.importers.names import check_outputs
from netkiln.importers.request import Imported, Request
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.importers.torchscript.files import read_script
from netkiln.importers.torchscript.graph import Block
from netkiln.importers.torchscript.interface import Arguments, flattened
from netkiln.importers.torchscript.interpreter import Interpreter
from netkiln.support import concerning, require


def import_model(request: Request) -> Imported:
    script, program = read_script(request.model, request.weights), Program()
    with concerning(request.model), program.defining() as main:
        b = ScriptBuilder(program.weights, script, request.walk, request.max_feature_length)
        interpreter = Interpreter(b)
        interpreter.scope |= Arguments(b, main, request).declare()
        request.walk.define(interpreter.scope)
        for variable, name in script.argument_names.items():
            request.walk.define({name: interpreter.scope[variable]})
            request.walk.bind(variable, name)
        if request.outputs:
            outputs = _run_to(interpreter, script.graph, request.outputs)
        else:
            outputs = _run_whole(interpreter, script.graph)
        for guard, message in b.exceptions:
            outputs = {name: b.check(x, ~guard, message) for name, x in outputs.items()}
        main.finish(outputs)
    return Imported(program)


def _run_whole(interpreter: Interpreter, graph: Block) -> dict[str, Value]:
    b = interpreter.b
    for node in graph.nodes:
        interpreter.run(node)
    results = [interpreter.scope[name] for name in b.walk.conclude(b, graph.results)]
    pairs = list(flattened(b, "output", results[0] if len(results) == 1 else results))
    require(len(dict(pairs)) == len(pairs), "two of its outputs have the same name")
    require(pairs or len(results) < len(graph.results), "it returns no tensor")
    return dict(pairs)


def _run_to(interpreter: Interpreter, graph: Block, cut: Sequence[str]) -> dict[str, Value]:
    """Each value is taken as it is defined, before anything changes it in place."""
    b, defined = interpreter.b, {p.name: -1 for p in graph.parameters}
    defined |= {v.name: at for at, node in enumerate(graph.nodes) for v in node.outputs}
    check_outputs(cut, defined)
    taken, done = {}, 0
    for name in sorted(cut, key=defined.__getitem__):
        for node in graph.nodes[done : defined[name] + 1]:
            interpreter.run(node)
        done = defined[name] + 1
        taken[name] = dict(flattened(b, name, interpreter.scope.get(name)))
    return {label: x for name in b.walk.conclude(b, cut) for label, x in taken[name].items()}
