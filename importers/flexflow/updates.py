"""Makes in-place updates explicit. The text lists them as if they left their input alone."""

from collections import defaultdict
from dataclasses import replace

from netkiln.importers.flexflow.graph import IDENTITIES, MOVES, Graph, Line
from netkiln.importers.flexflow.registry import HANDLERS
from netkiln.importers.flexflow.settings import Settings, how_to_set
from netkiln.support import NetkilnError

# Their results may share memory with their input.
_VIEWS = MOVES | {"FLOAT", "GETATTR", "TO", "TYPE_AS"}
_WITH_INPLACE_FLAG = frozenset({"RELU", "ELU"})


def with_explicit_updates(graph: Graph, settings: Settings) -> Graph:
    """Redirects each read of an overwritten tensor to the node that overwrote it."""
    memory = _Memory(graph)
    lines = {}
    for line in graph.lines.values():
        lines[line.name] = memory.redirected(line)
        if line.inputs and _is_in_place(line, settings, matters=memory.is_read_after(line)):
            memory.overwrite(line)
        else:
            memory.define(line)
    return Graph(graph.form, lines, memory.redirected(graph.output))


def _is_in_place(line: Line, settings: Settings, *, matters: bool) -> bool:
    """A method such as `add_` shows in the name. `inplace=True` leaves no trace."""
    if line.op not in HANDLERS or "inplace" not in HANDLERS[line.op].settings:
        return False
    named = line.stem.endswith("_")
    in_doubt = matters and not named and line.op in _WITH_INPLACE_FLAG
    return bool(settings.get(line.name, "inplace", named, in_doubt=in_doubt))


class _Memory:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._tensor: dict[str, str] = {}  # the first name of the same tensor
        self._storage: dict[str, str] = {}  # the first name of the same memory
        self._last_read: dict[str, int] = defaultdict(int)  # by storage
        self._writer: dict[str, Line] = {}  # the latest, by storage
        self._defined: dict[str, int] = {}  # in order

    def define(self, line: Line, *, in_place: bool = False) -> None:
        name, source = line.name, line.inputs[0] if line.inputs else None
        same = in_place or line.op in IDENTITIES
        shares = same or (line.op in _VIEWS and line.fields != ("shape",))
        self._tensor[name] = self._tensor[source] if source and same else name
        self._storage[name] = storage = self._storage[source] if source and shares else name
        self._defined[name] = len(self._defined)
        reads = (reader.number for reader in self._graph.readers(name))
        self._last_read[storage] = max([self._last_read[storage], *reads])

    def is_read_after(self, line: Line) -> bool:
        return self._last_read[self._storage[line.inputs[0]]] > line.number

    def overwrite(self, line: Line) -> None:
        self._writer[self._storage[line.inputs[0]]] = line
        self.define(line, in_place=True)

    def redirected(self, line: Line) -> Line:
        latest = {name: self._writer.get(self._storage[name]) for name in line.mentions}
        order = self._defined
        writers = {name: w for name, w in latest.items() if w and order[w.name] > order[name]}
        for name, writer in writers.items():
            if self._tensor[name] != self._tensor[writer.name]:
                raise NetkilnError(
                    f"{line}: it reads {name!r}, which {writer.name!r} may have changed through a "
                    f"view. If it did not, set {how_to_set(writer.name, 'inplace', False)}"
                )
        return replace(line, updated={name: writer.name for name, writer in writers.items()})
