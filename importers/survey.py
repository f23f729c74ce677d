"""A walk that goes on past every obstacle, and notes what it meets."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from netkiln.dialect import Builder, Op, Program
from netkiln.dialect.bindings import ir
from netkiln.dialect.families import family_of
from netkiln.dialect.interface import signature_of
from netkiln.importers.request import Imported
from netkiln.importers.walk import SourceNode, Walk, tally
from netkiln.support import Array, NetkilnError, TensorSpec
from netkiln.support.report import NodeReport, Report, Status, Tensors

T = TypeVar("T")


def settled(
    walk: Walk, settle: Callable[[], Program], attempt: Callable[[Walk], Program]
) -> Imported:
    """For an importer that learns from attempts of its own. A survey sees only one more."""
    if not isinstance(walk, Survey):
        return Imported(settle())
    with suppress(NetkilnError):  # the report says what is wrong
        settle()
    return Imported(attempt(walk))


class _Tensor(NamedTuple):
    name: str
    spec: TensorSpec | None
    is_stored: bool = False
    holder: str = ""  # the name that gives it as an output: its own, or that of its list


@dataclass
class _Notes:
    """On a node's first visit. The ops are those of all its visits, should it be in a loop."""

    location: ir.Location
    inputs: list[_Tensor]
    outputs: list[_Tensor] = field(default_factory=list)
    weights: list[Array] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    status: Status = "ok"
    reason: str = ""


class Survey(Walk):
    def __init__(self, skipped: Collection[str]) -> None:
        super().__init__()
        self._skipped = skipped
        self._tensors: dict[str, list[_Tensor]] = {}  # a name may stand for a list, or a number
        self._notes: dict[SourceNode, _Notes] = {}
        self._in_progress: list[_Notes] = []
        self._finished: dict[SourceNode, NodeReport | None] = {}
        self._outputs: list[_Tensor] = []

    def check_supported(self, nodes: Iterable[SourceNode], remedy: str = "") -> None:
        """The report names them instead."""

    def _refuse_unsupported(self) -> None:
        """Likewise."""

    def visit(self, node: SourceNode, emit: Callable[[], Mapping[str, T]]) -> Mapping[str, T]:
        notes = self._notes_on(node)
        self._in_progress.append(notes)
        try:
            results = super().visit(node, emit)
        except NetkilnError as error:
            if node.role == "input":
                raise
            self.object_to(str(error))
            self._pass_over(node, "refused")
            return {}
        finally:
            self._in_progress.pop()
        if self._unknown.isdisjoint(node.outputs):
            self._finish(node, _named_tensors(results, is_stored=node.role == "stored"))
        return results

    def define(self, values: Mapping[str, object]) -> None:
        super().define(values)
        self._tensors |= _named_tensors(values)

    def bind(self, parameter: str, argument: str) -> None:
        super().bind(parameter, argument)
        self._tensors[parameter] = self._behind([argument])

    def read(self, names: Iterable[str]) -> None:
        names = list(names)
        self._in_progress[-1].inputs += self._behind(names)
        super().read(names)

    def read_weights(self, array: Array) -> None:
        self._in_progress[-1].weights.append(array)

    def object_to(self, problem: str) -> None:
        self._in_progress[-1].status, self._in_progress[-1].reason = "refused", problem

    def conclude(self, b: Builder, outputs: Iterable[str]) -> list[str]:
        """Reads the ops now, before those that no known output needs are erased."""
        outputs = list(outputs)
        self._outputs = self._behind(outputs)
        owners = {str(notes.location): notes for notes in self._notes.values()}
        for operation in ir.InsertionPoint.current.block:
            if (notes := owners.get(str(operation.location))) and (op := b.read(operation)):
                notes.ops.append(op)
        cuts = self._cuts()
        self._finished = {x: _reported(x, self._notes[x], cuts[x]) for x in self._finished}
        return super().conclude(b, outputs)

    def report(self, imported: Imported) -> Report:
        weights = {k: x for notes in self._notes.values() for k, x in _weights(notes).items()}
        signature = signature_of(imported.program.main)
        shown = (t for t in self._outputs if not signature.state or t.name in signature.outputs)
        return Report(
            inputs=dict(signature.inputs),
            outputs={t.name: signature.outputs.get(t.name, t.spec) for t in shown},
            nodes=tuple(filter(None, self._finished.values())),
            parameters=sum(weight.size for weight in weights.values()),
            unsupported=tuple(tally(self._finished)),
            assumptions=imported.assumptions,
            requirements=tuple(map(str, signature.requirements)),
            weight_bytes=sum(weight.nbytes for weight in weights.values()),
        )

    def _cuts(self) -> dict[SourceNode, list[str]]:
        """A model is cut only outside branches and loops, and after the last write to a name."""
        writers = {
            tensor.holder: node
            for node in self._outermost
            if _is_listed(node, self._notes[node])
            for tensor in self._notes[node].outputs
            if tensor.holder
        }
        cuts = defaultdict(list)
        for name, node in writers.items():
            cuts[node].append(name)
        return cuts

    def _obstacle(self, node: SourceNode) -> Status | None:
        if node.operator in self._skipped:
            return "skipped"
        if node.has_shape_rule and self._unknown.isdisjoint(node.inputs):
            return None
        return super()._obstacle(node)

    def _location(self, node: SourceNode) -> ir.Location:
        return self._notes[node].location

    def _pass_over(self, node: SourceNode, status: Status) -> None:
        super()._pass_over(node, status)
        if node not in self._finished:
            self._notes_on(node).status = status
        lost = {name: [_lost(node.outputs[0])] for name in node.outputs}
        if node.role != "packing":
            lost |= {name: [_lost(name)] for name in node.outputs if name not in node.inputs}
        self._finish(node, lost)

    def _notes_on(self, node: SourceNode) -> _Notes:
        if node not in self._notes:
            location = ir.Location.name(str(len(self._notes)))  # nodes' own names may repeat
            status: Status = "unsupported" if node.unsupported else "ok"
            self._notes[node] = _Notes(location, self._behind(node.inputs), status=status)
        return self._notes[node]

    def _finish(self, node: SourceNode, results: dict[str, list[_Tensor]]) -> None:
        if node.role == "packing":
            results = dict.fromkeys(results, self._behind(node.inputs))
        if node not in self._finished:
            self._notes[node].outputs = [t for tensors in results.values() for t in tensors]
            self._finished[node] = None
        self._tensors |= results

    def _behind(self, names: Iterable[str]) -> list[_Tensor]:
        return [tensor for name in names for tensor in self._tensors.get(name, ())]


