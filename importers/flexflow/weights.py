"""Finds each node's tensors in a state_dict.

A node is named after its module, but torch.fx raises the trailing number of a name that is taken.
So the candidates are the modules with the node's stem, and shapes decide among them.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn, Protocol, TypeAlias

from netkiln.importers.flexflow.graph import Graph, Line, NodeName
from netkiln.importers.flexflow.settings import Settings, how_to_set
from netkiln.importers.seeding import drawn
from netkiln.support import Array, NetkilnError, Shape, TensorSpec, quoted

Tensors: TypeAlias = dict[str, Array]  # a module's, by the last part of their keys
Shapes: TypeAlias = Mapping[str, Shape]

_PARTS = ("weight", "bias", "running_mean", "running_var")
_WRAPPERS = ("module.", "_orig_mod.")  # of DataParallel and torch.compile


class Weights(Protocol):
    def module(self, line: Line, forms: Sequence[Shapes]) -> Tensors:
        """The tensors of a line's module, in one of the `forms`. An empty form allows none."""

    def tensor(self, line: Line, spec: Callable[[], TensorSpec], shape: Shape | None) -> Array:
        """A parameter or a buffer, with `shape` if that is known. `spec` is for drawing one."""

    def input_width(self, linear: Line) -> int | None:
        """What a LINEAR takes, if its weight tells before its input is known."""


class SeededWeights:
    def module(self, line: Line, forms: Sequence[Shapes]) -> Tensors:
        return {part: drawn(f"{line.name}.{part}", TensorSpec(s)) for part, s in forms[0].items()}

    def tensor(self, line: Line, spec: Callable[[], TensorSpec], shape: Shape | None) -> Array:
        return drawn(line.name, spec())

    def input_width(self, linear: Line) -> int | None:
        return None


class StoredWeights:
    def __init__(self, state_dict: Tensors, graph: Graph, settings: Settings) -> None:
        state_dict = _unwrapped(state_dict, graph)
        modules: dict[str, Tensors] = defaultdict(dict)
        for key, array in state_dict.items():
            path, _, part = key.rpartition(".")
            if part in _PARTS:
                modules[path][part] = array
        self._settings = settings
        self._modules = _Catalogue(modules)
        self._tensors = _Catalogue({key: {"tensor": array} for key, array in state_dict.items()})

    def module(self, line: Line, forms: Sequence[Shapes]) -> Tensors:
        return self._find(self._modules, line, forms.__contains__, _described(forms[0]))

    def tensor(self, line: Line, spec: Callable[[], TensorSpec], shape: Shape | None) -> Array:
        def fits(shapes: Shapes) -> bool:
            return bool(shapes) and shape in (None, shapes["tensor"])

        wanted = "a stored tensor" if shape is None else _described({"tensor": shape})
        return self._find(self._tensors, line, fits, wanted)["tensor"]

    def input_width(self, linear: Line) -> int | None:
        def fits(shapes: Shapes) -> bool:
            return len(weight := shapes.get("weight", ())) == 2 and weight[:1] == linear.fields[:1]

        paths = self._modules.best(linear, fits)
        if self._settings.is_given(linear.name, "weight"):
            paths = [self._modules.path_of(self._settings.get(linear.name, "weight"))]
        found = (shapes for shapes in map(self._modules.shapes, paths) if fits(shapes))
        widths = {shapes["weight"][1] for shapes in found}
        return widths.pop() if len(widths) == 1 else None

    def _find(
        self, catalogue: "_Catalogue", line: Line, fits: Callable[[Shapes], bool], wanted: str
    ) -> Tensors:
        if self._settings.is_given(line.name, "weight"):
            path = catalogue.path_of(self._settings.get(line.name, "weight"))
            if not fits(catalogue.shapes(path)):
                raise NetkilnError(f"it needs {wanted}, but was given {catalogue.describe(path)}")
            return catalogue.take(line, path)
        paths = catalogue.best(line, fits)
        if not paths and fits({}) and not catalogue.exact(line):
            paths = [None]
        if len(paths) != 1:
            _refuse(catalogue, line, paths, wanted)
        self._settings.get(line.name, "weight", paths[0], in_doubt=paths != catalogue.exact(line))
        return catalogue.take(line, paths[0])


