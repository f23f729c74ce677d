"""Keeps PyTorch from running any of an archive's code while it opens it.

It would run `__setstate__` methods, the expressions that give default arguments and constants their
values, and, to find the shapes of a trace, the graph's own operators.
"""

import ast
import io
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from netkiln.importers.torchscript.packing import split_at_restorers
from netkiln.support import NetkilnError, concerning, require
from netkiln.support.files import accessing

_REMEDY = (
    "netkiln runs no code from a model; if you trust this one, save it again with "
    "torch.jit.freeze(torch.jit.load(path).eval()).save(new_path)"
)


class VettedArchive(NamedTuple):
    contents: io.BytesIO
    example_types: list[str | None]  # of a trace's arguments, as a graph prints them


def vetted(path: Path, given: bytes | None) -> VettedArchive:
    """A new archive of the members that were checked, since ZIP readers differ on odd files."""
    contents, examples = io.BytesIO(), list[str | None]()
    try:
        with (
            accessing(path, "read"),
            zipfile.ZipFile(path if given is None else io.BytesIO(given)) as original,
            zipfile.ZipFile(contents, "w") as copy,
        ):
            for name in dict.fromkeys(original.namelist()):
                member = original.read(name)
                if name.lower().endswith(".py"):
                    with concerning(name):
                        member = _vetted_source(member.decode(errors="replace")).encode()
                if name.endswith("/traced_inputs.pkl"):
                    examples = _example_types(member)
                elif not name.lower().endswith("/model.json"):  # it could name any member as code
                    copy.writestr(name, member)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise NetkilnError(f"it is damaged: {error}") from error
    contents.seek(0)
    return VettedArchive(contents, examples)


def _vetted_source(original: str) -> str:
    pieces = split_at_restorers(original)
    has_own = "__setstate__" in "".join(theirs for theirs, _ in pieces)
    require(not has_own, f"opening it would run its __setstate__. {_REMEDY}")
    source = "".join(theirs + ours for theirs, ours in pieces)
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        raise NetkilnError(f"it is not TorchScript: {error}") from error
    for node in ast.walk(tree):
        for value in _evaluated_on_loading(node):
            require(
                _is_literal(value),
                f"opening it would evaluate line {value.lineno}, which is no literal. {_REMEDY}",
            )
    return source


def _evaluated_on_loading(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.arguments():
            return [*node.defaults, *filter(None, node.kw_defaults)]
        case ast.ClassDef():
            return [x.value for x in node.body if isinstance(x, ast.AnnAssign) and x.value]
    return []


def _is_literal(value: ast.expr | None) -> bool:
    match value:
        case ast.Constant() | ast.Name() | ast.UnaryOp(ast.USub(), ast.Constant() | ast.Name()):
            return True
        case ast.Attribute(ast.Name("CONSTANTS")):
            return True
        case ast.Attribute():  # a member of an enumeration
            return all(map(str.isidentifier, steps := ast.unparse(value).split("."))) and (
                steps[0] == "__torch__"
            )
        case ast.Tuple(items) | ast.List(items):
            return all(map(_is_literal, items))
        case ast.Dict(keys, values):
            return all(map(_is_literal, [*keys, *values]))
        case ast.Call(ast.Attribute(ast.Name("torch"), "device"), [ast.Constant()], []):
            return True
        case ast.Call(ast.Name("annotate"), [_, inner], []):
            return _is_literal(inner)
    return False


class _TensorType(NamedTuple):
    printed: str


class _TypeUnpickler(pickle.Unpickler):
    """Imports nothing, and gives each tensor's type in its place."""

    def find_class(self, module: str, name: str) -> Any:
        if name.endswith("Storage"):
            return name.removesuffix("Storage")
        if name == "_rebuild_tensor_v2":
            return lambda element, _, sizes, *__: _TensorType(
                f"{element}({', '.join(str(int(size)) for size in sizes)})"
            )
        return lambda first=None, *_: first

    def persistent_load(self, storage: Any) -> Any:
        return storage[1]


def _example_types(pickled: bytes) -> list[str | None]:
    """Without them, the user is asked for shapes."""
    try:
        examples = _TypeUnpickler(io.BytesIO(pickled)).load()["forward"]
        return [x.printed if isinstance(x, _TensorType) else None for x in examples]
    except (pickle.UnpicklingError, AttributeError, EOFError, LookupError, TypeError, ValueError):
        return []