def _named_tensors(
    values: Mapping[str, object], *, is_stored: bool = False
) -> dict[str, list[_Tensor]]:
    """A tensor that has been updated in place goes by its new name."""
    first_names = {id(datum): name for name, datum in reversed(list(values.items()))}
    tensors = {}
    for name, datum in values.items():
        first = first_names[id(datum)]
        holder = "" if _has_text(datum) else first
        tensors[name] = [_Tensor(*found, is_stored, holder) for found in _specs(first, datum)]
    return tensors


def _lost(name: str) -> _Tensor:
    return _Tensor(name, None, holder=name)


def _has_text(datum: object) -> bool:
    """A list with strings among its tensors cannot be an output."""
    if isinstance(datum, list | tuple | dict):
        return any(map(_has_text, datum.values() if isinstance(datum, dict) else datum))
    return isinstance(datum, str)


def _specs(name: str, datum: object) -> Iterator[tuple[str, TensorSpec]]:
    """Every importer's kind of tensor has a `spec`."""
    if isinstance(datum, list | tuple | dict):
        for key, item in datum.items() if isinstance(datum, dict) else enumerate(datum):
            yield from _specs(f"{name}[{key}]", item)
    elif isinstance(spec := getattr(datum, "spec", None), TensorSpec):
        yield name, spec


def _by_name(tensors: Iterable[_Tensor]) -> Tensors:
    return {tensor.name: tensor.spec for tensor in tensors}


def _weights(notes: _Notes) -> dict[object, Array | TensorSpec]:
    """By keys that count shared weights once. A tensor without axes is a setting."""
    stored = (tensor for tensor in notes.inputs if tensor.is_stored)
    arrays: dict[object, Array | TensorSpec] = {id(array): array for array in notes.weights}
    return arrays | {t.name: t.spec for t in stored if t.spec and t.spec.shape}


def _is_listed(node: SourceNode, notes: _Notes) -> bool:
    """Leaves out the bookkeeping: literals, lists and arithmetic on sizes."""
    is_bookkeeping = node.role != "computing" or not notes.outputs
    return not (is_bookkeeping and notes.status in ("ok", "unknown"))


def _reported(node: SourceNode, notes: _Notes, cuts: Iterable[str]) -> NodeReport | None:
    if not _is_listed(node, notes):
        return None
    return NodeReport(
        name=node.name,
        operator=node.operator,
        place=node.place,
        family=family_of(notes.ops) if notes.status == "ok" else "",
        status=notes.status,
        reason=notes.reason,
        inputs=_by_name(notes.inputs),
        outputs=_by_name(notes.outputs),
        parameters=sum(weight.size for weight in _weights(notes).values()),
        multiply_adds=sum(op.multiply_adds for op in notes.ops) if notes.status == "ok" else None,
        cuts=tuple(cuts),
    )
