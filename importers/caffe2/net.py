"""A net as a list of operators over named blobs, and which blobs flow where."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self


@dataclass(frozen=True, eq=False)
class Operator:
    proto: Any
    position: int

    @property
    def type(self) -> str:
        return str(self.proto.type)

    @cached_property
    def inputs(self) -> list[str]:
        return list(map(str, self.proto.input))

    @cached_property
    def outputs(self) -> list[str]:
        return list(map(str, self.proto.output))

    @cached_property
    def branches(self) -> dict[str, Net]:
        """The nets in its arguments."""
        return {arg.name: Net.from_proto(arg.n) for arg in self.proto.arg if arg.HasField("n")}

    @property
    def name(self) -> str:
        """Operators are rarely named, so most go by what they write."""
        return str(self.proto.name or next(iter(self.outputs), self.type))

    def __str__(self) -> str:
        return f"operator {self.position} ({self.type} {self.name!r})"

    @cached_property
    def reads(self) -> list[str]:
        return [*self.inputs, *(b for net in self.branches.values() for b in net.free_blobs())]

    @cached_property
    def may_write(self) -> set[str]:
        return set(self.outputs).union(*(net.written() for net in self.branches.values()))

    @cached_property
    def always_writes(self) -> set[str]:
        if not self.branches:
            return set(self.outputs)
        arms = [
            set().union(*(op.always_writes for op in n.operators)) for n in self.branches.values()
        ]
        return set.intersection(*arms) if len(arms) > 1 else set()


@dataclass(frozen=True)
class Net:
    operators: tuple[Operator, ...] = ()
    external_inputs: tuple[str, ...] = ()
    external_outputs: tuple[str, ...] = ()
    arguments: tuple[Any, ...] = ()

    @classmethod
    def from_proto(cls, proto: Any) -> Self:
        numbered = (Operator(op, position) for position, op in enumerate(proto.op))
        return cls(
            tuple(op for op in numbered if op.type != "Free"),  # "writes" the blob that it releases
            tuple(map(str, proto.external_input)),
            tuple(map(str, proto.external_output)),
            tuple(proto.arg),
        )

    def walk(self) -> Iterator[Operator]:
        """Every operator, those in branches too."""
        for op in self.operators:
            yield op
            for net in op.branches.values():
                yield from net.walk()

    def written(self) -> set[str]:
        return set().union(*(op.may_write for op in self.operators))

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

    def unread_results(self) -> dict[str, Operator]:
        """The blobs whose last value nothing reads, each with its writer."""
        unread: dict[str, Operator] = {}
        for op in self.operators:
            for name in op.reads:
                unread.pop(name, None)
            unread |= dict.fromkeys(op.outputs, op)
        return unread

    def needed_for(self, blobs: Iterable[str]) -> Self:
        """Only the operators on which the last values of `blobs` depend."""
        live, needed = set(blobs), []
        for op in reversed(self.operators):
            if not live.isdisjoint(op.may_write):
                needed.append(op)
                live -= op.always_writes
                live.update(op.reads)
        return replace(self, operators=tuple(reversed(needed)))
