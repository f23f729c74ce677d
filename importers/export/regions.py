"""Branches and loops. Their graphs capture nothing: even weights are passed as operands."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from netkiln.dialect import Value
from netkiln.importers.aten.promotion import Number
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.branching import Branches, known_truth
from netkiln.importers.export.builder import ExportBuilder
from netkiln.importers.export.graph import Graph, Name
from netkiln.importers.looping import Step, loop
from netkiln.importers.unavailable import Unavailable
from netkiln.support import NetkilnError, require
from netkiln.support.sizes import Expression

Run: TypeAlias = Callable[[Graph, Sequence[Any]], list[Any]]


def value_of(b: ExportBuilder, datum: Any) -> Value:
    match datum:
        case Tensor() | Number():
            return datum.value
        case Value():
            return datum
        case int() | float() | Expression():
            return b.constant(datum)
        case Unavailable(reason):
            raise NetkilnError(reason)
    raise NetkilnError(f"expected a real tensor or a number, not {datum!r:.60}")


def datum_of(b: ExportBuilder, x: Any, name: Any, graph: Graph) -> Any:
    """A value as the tensor or the number that a name stands for."""
    if not isinstance(x, Value):
        return x
    is_tensor = isinstance(name, Name) and name.text in graph.types
    return Tensor(x, has_known_strides=False) if is_tensor else b.number(x)


class Regions:
    """Emits the operators that take graphs. `run` interprets one on its operands."""

    def __init__(self, b: ExportBuilder, run: Run) -> None:
        self._b, self._run = b, run

    def emit(self, operator: str, arguments: list[Any]) -> list[Value]:
        match operator, _contents(arguments):
            case "cond", [condition, Graph() as then, Graph() as otherwise, list(operands)]:
                return self._cond(condition, then, otherwise, operands)
            case "while_loop", [Graph() as test, Graph() as body, list(carried), list(others)]:
                return self._while_loop(test, body, carried, others)
            case "scan", [Graph() as body, list(carried), list(sequences), list(others)]:
                return self._scan(body, carried, sequences, others)
            case "map_impl", [Graph() as body, list(sequences), list(others)]:
                return self._scan(body, [], sequences, others)
        raise NetkilnError("its arguments are malformed")

    def _cond(self, test: Any, then: Graph, otherwise: Graph, operands: list[Any]) -> list[Value]:
        b = self._b
        condition = b.cast(value_of(b, test), bool)
        if (holds := known_truth(b, condition)) is not None:
            return self._call(then if holds else otherwise, operands)
        branches, results = Branches(b, condition), []
        for holds, graph in (True, then), (False, otherwise):
            with branches.arm(holds):
                results.append(self._call(graph, operands))
        return branches.join(*results)

    def _while_loop(
        self, test: Graph, body: Graph, carried: list[Any], others: list[Any]
    ) -> list[Value]:
        def goes_on(values: list[Value]) -> Value:
            results = self._call(test, values + others)
            require(len(results) == 1, "its condition must give one value")
            return results[0]

        def step(number: Value, values: list[Value]) -> Step:
            following = self._call(body, values + others)
            return Step(following, goes_on=goes_on(following))

        initial = [value_of(self._b, x) for x in carried]
        return loop(self._b, step, initial, condition=goes_on(initial))[0]

    def _scan(
        self, body: Graph, carried: list[Any], sequences: list[Any], others: list[Any]
    ) -> list[Value]:
        b = self._b
        initial, tables = ([value_of(b, x) for x in each] for each in (carried, sequences))
        require(tables and all(x.rank for x in tables), "it has nothing to step through")
        for table in tables:
            require(table.shape[0] == tables[0].shape[0], "its sequences differ in length")

        def step(number: Value, values: list[Value]) -> Step:
            results = self._call(body, [*values, *(b.gather(x, number) for x in tables), *others])
            return Step(results[: len(initial)], results[len(initial) :])

        final, stacked = loop(b, step, initial, count=tables[0].shape[0])
        return final + stacked

    def _call(self, graph: Graph, operands: list[Any]) -> list[Value]:
        b = self._b
        require(len(operands) == len(graph.inputs), f"its graph takes {len(graph.inputs)} values")
        data = [datum_of(b, *pair, graph) for pair in zip(operands, graph.inputs, strict=True)]
        with b.own_assertions():
            results = [b.if_assertions_hold(value_of(b, x)) for x in self._run(graph, data)]
        for before, x in zip(operands, data, strict=True):
            is_changed = isinstance(x, Tensor) and x.value is not before
            require(not is_changed, "it changes one of its operands in place; clone() that first")
        return results


def _contents(x: Any) -> Any:
    """Tensors are read here, since what a region reads cannot be used after it."""
    if isinstance(x, list):
        return list(map(_contents, x))
    return x.value if isinstance(x, Tensor) else x
