"""Runs a graph's lines over symbolic values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from netkiln.dialect import Builder, Value
from netkiln.importers.flexflow.graph import Graph, Line
from netkiln.importers.flexflow.node import Datum, Node
from netkiln.importers.flexflow.registry import HANDLERS
from netkiln.importers.flexflow.settings import Settings
from netkiln.importers.flexflow.weights import Weights
from netkiln.importers.walk import Role, SourceNode, Use, Walk
from netkiln.support import NetkilnError, concerning, require

# A wrong guess at one of these shows only later, as a shape that does not fit.
_SHAPING = {
    "CONV2D": ("dilation", "padding"),
    "POOL2D": ("ceil_mode", "dilation", "output_size"),
    **dict.fromkeys(("CONCAT", "FLAT", "SPLIT"), ("axis",)),
}
_MOST_SUSPECTS = 8


def described(line: Line) -> SourceNode:
    function, lacking = line.stem.rstrip("_"), []
    if line.op not in HANDLERS:
        lacking = [Use(line.op, str(line))]
    elif function in HANDLERS[line.op].impostors:
        lacking = [Use(f"{function} (which FlexFlow writes as {line.op})", str(line))]
    role: Role = "stored" if line.op in ("ATTRIBUTE", "INIT_PARAM") else "computing"
    return SourceNode(line.name, line.op, str(line), line.reads, [line.name], lacking, role)


@dataclass(frozen=True)
class Interpreter:
    b: Builder
    walk: Walk
    graph: Graph
    settings: Settings
    weights: Weights

    def run(self, lines: Sequence[Line], inputs: Mapping[str, Value]) -> dict[str, Datum]:
        scope: dict[str, Datum] = dict(inputs)
        self.walk.define(inputs)
        for line in lines:
            node = Node(line, self.graph, scope, self.settings, self.weights, self.walk)
            with concerning(line):
                scope |= self.walk.visit(described(line), partial(self._emit, node))
        return scope

    def _emit(self, node: Node) -> dict[str, Datum]:
        handler, count = HANDLERS[node.line.op], len(node.line.inputs)
        early = ". FlexFlow r20.12 omits the second; export it with a later release"
        require(
            count == handler.inputs or (count and handler.inputs is None),
            f"it lists {count} input(s), not {handler.inputs or 'some'}"
            + early * (self.graph.form == "numeric" and node.line.op == "ADD"),
        )
        try:
            return {node.line.name: handler.emit(self.b, node)}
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
        sources = {line.name: line for line in self.graph.needed_for([failed.name])}
        suspects = [
            f"{node}.{setting}={value}"
            for node, setting, value in reversed(self.settings.assumptions)
            if node in sources and setting in _SHAPING.get(sources[node].op, ())
        ]
        return suspects[:_MOST_SUSPECTS]
