"""The walk over a model's nodes, which every importer takes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.dialect.bindings import ir
from netkiln.dialect.locations import node_location
from netkiln.importers.cuts import advise_cut
from netkiln.support import Array, NetkilnError
from netkiln.support.limits import MOST_NODES, check_limit, within_means
from netkiln.support.report import Status, UnsupportedOperator
from netkiln.support.sizes import strict_equality

T = TypeVar("T")
Role: TypeAlias = Literal["computing", "input", "output", "stored", "packing"]


class Use(NamedTuple):
    operator: str
    place: str


@dataclass(frozen=True, eq=False)
class SourceNode:
    """A node of any format.

    An "input" declares one, an "output" names one, a "stored" node gives weights or literals, and
    a "packing" one only collects its inputs.
    """

    name: str
    operator: str
    place: str  # as messages name it
    inputs: Sequence[str]
    outputs: Sequence[str]
    unsupported: Sequence[Use] = ()
    role: Role = "computing"
    has_shape_rule: bool = False  # although it is unsupported
    nested: Sequence["SourceNode"] = ()  # in its branches or its body

    def with_nested(self) -> Iterator["SourceNode"]:
        yield self
        for node in self.nested:
            yield from node.with_nested()


def tally(nodes: Iterable[SourceNode]) -> list[UnsupportedOperator]:
    places = defaultdict(list)
    for use in (use for node in nodes for use in node.unsupported):
        places[use.operator].append(use.place)
    return [UnsupportedOperator(operator, len(at), at[0]) for operator, at in places.items()]


class _UnknownError(Exception):
    """The node in progress needs a value that the walk has passed over."""


class Walk:
    """Emits each node under its name.

    It goes on past unsupported nodes and what depends on them, so as to name them all at once.
    """

    def __init__(self) -> None:
        self._unknown: set[str] = set()
        self._outermost: list[SourceNode] = []
        self._unsupported: dict[tuple[str, tuple[str, ...]], SourceNode] = {}
        self._without_tensors: set[str] = set()  # constants, sizes, lists and the like
        self._visits = self._depth = 0

    def check_supported(self, nodes: Iterable[SourceNode], remedy: str = "") -> None:
        """Takes the nodes outside any branch or loop, in order."""
        nodes = list(nodes)
        _refuse([x for node in nodes for x in node.with_nested()], remedy, advise_cut(nodes))

    def visit(self, node: SourceNode, emit: Callable[[], Mapping[str, T]]) -> Mapping[str, T]:
        """The node's results by name: none, if it is passed over."""
        self._visits += 1
        check_limit(self._visits, MOST_NODES, "nodes, with loops unrolled,")
        self._outermost += [node] * (not self._depth)
        status = self._obstacle(node)
        if status is None:
            self._depth += 1
            try:
                # What overflows becomes infinite, as in the original, and meets the same checks.
                with (
                    self._location(node),
                    within_means(),
                    np.errstate(all="ignore"),
                    strict_equality(),
                ):
                    results = emit()
            except _UnknownError:
                status = "unknown"
            else:
                self._unknown.difference_update(results)
                self._without_tensors.update(n for n, x in results.items() if not _is_tensor(x))
                return results
            finally:
                self._depth -= 1
        self._pass_over(node, status)
        return {}

    def define(self, values: Mapping[str, object]) -> None:
        """Announces values that no node computes, such as the inputs."""
        self._unknown.difference_update(values)

    def bind(self, parameter: str, argument: str) -> None:
        """Announces another name of a value."""
        self._unknown.discard(parameter)

    def knows(self, name: str) -> bool:
        return name not in self._unknown

    def read(self, names: Iterable[str]) -> None:
        """Adds to the inputs of the node in progress, which ends here if one is unknown."""
        if not self._unknown.isdisjoint(names):
            raise _UnknownError

    def read_weights(self, array: Array) -> None:
        """Announces weights that the node in progress takes from outside the graph."""

    def object_to(self, problem: str) -> None:
        """Refuses the node in progress, although its shapes are known."""
        raise NetkilnError(problem)

    def conclude(self, b: Builder, outputs: Iterable[str]) -> list[str]:
        """The outputs that are known."""
        self._refuse_unsupported()
        return [name for name in outputs if name not in self._unknown]

    def _refuse_unsupported(self) -> None:
        if self._unsupported:
            _refuse(self._unsupported.values(), advise_cut(self._outermost, self._without_tensors))

    def _obstacle(self, node: SourceNode) -> Status | None:
        if node.unsupported:
            return "unsupported"
        return None if self._unknown.isdisjoint(node.inputs) else "unknown"

    def _location(self, node: SourceNode) -> ir.Location:
        return node_location(node.name, node.operator)

    def _pass_over(self, node: SourceNode, status: Status) -> None:
        for inner in node.nested:
            self._pass_over(inner, "unsupported" if inner.unsupported else "unknown")
        self._unknown.update(node.outputs)
        if node.unsupported:
            self._unsupported[node.place, tuple(node.outputs)] = node


def _is_tensor(datum: object) -> bool:
    """Every importer's kind of tensor has a `spec`."""
    is_settled = isinstance(datum, Value) and (datum.constant is not None or datum.is_symbolic)
    return hasattr(datum, "spec") and not is_settled


def _refuse(nodes: Iterable[SourceNode], *remedies: str) -> None:
    if lines := "".join(f"\n  {operator}" for operator in tally(nodes)):
        remedy = " ".join(filter(None, remedies))
        raise NetkilnError(f"these operators are not supported:{lines}\n{remedy}".rstrip())
