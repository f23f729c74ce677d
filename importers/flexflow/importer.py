"""From a `.ff` file and a state_dict to a program."""

from collections.abc import Iterator, Sequence

import numpy as np

from netkiln.dialect import Builder, Program, Value
from netkiln.importers.flexflow.files import read_graph
from netkiln.importers.flexflow.graph import Graph, Line
from netkiln.importers.flexflow.handlers.stored import holds_indices
from netkiln.importers.flexflow.interpreter import Interpreter, described
from netkiln.importers.flexflow.node import Datum
from netkiln.importers.flexflow.registry import HANDLERS
from netkiln.importers.flexflow.settings import Settings
from netkiln.importers.flexflow.updates import with_explicit_updates
from netkiln.importers.flexflow.weights import SeededWeights, StoredWeights, Weights
from netkiln.importers.names import check_inputs, check_outputs, how_to_give_shape
from netkiln.importers.request import Imported, Request
from netkiln.importers.state_dict import read_state_dict
from netkiln.support import NetkilnError, TensorSpec, concerning, quoted
from netkiln.support.specs import Seeded


def import_model(request: Request) -> Imported:
    graph = read_graph(request.model)
    stored = request.weights
    state_dict = {} if isinstance(stored, Seeded | None) else read_state_dict(stored)
    with concerning(request.model):
        settings = Settings(request.overrides, _offered_settings(graph))
        graph = with_explicit_updates(graph, settings)
        outputs = _outputs(graph, request.outputs)
        lines = graph.needed_for([*(source for _, source in outputs), *request.inputs])
        computing = [line for line in lines if line.op != "INPUT"]
        request.walk.check_supported(map(described, computing))
        weights: Weights = (
            SeededWeights()
            if isinstance(stored, Seeded)
            else StoredWeights(state_dict, graph, settings)
        )
        program = Program()
        with program.defining(_inputs(graph, lines, request)) as main:
            interpreter = Interpreter(main.builder, request.walk, graph, settings, weights)
            scope = interpreter.run(computing, main.inputs)
            known = request.walk.conclude(main.builder, (source for _, source in outputs))
            results: dict[str, Value] = {}
            for name, source in (pair for pair in outputs if pair[1] in known):
                for label, value in _tensors(main.builder, name, scope[source]):
                    results[f"{label}.{len(results)}" if label in results else label] = value
            main.finish(results)
    return Imported(program, settings.assumptions)


def _offered_settings(graph: Graph) -> dict[str, tuple[str, ...]]:
    lines = graph.lines.items()
    return {name: HANDLERS[line.op].settings if line.op in HANDLERS else () for name, line in lines}


def _outputs(graph: Graph, cut: Sequence[str]) -> list[tuple[str, str]]:
    """Each output's name, and the node with its final value."""
    check_outputs(cut, graph.lines)
    return list(zip(cut or graph.output.inputs, cut or graph.output.reads, strict=False))


def _inputs(graph: Graph, needed: Sequence[Line], request: Request) -> dict[str, TensorSpec]:
    check_inputs(request.inputs, [line.name for line in graph.lines.values() if line.op == "INPUT"])
    names = [line.name for line in needed if line.op == "INPUT"]
    if missing := [name for name in names if name not in request.inputs]:
        raise NetkilnError(
            f"the text has no shape for {quoted(missing)}; {how_to_give_shape(missing[0])}"
        )
    indices = {name: TensorSpec((), np.int64) for name in names if holds_indices(graph, name)}
    specs = request.input_specs(indices)
    return {name: specs[name] for name in names}


def _tensors(b: Builder, name: str, datum: Datum) -> Iterator[tuple[str, Value]]:
    """A split leaves as its pieces, and a size or a shape as a tensor."""
    if isinstance(datum, tuple) and any(isinstance(item, Value) for item in datum):
        for position, item in enumerate(datum):
            yield from _tensors(b, f"{name}.{position}", item)
    else:
        yield name, datum if isinstance(datum, Value) else b.constant(np.array(datum))
