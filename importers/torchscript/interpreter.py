"""Runs a graph over symbolic tensors. Everything else is an ordinary Python value."""

import copy
import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from netkiln.dialect import Value
from netkiln.importers.aten.promotion import Number, converted, result_type
from netkiln.importers.aten.registry import call, has_only_shape_rule, is_known
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.branching import depending_on
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.importers.torchscript.graph import Block, Node
from netkiln.importers.unavailable import Unavailable
from netkiln.importers.walk import Role, SourceNode, Use
from netkiln.support import NetkilnError, concerning, is_fixed, is_float, require
from netkiln.support.limits import unrolled
from netkiln.support.sizes import Expression

CONTROL_FLOW = "prim::If", "prim::Loop"
UNINITIALIZED = Unavailable("it reads a variable that has no value")

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("prim::Constant", "prim::GetAttr"), "stored"),
    **{f"prim::{kind}Construct": "packing" for kind in ("List", "Tuple", "Dict")},
}
_CONTAINER_UPDATES = "append", "extend", "insert", "pop", "reverse", "_set_item", "Delete"


def _changes_first_input(node: Node) -> bool:
    name = node.kind.removeprefix("aten::")
    return bool(node.inputs) and (name in _CONTAINER_UPDATES or bool(re.search("[^_]_$", name)))


