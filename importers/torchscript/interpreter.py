"""Runs a graph over symbolic tensors. Everything else is an ordinary Python value."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from netkiln.importers.aten.promotion import Number
from netkiln.importers.aten.registry import call, has_only_shape_rule, is_known
from netkiln.importers.branching import known_truth
from netkiln.importers.torchscript.branches import branch
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.importers.torchscript.graph import Block, Node
from netkiln.importers.torchscript.lists import Run, is_number
from netkiln.importers.torchscript.loops import Loop, MisfitError, Rolling
from netkiln.importers.unavailable import Unavailable
from netkiln.importers.walk import Role, SourceNode, Use
from netkiln.support import NetkilnError, concerning, require
from netkiln.support.limits import MOST_STEPS, unrolled

CONTROL_FLOW = "prim::If", "prim::Loop"
_MOST_UNROLLED_BY_CHOICE = 64

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("prim::Constant", "prim::GetAttr"), "stored"),
    **{f"prim::{kind}Construct": "packing" for kind in ("List", "Tuple", "Dict")},
}
_CONTAINER_UPDATES = (
    "append",
    "extend",
    "insert",
    "pop",
    "reverse",
    "_set_item",
    "Delete",
    "update",
    "clear",
)
_ONLY_ADDING = "aten::append", "aten::extend", "aten::add_"


def _changes_first_input(node: Node) -> bool:
    name = node.kind.removeprefix("aten::")
    return bool(node.inputs) and (name in _CONTAINER_UPDATES or bool(re.search("[^_]_$", name)))


class Interpreter:
    def __init__(self, b: ScriptBuilder, rolling: Rolling) -> None:
        self.b = b
        self.scope: dict[str, Any] = {}
        self._rolling = rolling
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
            self.b.check_changeable(arguments[0])
        for items in arguments[node.kind in _ONLY_ADDING :]:
            for run in items if isinstance(items, list) else ():
                if isinstance(run, Run):
                    run.is_read = True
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

    def _reachable(self, node: Node) -> list[Any]:
        """The data from outside that its blocks name."""
        return [self.scope[name] for name in node.free_names if name in self.scope]

    def _if(self, node: Node, arguments: list[Any]) -> list[Any]:
        def arm(holds: bool) -> list[Any]:
            return self._block(node.blocks[not holds], [], [])

        match arguments, [len(block.results) for block in node.blocks]:
            case [bool(holds)], [_, _]:
                return arm(holds)
            case [Number(condition)], [then, otherwise] if then == otherwise:
                if (known := known_truth(self.b, condition)) is not None:
                    return arm(known)
                raises = any(inner.kind == "prim::RaiseException" for inner in node.blocks[1].nodes)
                return branch(self.b, condition, arm, self._reachable(node), first=not raises)
            case [Unavailable(reason)], _:
                raise NetkilnError(f"{node}: {reason}")
        raise NetkilnError(f"{node}: expected a boolean and two branches")

    def _loop(self, node: Node, arguments: list[Any]) -> list[Any]:
        """Steps are unrolled for as long as it is known that they run, unless they are many."""
        counts = [len(block.results) + 1 for block in node.blocks]
        has_bounds = sum(map(is_number, arguments[:2])) == 2
        require(has_bounds and counts == [len(arguments)], f"{node}: it is malformed")
        (most, goes_on, *carried), done, is_peeled = arguments, 0, False
        # A loop that may end early counts only as far as it has come.
        is_counted = node.blocks[0].results[:1] == node.inputs[1:2]
        while True:
            is_fixed = isinstance(most, int) and isinstance(goes_on, bool)
            if goes_on is False or (isinstance(most, int) and done >= most):
                return carried
            steps = most if is_fixed and is_counted else done + 1
            if not is_fixed or self._is_worth_rolling(node, steps, carried):
                loop = self._remainder(node, done, most, goes_on)
                try:
                    carried = loop.emit(carried, self._reachable(node), is_strict=not is_peeled)
                except MisfitError as misfit:
                    is_peeled, steps = True, 1
                    self.b.insist(loop.runs, f"{node} must take a step, since otherwise {misfit}")
                else:
                    # Unrolled, it would have fixed sizes, which are faster and broadcast.
                    is_chosen = is_fixed and steps <= MOST_STEPS
                    require(not (is_chosen and loop.measures_sizes), f"{node}: its sizes vary")
                    return carried
            with self._repeating(node, steps):
                goes_on, *carried = self._step(node, done, carried, is_first=not done)
            done += 1

    def _is_worth_rolling(self, node: Node, steps: int, carried: list[Any]) -> bool:
        """A loop over constants is better computed once, by unrolling it."""
        if steps <= _MOST_UNROLLED_BY_CHOICE or not self._rolling.allows(node):
            return False
        with self.b.watching(*carried, *self._reachable(node)) as snapshot:
            if all(tensor.memory.value.constant is not None for tensor in snapshot.tensors):
                return False
        if steps <= MOST_STEPS:
            self._rolling.note(node)
        return True

    def _remainder(self, node: Node, done: int, most: Any, goes_on: Any) -> Loop:
        def body(number: Any, carried: Sequence[Any]) -> list[Any]:
            number = call(self.b, "add", [number, done]) if done else number
            return self._step(node, number, carried, is_first=not done)

        is_endless = isinstance(most, int) and most == np.iinfo(np.int64).max
        count = None if is_endless else call(self.b, "sub", [most, done]) if done else most
        return Loop(self.b, body, count, goes_on)

    def _step(
        self, node: Node, number: Any, carried: Sequence[Any], *, is_first: bool
    ) -> list[Any]:
        sources = node.inputs[2:] if is_first else node.blocks[0].results[1:]
        return self._block(node.blocks[0], [number, *carried], sources)

    @contextmanager
    def _repeating(self, node: Node, steps: int) -> Iterator[None]:
        with concerning(node):
            outer, self._iterations = self._iterations, len(unrolled(self._iterations * steps))
        try:
            yield
        finally:
            self._iterations = outer
