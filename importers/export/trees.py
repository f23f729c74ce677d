"""How the flat inputs and outputs of a graph nest in the arguments and the result of `forward`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from netkiln.support import NetkilnError

KeyPath: TypeAlias = tuple[str | int, ...]


def from_json(text: str | bytes) -> Any:
    """JSON can spell half of a surrogate pair, which no name in MLIR can hold."""
    return json.loads(json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace"))


def leaf_paths(tree: str, named_tuples: Any) -> list[KeyPath]:
    """Of a `TreeSpec` in JSON."""
    match _decoded(tree):
        case [1, root]:
            return list(_paths(root, named_tuples))
    raise NetkilnError("the nesting of its inputs or outputs is malformed")


def argument_paths(paths: Sequence[KeyPath], names: Sequence[str]) -> list[KeyPath]:
    """The root is a pair of positional and keyword arguments. The results start with a name."""
    by_position = dict[str | int, str | int](enumerate(names))
    return [(*(by_position.get(key, key) for key in path[1:2]), *path[2:]) for path in paths]


def output_name(path: KeyPath) -> str:
    is_named = bool(path) and isinstance(path[0], str)
    return ".".join(map(str, path if is_named else ("output", *path)))


def _paths(node: Any, named_tuples: Any) -> Iterator[KeyPath]:
    match node:
        case {"type": None}:
            yield ()
        case {"context": context, "children_spec": list(children)}:
            keys = _keys(context, named_tuples)
            for at, child in enumerate(children):
                key = keys[at] if len(keys) == len(children) else at
                own = key if isinstance(key, int) else str(key)
                yield from ((own, *path) for path in _paths(child, named_tuples))
        case _:
            raise NetkilnError("the nesting of its inputs or outputs is malformed")


def _keys(context: Any, named_tuples: Any) -> list[Any]:
    """Of a named tuple, a dataclass, a defaultdict or another dict."""
    match named_tuples.get(str(context)) or _decoded(context):
        case {"field_names": list(keys)} | [list(keys), list()] | {"dict_context": list(keys)}:
            return keys
        case list(keys):
            return keys
    return []


def _decoded(text: Any) -> Any:
    """A class may write its context in any way."""
    with suppress(TypeError, ValueError):
        return from_json(text)
    return text