class Interpreter:
    def __init__(self, b: ScriptBuilder) -> None:
        self.b = b
        self.scope: dict[str, Any] = {}
        self._possible_aliases: list[object] = []  # lists and dicts that a branch chose between
        self._iterations = 1  # of the loops around the node in progress, multiplied
        self._described = cache(self._describe)

    def run(self, node: Node) -> None:
        source = self._described(node)
        self.scope |= self.b.walk.visit(source, partial(self._emit, node, source.outputs))

    def _describe(self, node: Node) -> SourceNode:
        is_shape_only = has_only_shape_rule(node.kind)
        is_supported = node.subgraph or node.kind in CONTROL_FLOW or is_known(node.kind)
        unsupported = [] if is_supported and not is_shape_only else [Use(node.kind, str(node))]
        outputs = [output.name for output in node.outputs]
        outputs += node.inputs[:1] if _changes_first_input(node) else []
        blocks = [node.subgraph] if node.subgraph else node.blocks
        nested = [self._described(inner) for block in blocks for inner in block.nodes]
        role = _ROLES.get(node.kind, "computing")
        return SourceNode(
            node.name,
            node.kind,
            str(node),
            node.inputs,
            outputs,
            unsupported,
            role,
            is_shape_only,
            nested,
        )

    def _emit(self, node: Node, names: Sequence[str]) -> dict[str, Any]:
        arguments = [self.scope[name] for name in node.inputs]
        if node.subgraph:
            results = self._block(node.subgraph, arguments, node.inputs)
        elif node.kind in CONTROL_FLOW:
            results = (self._if if node.kind == "prim::If" else self._loop)(node, arguments)
        else:
            with concerning(node):
                results = self._call(node, arguments)
        require(len(results) == len(node.outputs), f"{node}: it gives {len(results)} result(s)")
        return dict(zip(names, results + arguments[:1], strict=False))

    def _call(self, node: Node, arguments: list[Any]) -> list[Any]:
        if _changes_first_input(node):
            require(
                not self.b.is_stored(arguments[0]),
                "it changes a list or a dict that the model stores, so runs could differ",
            )
            require(
                all(arguments[0] is not other for other in self._possible_aliases),
                "which list or dict it changes depends on a tensor's values; change a copy",
            )
        self.b.node = node
        result = call(self.b, node.kind, arguments)
        gives_several = len(node.outputs) > 1 or node.kind.endswith(("Unpack", "Chunk"))
        if gives_several and isinstance(result, list | tuple):
            return list(result)
        return [result] if node.outputs else []

    def _block(self, block: Block, arguments: Sequence[Any], sources: Sequence[str]) -> list[Any]:
        """`sources` are the names under which the last arguments were known."""
        names = [parameter.name for parameter in block.parameters]
        require(len(names) == len(arguments), f"a block takes {len(names)} values")
        self.scope |= zip(names, arguments, strict=True)
        for parameter, source in zip(reversed(names), reversed(sources), strict=False):
            self.b.walk.bind(parameter, source)
        for node in block.nodes:
            self.run(node)
        self.b.walk.read(block.results)
        return [self.scope[name] for name in block.results]

    def _loop(self, node: Node, arguments: list[Any]) -> list[Any]:
        require(len(arguments) >= 2 and len(node.blocks) == 1, f"{node}: it is malformed")
        (most, goes_on, *carried), sources = arguments, node.inputs[2:]
        # A loop that may end early counts only as far as it has come.
        is_counted = node.blocks[0].results[:1] == node.inputs[1:2]
        outer, done = self._iterations, 0
        while True:
            most = most if is_fixed(most) else int(most)
            is_static = isinstance(most, int) and isinstance(goes_on, bool)
            require(is_static, f"{node}: how often it runs depends on a tensor's values")
            if done >= most or not goes_on:
                return carried
            with concerning(node):
                self._iterations = len(unrolled(outer * (most if is_counted else done + 1)))
            try:
                results = self._block(node.blocks[0], [done, *carried], sources)
            finally:
                self._iterations = outer
            require(results, f"{node}: it is malformed")
            (goes_on, *carried), sources, done = results, node.blocks[0].results[1:], done + 1

    def _if(self, node: Node, arguments: list[Any]) -> list[Any]:
        counts = [len(block.results) for block in node.blocks]
        match arguments, counts:
            case [bool(holds)], [_, _]:
                return self._block(node.blocks[not holds], [], [])
            case [Number(condition)], [then, otherwise] if then == otherwise:
                return self.b.branch(
                    condition,
                    partial(self._arm, node),
                    lambda x, *arms: list(map(partial(self._merged, node, x), *arms)),
                )
        raise NetkilnError(f"{node}: expected a boolean and two branches")

    def _arm(self, node: Node, holds: bool) -> list[Any]:
        containers = [(x, copy.copy(x)) for x in self.scope.values() if isinstance(x, list | dict)]
        results = self._block(node.blocks[not holds], [], [])
        is_pure = all(now == before for now, before in containers)
        require(is_pure, f"{node}: whether it changes a list depends on a tensor's values")
        return results

    def _merged(self, node: Node, condition: Value, then: Any, otherwise: Any) -> Any:
        is_equal = isinstance(then, int | float | str | Expression) and repr(then) == repr(
            otherwise
        )
        if is_equal or then is otherwise or UNINITIALIZED in (then, otherwise):
            return otherwise if then is UNINITIALIZED else then
        merge = partial(self._merged, node, condition)
        are_numbers = all(
            isinstance(x, int | float | Expression | Number) for x in (then, otherwise)
        )
        match then, otherwise:
            case Tensor(spec=spec, encoding=encoding), Tensor() if (
                str(spec) == str(otherwise.spec) and encoding == otherwise.encoding
            ):
                selected = self.b.select(condition, then.value, otherwise.value)
                return Tensor.possible_view(selected, [then, otherwise], then.encoding)
            case tuple(), tuple() if len(then) == len(otherwise):
                return tuple(map(merge, then, otherwise))
            case list(), list() if len(then) == len(otherwise):
                return self._either(then, otherwise, list(map(merge, then, otherwise)))
            case dict(), dict() if list(then) == list(otherwise):
                return self._either(
                    then, otherwise, {k: merge(then[k], otherwise[k]) for k in then}
                )
            case _ if are_numbers and result_type(then) == result_type(otherwise):
                dtype = np.dtype(np.float64) if is_float(own := result_type(then)) else own
                arms = (converted(self.b, arm, dtype) for arm in (then, otherwise))
                return self.b.number(self.b.select(condition, *arms))
        return Unavailable(
            f"{node} gives {then!r:.60} or {otherwise!r:.60}, {depending_on(condition)}"
        )

    def _either(self, then: object, otherwise: object, merged: object) -> object:
        self._possible_aliases += then, otherwise, merged
        return merged
