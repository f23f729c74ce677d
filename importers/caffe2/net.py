"""A net as a list of operators over named blobs, and which blobs flow where."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

from google.protobuf import text_format

from netkiln.importers.caffe2.schema import NetDef
from netkiln.support import NetkilnError, require

_HOUSEKEEPING = "CreateScope", "Free"  # they "write" a workspace, and the blob that is released


@dataclass(frozen=True, eq=False)
class Operator:
    NET_ARGUMENTS: ClassVar[tuple[str, ...]] = ()

    proto: Any
    position: int
    nets: Mapping[str, Net] = field(default_factory=dict)  # empty ones for those that are absent
    results: tuple[str, ...] = ()  # what it must hand on of all that its nets write

    @staticmethod
    def from_proto(proto: Any, position: int) -> Operator:
        kind = _NESTING.get(proto.type, Operator)
        given = {arg.name: _net_in(arg) for arg in proto.arg if arg.name in kind.NET_ARGUMENTS}
        return kind(proto, position, dict.fromkeys(kind.NET_ARGUMENTS, Net()) | given)

    @property
    def type(self) -> str:
        return str(self.proto.type)

    @cached_property
    def inputs(self) -> list[str]:
        return list(map(str, self.proto.input))

    @cached_property
    def outputs(self) -> list[str]:
        return list(map(str, self.proto.output))

    @property
    def name(self) -> str:
        """Operators are rarely named, so most go by what they write."""
        return str(self.proto.name or next(iter(self.outputs), self.type))

    def __str__(self) -> str:
        return f"operator {self.position} ({self.type} {self.name!r})"

    def names(self, argument: str) -> list[str]:
        """The blobs that an argument lists, or the one that it names."""
        given = (arg.strings or [arg.s] for arg in self.proto.arg if arg.name == argument)
        return [str(name, errors="replace") for name in next(given, ()) if name]

    @cached_property
    def reads(self) -> list[str]:
        return self.inputs

    @cached_property
    def may_write(self) -> set[str]:
        return set(self.outputs)

    @cached_property
    def always_writes(self) -> set[str]:
        return self.may_write

    def needed_for(self, blobs: Set[str]) -> Self:
        """With only those operators in its nets on which `blobs` depend afterwards."""
        return self

    def _narrowed(self, blobs: Set[str], **nets: Net) -> Self:
        return replace(self, nets=nets, results=tuple(sorted(blobs & self.may_write)))


class _InPlace(Operator):
    """Its nets run in the workspace around it, whatever inputs and outputs it declares."""

    @cached_property
    def may_write(self) -> set[str]:
        return set().union(*(net.written() for net in self.nets.values()))


class If(_InPlace):
    NET_ARGUMENTS = "then_net", "else_net"

    @cached_property
    def reads(self) -> list[str]:
        return [*self.inputs[:1], *(name for n in self.nets.values() for name in n.free_blobs())]

    @cached_property
    def always_writes(self) -> set[str]:
        return set.intersection(*(net.always_written() for net in self.nets.values()))

    def needed_for(self, blobs: Set[str]) -> Self:
        return self._narrowed(blobs, **{arm: n.needed_for(blobs) for arm, n in self.nets.items()})


class While(_InPlace):
    """`cond_net` runs before each test of the first input."""

    NET_ARGUMENTS = "cond_net", "loop_net"

    @cached_property
    def reads(self) -> list[str]:
        later = *self.inputs[:1], *self.nets["loop_net"].free_blobs()
        return [
            *self.nets["cond_net"].free_blobs(),
            *(n for n in later if n not in self.always_writes),
        ]

    @cached_property
    def always_writes(self) -> set[str]:
        return self.nets["cond_net"].always_written()

    def needed_for(self, blobs: Set[str]) -> Self:
        """Its results are what it carries, so they include what a later step needs."""
        carried = set(blobs)
        while True:
            tested = carried.union(self.inputs[:1])
            test = self.nets["cond_net"].needed_for(tested)
            body = self.nets["loop_net"].needed_for(stepped := test.live_before(tested))
            if (earlier := body.live_before(stepped)) <= carried:
                return self._narrowed(carried, cond_net=test, loop_net=body)
            carried |= earlier


class Do(Operator):
    """Runs its net in a workspace of its own, which shares the blobs that it binds."""

    NET_ARGUMENTS = ("net",)

    @cached_property
    def bindings(self) -> dict[str, str]:
        """The outer name of each inner one. The last input and output are the workspace."""
        inner, outer = self.names("inner_blobs"), self.inputs[:-1] + self.outputs[:-1]
        places = next((arg.ints for arg in self.proto.arg if arg.name == "outer_blobs_idx"), ())
        fits = len(places) == len(inner) and all(0 <= at < len(outer) for at in places)
        require(fits, f"{self}: `inner_blobs` and `outer_blobs_idx` do not fit its blobs")
        return {name: outer[at] for name, at in zip(inner, places, strict=True)}

    def _outer(self, names: Iterable[str]) -> list[str]:
        return [self.bindings[name] for name in names if name in self.bindings]

    @cached_property
    def reads(self) -> list[str]:
        return self._outer(self.nets["net"].free_blobs())

    @cached_property
    def may_write(self) -> set[str]:
        return set(self._outer(self.nets["net"].written()))

    @cached_property
    def always_writes(self) -> set[str]:
        return set(self._outer(self.nets["net"].always_written()))

    def needed_for(self, blobs: Set[str]) -> Self:
        inner = (name for name, outer in self.bindings.items() if outer in blobs)
        return self._narrowed(blobs, net=self.nets["net"].needed_for(inner))


class RecurrentNetwork(Operator):
    """Its step net sees the workspace around it, and through links a row of each sequence."""

    NET_ARGUMENTS = ("step_net",)

    @property
    def timestep(self) -> str:
        return next(iter(self.names("timestep")), "timestep")

    @cached_property
    def reads(self) -> list[str]:
        own = {self.timestep, *self.names("link_internal"), *self.names("recurrent_states")}
        seen = *self.names("link_external"), *self.nets["step_net"].free_blobs()
        return list(dict.fromkeys([*self.inputs, *(name for name in seen if name not in own)]))

    @cached_property
    def may_write(self) -> set[str]:
        return set(self.names("alias_dst"))

    def needed_for(self, blobs: Set[str]) -> Self:
        seen_later = *self.names("link_internal"), *self.reads
        return self._narrowed(blobs, step_net=self.nets["step_net"].needed_for(seen_later))


_NESTING = {kind.__name__: kind for kind in (If, While, Do, RecurrentNetwork)}


def _net_in(argument: Any) -> Net:
    """Early models hold it as text."""
    if argument.HasField("n"):
        return Net.from_proto(argument.n)
    try:
        return Net.from_proto(text_format.Parse(str(argument.s, errors="replace"), NetDef()))
    except (text_format.ParseError, RecursionError) as error:
        raise NetkilnError(f"the argument {argument.name!r} is no net: {error!s:.300}") from error


@dataclass(frozen=True)
class Net:
    operators: tuple[Operator, ...] = ()
    external_inputs: tuple[str, ...] = ()
    external_outputs: tuple[str, ...] = ()
    arguments: tuple[Any, ...] = ()

    @classmethod
    def from_proto(cls, proto: Any) -> Self:
        numbered = [Operator.from_proto(op, position) for position, op in enumerate(proto.op)]
        scopes = {name for op in numbered if op.type == "CreateScope" for name in op.outputs}
        return cls(
            tuple(op for op in numbered if op.type not in _HOUSEKEEPING),
            tuple(map(str, proto.external_input)),
            tuple(name for name in map(str, proto.external_output) if name not in scopes),
            tuple(proto.arg),
        )

    def walk(self) -> Iterator[Operator]:
        """Every operator, those in nested nets too."""
        for op in self.operators:
            yield op
            for net in op.nets.values():
                yield from net.walk()

    def written(self) -> set[str]:
        return set().union(*(op.may_write for op in self.operators))

    def always_written(self) -> set[str]:
        return set().union(*(op.always_writes for op in self.operators))

    def free_blobs(self) -> dict[str, Operator]:
        """The blobs that are read before they are written, each with its first reader."""
        free: dict[str, Operator] = {}
        written: set[str] = set()
        for op in self.operators:
            for name in op.reads:
                if name not in written:
                    free.setdefault(name, op)
            written |= op.always_writes
        return free

    def live_before(self, blobs: Set[str]) -> set[str]:
        """The blobs whose values it may read, or leave as they are in `blobs`."""
        return {*self.free_blobs(), *(blobs - self.always_written())}

    def unread_results(self) -> dict[str, Operator]:
        """The blobs whose last value nothing reads, each with its writer."""
        unread: dict[str, Operator] = {}
        for op in self.operators:
            for name in op.reads:
                unread.pop(name, None)
            unread |= {name: op for name in op.outputs if name in op.may_write}
        return unread

    def needed_for(self, blobs: Iterable[str]) -> Self:
        """Only the operators on which the last values of `blobs` depend."""
        live, needed = set(blobs), []
        for op in reversed(self.operators):
            if not live.isdisjoint(op.may_write):
                needed.append(op := op.needed_for(live))
                live -= op.always_writes
                live.update(op.reads)
        return replace(self, operators=tuple(reversed(needed)))