class _Catalogue:
    """Groups of tensors by path. The path None stands for no tensors."""

    def __init__(self, entries: Mapping[str, Tensors]) -> None:
        self.entries = dict(entries)
        self._families: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self._takers: dict[str, Line] = {}
        for path in entries:
            stem, number = NodeName.of_path(path)
            self._families[stem].append((number, path))

    def path_of(self, given: str | None) -> str | None:
        """A user may give a module by the key of its weight."""
        return given if given is None or given in self.entries else given.removesuffix(".weight")

    def shapes(self, path: str | None) -> Shapes:
        if path is not None and path not in self.entries:
            raise NetkilnError(f"the weights have no {path!r}; they have {quoted(self.entries)}")
        return {part: array.shape for part, array in self.entries[path].items()} if path else {}

    def describe(self, path: str | None) -> str:
        return "no weights" if path is None else f"{path!r} with {_described(self.shapes(path))}"

    def exact(self, line: Line) -> list[str | None]:
        name = NodeName.parse(line.name)
        return [path for number, path in self._families[name.stem] if number == name.number]

    def candidates(self, line: Line) -> list[str | None]:
        """A first call has its module's number or a higher one. A further call may have any."""
        name = NodeName.parse(line.name)
        return [
            path
            for number, path in sorted(self._families[name.stem])
            if (self._takers[path].op == line.op if path in self._takers else number <= name.number)
        ]

    def best(self, line: Line, fits: Callable[[Shapes], bool]) -> list[str | None]:
        exact = [path for path in self.exact(line) if fits(self.shapes(path))]
        return exact or [path for path in self.candidates(line) if fits(self.shapes(path))]

    def take(self, line: Line, path: str | None) -> Tensors:
        if path is None:
            return {}
        self._takers[path] = line
        return self.entries[path]

    def takers(self, paths: Sequence[str | None]) -> list[str]:
        return [self._takers[path].name for path in paths if path in self._takers]


def _refuse(catalogue: _Catalogue, line: Line, fitting: list[str | None], wanted: str) -> NoReturn:
    if not catalogue.entries:
        raise NetkilnError(
            f"it needs {wanted}, and there are no weights; pass the state_dict as weights= "
            "(--weights), or draw them with weights=netkiln.SEEDED (--seeded)"
        )
    remedy = f"choose with {how_to_set(line.name, 'weight', fitting[-1] if fitting else 'PATH')}"
    if fitting:
        earlier = catalogue.takers(fitting)
        doubt = f". A second call renames later nodes, so check {quoted(earlier)} too"
        raise NetkilnError(
            f"its weights could be those of any of {quoted(map(str, fitting))}; {remedy}"
            + doubt * bool(earlier)
        )
    misfits = catalogue.exact(line) or catalogue.candidates(line)[-4:]
    found = "; ".join(map(catalogue.describe, misfits)) or f"none among {quoted(catalogue.entries)}"
    raise NetkilnError(
        f"it needs {wanted}, but its candidates are: {found}. To use others, {remedy}"
    )


def _described(shapes: Shapes) -> str:
    return ", ".join(f"{part} {shape}" for part, shape in sorted(shapes.items(), reverse=True))


def _unwrapped(state_dict: Tensors, graph: Graph) -> Tensors:
    """Drops the prefix of a wrapper that was saved but not traced."""
    for prefix in _WRAPPERS:
        traced = any(f"{name}_".startswith(prefix.replace(".", "_")) for name in graph.lines)
        if not traced and all(key.startswith(prefix) for key in state_dict):
            state_dict = {key.removeprefix(prefix): array for key, array in state_dict.items()}
    return state_dict
