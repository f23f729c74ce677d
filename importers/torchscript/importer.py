"""From a script to a program."""

from collections.abc import Sequence
from functools import partial

from netkiln.dialect import Program, Value
from netkiln.importers.names import check_outputs
from netkiln.importers.request import Imported, Request
from netkiln.importers.survey import settled
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.importers.torchscript.files import read_script
from netkiln.importers.torchscript.graph import Block
from netkiln.importers.torchscript.interface import Arguments, flattened
from netkiln.importers.torchscript.interpreter import Interpreter
from netkiln.importers.torchscript.loops import Rolling
from netkiln.importers.torchscript.script import Script
from netkiln.importers.torchscript.state import Stateful, lasting_changes
from netkiln.importers.walk import Walk
from netkiln.support import NetkilnError, concerning, require
from netkiln.support.errors import advising


def import_model(request: Request) -> Imported:
    attempts = _Attempts(read_script(request.model, request.weights, request.contents), request)
    with concerning(request.model):
        return settled(request.walk, attempts.settle, attempts.attempt)


class _Attempts:
    """Only an import shows whether the model keeps state, and which long loops can stay loops."""

    def __init__(self, script: Script, request: Request) -> None:
        self._script, self._request = script, request
        self._rolling, self._is_stateful = Rolling(), False

    def settle(self) -> Program:
        while True:
            was_stateful = self._is_stateful
            try:
                program = self.attempt(Walk())
            except NetkilnError:
                if not self._rolling.give_up_latest():
                    raise
            else:
                if was_stateful == self._is_stateful:
                    return program

    def attempt(self, walk: Walk) -> Program:
        program, request = Program(), self._request
        with program.defining() as main:
            b = ScriptBuilder(program.weights, self._script, walk, request.max_feature_length)
            arguments = Arguments(b, main, request)
            forward = partial(self._forward, b, arguments)
            with b.watching() as snapshot, advising(arguments.how_to_fix_numbers()):
                if self._is_stateful:
                    outputs, updates = Stateful(b, forward, snapshot).emit(walk)
                else:
                    outputs, updates = forward(walk), []
                    self._is_stateful = bool(lasting_changes(b, snapshot))
            main.finish(outputs, updates=updates)
        return program

    def _forward(self, b: ScriptBuilder, arguments: Arguments, walk: Walk) -> dict[str, Value]:
        b.begin_run(walk)
        interpreter, graph, cut = (
            Interpreter(b, self._rolling),
            b.script.graph,
            self._request.outputs,
        )
        interpreter.scope |= arguments.data()
        walk.define(interpreter.scope)
        for variable, name in b.script.argument_names.items():
            walk.define({name: interpreter.scope[variable]})
            walk.bind(variable, name)
        outputs = _run_to(interpreter, graph, cut) if cut else _run_whole(interpreter, graph)
        return {name: b.unless_raised(x) for name, x in outputs.items()}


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
