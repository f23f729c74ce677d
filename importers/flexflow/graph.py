"""The lines of a `.ff` file, as data."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import EllipsisType
from typing import Literal, NamedTuple, TypeAlias

Form: TypeAlias = Literal["numeric", "comma", "semicolon"]
# A string is a bare word: for most operators, the name of a node.
Field: TypeAlias = (
    int | float | str | slice | EllipsisType | tuple["Field", ...] | list["Field"] | None
)

# These hand on their input itself, not a copy or a view of it.
IDENTITIES = frozenset({"DROPOUT", "IDENTITY"})
RESHAPES = IDENTITIES | {"CONTIGUOUS", "FLAT", "RESHAPE", "UNSQUEEZE", "VIEW"}
MOVES = RESHAPES | {"EXPAND", "GETITEM", "PERMUTE", "SPLIT", "TRANSPOSE"}
_WITH_KEYWORDS = frozenset({"CONV2D", "GETATTR", "TO"})


class NodeName(NamedTuple):
    """torch.fx makes a name unique by adding or raising a trailing number."""

    stem: str
    number: int  # -1 for none

    @classmethod
    def parse(cls, name: str) -> "NodeName":
        numbered = re.fullmatch(r"(.+)_([0-9]{1,9})", name)
        return cls(numbered[1], int(numbered[2])) if numbered else cls(name, -1)

    @classmethod
    def of_path(cls, path: str) -> "NodeName":
        """The name that torch.fx first tries for a module or a tensor, such as `layer1.0.conv1`."""
        name = re.sub("[^0-9a-z_]+", "_", re.sub("(?<=[a-z])(?=[A-Z])", "_", path).lower())
        return cls.parse(re.sub("^(?=[0-9])", "_", name))


@dataclass(frozen=True)
class Line:
    name: str
    op: str
    inputs: tuple[str, ...]
    fields: tuple[Field, ...]
    number: int
    updated: Mapping[str, str] = field(default_factory=dict)  # names overwritten in place, by what

    def __str__(self) -> str:
        return f"line {self.number}, node {self.name!r} ({self.op})"

    @property
    def stem(self) -> str:
        return NodeName.parse(self.name).stem

    @property
    def mentions(self) -> list[str]:
        """A field may name a node that the inputs omit."""
        return [*self.inputs, *(() if self.op in _WITH_KEYWORDS else _words(self.fields))]

    @property
    def reads(self) -> list[str]:
        return [self.updated.get(name, name) for name in self.mentions]


def _words(field: Field) -> Iterator[str]:
    if isinstance(field, str):
        yield field
    elif isinstance(field, slice):
        yield from _words((field.start, field.stop, field.step))
    elif isinstance(field, tuple | list):
        for item in field:
            yield from _words(item)


@dataclass(frozen=True)
class Graph:
    form: Form
    lines: dict[str, Line]  # in the order of execution, without the OUTPUT
    output: Line

    @cached_property
    def _readers(self) -> dict[str, list[Line]]:
        readers = defaultdict(list)
        for line in (*self.lines.values(), self.output):
            for name in dict.fromkeys(line.reads):
                readers[name].append(line)
        return readers

    def readers(self, name: str) -> list[Line]:
        return self._readers.get(name, [])

    def readers_beyond(self, name: str, passes: Iterable[str]) -> Iterator[Line]:
        """The lines that take a value first, directly or after operators among `passes`."""
        pending, passes = [name], set(passes)
        while pending:
            source = pending.pop()
            for line in self.readers(source):
                if line.reads[0] != source:
                    continue
                if line.op in passes:
                    pending.append(line.name)
                else:
                    yield line

    def needed_for(self, names: Iterable[str]) -> list[Line]:
        wanted = set(names)
        for line in reversed(self.lines.values()):
            if line.name in wanted:
                wanted.update(line.reads)
        return [line for line in self.lines.values() if line.name in wanted]
