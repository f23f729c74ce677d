"""Reads what `print(graph)` writes."""

import re
from collections import ChainMap, deque
from collections.abc import Mapping
from dataclasses import replace
from typing import NoReturn

from netkiln.importers.torchscript.graph import Block, Node, Variable
from netkiln.support import NetkilnError, quoted, require
from netkiln.support.limits import MOST_NESTING, MOST_NODES, check_limit

_STRING = r'"(?:\\.|[^"\\])*"'
# The possessive quantifiers keep a damaged line from taking exponential time.
_NAME = r"%([^\s,():]++)"
_USES = r"\((?P<inputs>(?:\s*+%[^\s,()]++,?)*+)\)"
_NODE = (
    rf"(?>(?P<outputs>%.*?)?= )(?P<kind>\w+::\w+|\^\w+(?=\())(?:(?<!::)\(.*?\)(?=[(\[]))?"
    rf'(?:\[(?P<attributes>(?:{_STRING}|[^"])*?)\])?{_USES}'
    r"(?:, scope: (?P<scope>[^#]*?))? *(?:#.*)?"
)
_GROUP = r"(?P<kind>\w+::\w*(?:Group|Graph)|prim::fork)_\d+"  # its subgraph follows the graph


def parse(text: str, modules: Mapping[str, str] = {}) -> Block:
    """`modules` says which one computes a value, for a text without scopes."""
    parser = _Parser(text, modules)
    graph = parser.graph("", prefix="")
    if not parser.is_done:
        parser.fail("the end of the text")
    _check_names(graph, ChainMap())
    return graph


class _Parser:
    def __init__(self, text: str, modules: Mapping[str, str]) -> None:
        self._modules = modules
        numbered = enumerate(map(str.strip, text.split("\n")), 1)
        self._lines = deque((n, line) for n, line in numbered if line and not line.startswith("#"))
        check_limit(len(self._lines), MOST_NODES, "nodes")
        self._depth = 0

    @property
    def is_done(self) -> bool:
        return not self._lines

    def fail(self, expected: str) -> NoReturn:
        require(self._lines, f"the text is cut short: it ends before {expected}")
        number, line = self._lines[0]
        raise NetkilnError(f"line {number}: expected {expected}, not {line[:80]!r}")

    def graph(self, opening: str, prefix: str) -> Block:
        """The names in a subgraph get a prefix, since they are its own."""
        header = self._expect(rf"{opening}graph\((.*)", f"`{opening}graph(`")[1]
        while not header.endswith("):"):
            header += " " + self._expect("%.*", "an input of the graph")[0]
        graph = self._block(header.removesuffix("):"), "return", prefix)
        return self._with_subgraphs(graph, prefix)

    def _block(self, parameters: str, ending: str, prefix: str) -> Block:
        nodes, self._depth = [], self._depth + 1
        check_limit(self._depth, MOST_NESTING, "levels of blocks")
        while not (end := self._accept(rf"{ending} ?{_USES}")):
            nodes.append(self._node(ending, prefix))
        self._depth -= 1
        return Block(_variables(parameters, prefix), nodes, _names(end["inputs"], prefix))

    def _node(self, ending: str, prefix: str) -> Node:
        number = self._lines[0][0] if self._lines else 0
        parts = self._expect(_NODE, f"a node or `{ending}`").groupdict("")
        blocks = []
        while header := self._accept(r"block\d+\((.*)\):"):
            blocks.append(self._block(header[1], "->", prefix))
        pairs = re.findall(rf'\b(\w++)=((?:{_STRING}|[^"])*?)(?:, (?=\w+=)|$)', parts["attributes"])
        outputs, inputs = _variables(parts["outputs"], prefix), _names(parts["inputs"], prefix)
        scope = parts["scope"].rpartition("/")[2].removeprefix("__module.")
        module = self._modules.get(outputs[0].name, scope) if outputs else scope
        return Node(parts["kind"], outputs, inputs, dict(pairs), number, module, blocks)

    def _with_subgraphs(self, block: Block, prefix: str) -> Block:
        def completed(node: Node) -> Node:
            if not (group := re.fullmatch(_GROUP, node.kind)):
                return replace(node, blocks=[self._with_subgraphs(b, prefix) for b in node.blocks])
            subgraph = self.graph(f"with {node.kind} = ", f"{prefix}{node.kind.split('::')[1]}/")
            return replace(node, kind=group["kind"], subgraph=subgraph)

        return replace(block, nodes=list(map(completed, block.nodes)))

    def _accept(self, pattern: str) -> re.Match[str] | None:
        if found := re.fullmatch(pattern, self._lines[0][1]) if self._lines else None:
            self._lines.popleft()
        return found

    def _expect(self, pattern: str, expected: str) -> re.Match[str]:
        return self._accept(pattern) or self.fail(expected)


def _names(text: str, prefix: str) -> list[str]:
    return [prefix + name for name in re.findall(_NAME, text)]


def _variables(text: str, prefix: str) -> list[Variable]:
    pairs = re.findall(rf"{_NAME}\s*+(?::\s*+([^%]*?))?(?:,\s*+(?=%)|$)", text.rstrip())
    return [Variable(prefix + name, type or "Tensor") for name, type in pairs]


def _check_names(block: Block, outer: ChainMap[str, None]) -> None:
    known = outer.new_child({parameter.name: None for parameter in block.parameters})
    for node in block.nodes:
        missing = [name for name in node.inputs if name not in known]
        require(not missing, f"line {node.line}: nothing before it defines {quoted(missing)}")
        for inner in node.blocks:
            _check_names(inner, known)
        if node.subgraph:
            _check_names(node.subgraph, ChainMap())
        known.update((output.name, None) for output in node.outputs)
    missing = [name for name in block.results if name not in known]
    require(not missing, f"nothing defines the result {quoted(missing)}")
