"""Runs a graph's lines over symbolic values."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from netkiln._errors import NetkilnError, concerning, require
from netkiln._mlir import ir
from netkiln.dialect import Builder, Value
from netkiln.importers.fx.graph import Graph, Line
from netkiln.importers.fx.node import Datum, Node
from netkiln.importers.fx.registry import HANDLERS
from netkiln.importers.fx.settings import Settings
from netkiln.importers.fx.weights import Weights

# A wrong guess at one of these shows only later, as a shape that does not fit.
_SHAPING = {
    "CONV2D": ("dilation", "padding"),
    "POOL2D": ("ceil_mode", "dilation", "output_size"),
    **dict.fromkeys(("CONCAT", "FLAT", "SPLIT"), ("axis",)),
}
_MOST_SUSPECTS = 8


def check_supported(lines: Sequence[Line]) -> None:
    """Names every unsupported operator at once."""
    unsupported = defaultdict(list)
    for line in lines:
        if line.op in HANDLERS:
            function = line.stem.rstrip("_")
            if function in HANDLERS[line.op].impostors:
                unsupported[f"{function} (which FlexFlow writes as {line.op})"].append(line)
        elif line.op != "INPUT":
            unsupported[line.op].append(line)
    if unsupported:
        listed = (f"\n  {op} x{len(at)}, first {at[0]}" for op, at in unsupported.items())
        before = list(next(iter(unsupported.values()))[0].inputs) or "[...]"
        raise NetkilnError(
            f"these operators are not supported:{''.join(listed)}\n"
            f"To compile what comes before, cut the graph with outputs={before} (--output NAME)."
        )


class Interpreter:
    def __init__(self, b: Builder, graph: Graph, settings: Settings, weights: Weights) -> None:
        self._b, self._graph, self._settings, self._weights = b, graph, settings, weights

    def run(self, lines: Sequence[Line], inputs: Mapping[str, Value]) -> dict[str, Datum]:
        scope: dict[str, Datum] = dict(inputs)
        for line in lines:
            if line.op == "INPUT":
                continue
            node = Node(line, self._graph, scope, self._settings, self._weights)
            with concerning(line), ir.Location.name(line.name):
                scope[line.name] = self._emit(node)
        return scope

    def _emit(self, node: Node) -> Datum:
        handler, count = HANDLERS[node.line.op], len(node.line.inputs)
        early = ". FlexFlow r20.12 omits the second; export it with a later release"
        require(
            count == handler.inputs or (count and handler.inputs is None),
            f"it lists {count} input(s), not {handler.inputs or 'some'}"
            + early * (self._graph.form == "numeric" and node.line.op == "ADD"),
        )
        try:
            return handler.emit(self._b, node)
        except NetkilnError as error:
            if suspects := self._suspects(node.line):
                error.args = (
                    f"{error}. If a shape is wrong, the cause may be a setting that the text "
                    f"drops. These were assumed: {', '.join(suspects)}. Set one with "
                    "overrides={NODE: {SETTING: VALUE}} (--override NODE.SETTING=VALUE)",
                )
            raise

    def _suspects(self, failed: Line) -> list[str]:
        """The nearest come first."""
        sources = {line.name: line for line in self._graph.needed_for([failed.name])}
        suspects = [
            f"{node}.{setting}={value}"
            for node, setting, value in reversed(self._settings.assumptions)
            if node in sources and setting in _SHAPING.get(sources[node].op, ())
        ]
        return suspects[:_MOST_SUSPECTS]
