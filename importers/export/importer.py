"""From an archive to a program."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from netkiln.dialect import Program, Value
from netkiln.dialect.locations import node_location
from netkiln.importers.aten.complex_tensors import ComplexTensor
from netkiln.importers.aten.registry import call
from netkiln.importers.export.archive import Archive, opened
from netkiln.importers.export.builder import ExportBuilder
from netkiln.importers.export.graph import Name, Node, names_in
from netkiln.importers.export.guards import Guards
from netkiln.importers.export.interface import Interface
from netkiln.importers.export.interpreter import Interpreter
from netkiln.importers.export.regions import value_of
from netkiln.importers.export.signatures import signatures
from netkiln.importers.export.stored import Stored
from netkiln.importers.names import check_outputs
from netkiln.importers.request import Imported, Request
from netkiln.importers.survey import settled
from netkiln.importers.walk import SourceNode, Walk
from netkiln.support import concerning, require

_DECOMPOSE = "PyTorch can rewrite many operators: save program.run_decompositions() instead."


def import_model(request: Request) -> Imported:
    with opened(request.model, request.contents) as members, concerning(request.model):
        require(request.weights is None, "it holds its own weights; give no others")
        attempts = _Attempts(Archive(members), request)
        return settled(request.walk, attempts.settle, attempts.attempt)


class _Attempts:
    """A buffer may be changed through any view, so only an import shows which ones are state."""

    def __init__(self, archive: Archive, request: Request) -> None:
        self._archive, self._request, self._exported = archive, request, archive.program
        self._graph = archive.program.graph
        self._outputs = self._exported.outputs
        if request.outputs:
            named = {name: Name(name) for name in self._graph.defined} | self._outputs
            check_outputs(request.outputs, named)
            self._outputs = {name: named[name] for name in request.outputs}
        require(self._outputs, "it returns no tensor")
        self._mutations, self._nodes = self._slice()
        self._state = set(self._mutations)

    def _slice(self) -> tuple[dict[str, Name], list[Node]]:
        """A cut model updates only the buffers that it reads."""
        exported, graph, is_cut = self._exported, self._graph, bool(self._request.outputs)
        stops_there = self._outputs.keys().isdisjoint(exported.outputs)
        results, stored = names_in([*self._outputs.values()]), {} if is_cut else exported.stored
        while True:
            mutations = {k: x for k, x in exported.mutations.items() if k in stored.values()}
            wanted = results + names_in([*mutations.values()]) + graph.changes_to(stored)
            nodes = graph.needed_for(wanted, stops_there=stops_there)
            read = _reads(nodes, wanted) & exported.stored.keys()
            if read <= stored.keys():
                return mutations, nodes
            stored = {name: exported.stored[name] for name in read}

    def settle(self) -> Program:
        while True:
            known = len(self._state)
            program = self.attempt(Walk())
            if known == len(self._state):
                return program

    def attempt(self, walk: Walk) -> Program:
        program, exported = Program(), self._exported
        read = _reads(self._nodes, names_in([*self._outputs.values(), *self._mutations.values()]))
        with program.defining() as main:
            fed = read if self._request.outputs else {given.name for given in exported.inputs}
            interface = Interface(main, exported, self._request, fed)
            b = ExportBuilder(program.weights, walk, interface.symbols)
            interpreter, stored = Interpreter(b), Stored(b, self._archive, self._state.copy())
            walk.check_supported(map(interpreter.described, self._nodes), self._remedy())
            walk.define(interface.data)
            interpreter.define(self._graph, interface.data)
            with node_location("inputs", "guards"):
                Guards(b, exported, interface.data).insist()
            for name, key in exported.stored.items():
                if name in read or key in self._mutations:
                    interpreter.define(self._graph, _load(walk, stored, name, key))
            outputs = self._run(b, interpreter)
            known = walk.conclude(b, self._outputs)
            self._assign(b, interpreter, stored)
            self._state |= stored.changed()
            results = {name: b.if_assertions_hold(outputs[name]) for name in known}
            main.finish(results, updates=stored.updates())
        return program

    def _remedy(self) -> str:
        """What is not from a file has been decomposed already."""
        targets = (node.target for node in self._nodes)
        lacks_aten = any(x.startswith("aten.") and x not in signatures() for x in targets)
        return _DECOMPOSE if lacks_aten and self._request.contents is None else ""

    def _run(self, b: ExportBuilder, interpreter: Interpreter) -> dict[str, Value]:
        """A tensor at a cut is taken as it is defined, before anything changes it in place."""
        own, taken = self._exported.outputs.keys(), dict[str, Value]()

        def take(labels: Iterable[str]) -> None:
            for label in labels:
                if label in self._outputs:
                    taken.update(_output(b, interpreter, label, self._outputs[label]))

        take(name for name in names_in(self._graph.inputs) if name not in own)
        for node in self._nodes:
            interpreter.run(self._graph, node)
            take(name for name in node.defines if name not in own)
        take(own)
        return taken

    def _assign(self, b: ExportBuilder, interpreter: Interpreter, stored: Stored) -> None:
        """All at once, since one buffer's new contents may be another's old ones."""
        known = {key: x for key, x in self._mutations.items() if b.walk.knows(x.text)}
        contents = {key: call(b, "clone", [interpreter.resolved(x)]) for key, x in known.items()}
        for key, source in contents.items():
            with concerning(repr(key)):
                call(b, "copy_", [stored.tensor(key), source])


def _reads(nodes: Sequence[Node], results: Sequence[str]) -> set[str]:
    return {*results, *(name for node in nodes for name in node.reads)}


def _load(walk: Walk, stored: Stored, name: str, key: str) -> dict[str, Any]:
    def read() -> Mapping[str, Any]:
        with concerning(repr(key)):
            return {name: stored.tensor(key)}

    return dict(walk.visit(SourceNode(key, "stored", repr(key), (), [name], role="stored"), read))


def _output(
    b: ExportBuilder, interpreter: Interpreter, label: str, result: Any
) -> Mapping[str, Value]:
    place = f"output {label!r}"

    def read() -> Mapping[str, Value]:
        with concerning(place):
            is_complex = isinstance(datum := interpreter.resolved(result), ComplexTensor)
            require(not is_complex, "it is complex; return torch.view_as_real of it")
            return {label: value_of(b, datum)}

    node = SourceNode(label, "output", place, names_in([result]), [label], role="output")
    return b.walk.visit(node, read)
