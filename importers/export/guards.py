"""The conditions on sizes under which the model's Python took the path that was exported.

They are Python's source, which is parsed and never evaluated by Python.
"""

import ast
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.export.builder import ExportBuilder
from netkiln.importers.export.expressions import size_of, syntax_of
from netkiln.importers.export.graph import Exported
from netkiln.importers.export.registry import call
from netkiln.support import NetkilnError, concerning

_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.USub: "neg"},
    **{ast.FloorDiv: "floordiv", ast.Mod: "remainder", ast.Pow: "_operator::pow"},
    **{ast.Eq: "_operator::eq", ast.Lt: "_operator::lt", ast.Gt: "_operator::gt"},
    **{ast.NotEq: "_operator::ne", ast.LtE: "_operator::le", ast.GtE: "_operator::ge"},
    **{ast.And: "__and__", ast.Or: "__or__", ast.Not: "__not__"},
}
_FUNCTIONS = {
    **dict.fromkeys(("min", "torch.sym_min"), "prim::min"),
    **dict.fromkeys(("max", "torch.sym_max"), "prim::max"),
    **dict.fromkeys(("int", "math.trunc", "torch.sym_int"), "Int"),
    **dict.fromkeys(("float", "torch.sym_float"), "Float"),
    **dict.fromkeys(("math.sqrt", "torch._sym_sqrt"), "sqrt"),
    **{"abs": "prim::abs", "round": "round", "math.floor": "floor", "math.ceil": "ceil"},
}


class _IrrelevantError(Exception):
    """The guard is about memory, or about an argument that the compiled model does not take."""


class Guards:
    def __init__(self, b: ExportBuilder, exported: Exported, data: Mapping[str, Any]) -> None:
        self._b, self._exported, self._data = b, exported, data
        self._arguments = {_joined(x.path): data[x.name] for x in exported.inputs if x.name in data}

    def insist(self) -> None:
        for guard in self._exported.guards:
            self._insist_on(guard)
        for name, declared in self._exported.integers.items():
            if name in self._data:
                self._insist_on_range(name, str(size_of(declared)))

    def _insist_on_range(self, name: str, declared: str) -> None:
        """Of an integer argument, which unlike a size is traced for 0 and 1 too."""
        least, most = self._exported.ranges.get(declared, (None, None))
        for comparison, bound, words in ("ge", least, "at least"), ("le", most, "at most"):
            if bound is not None:
                holds = call(self._b, comparison, [self._data[name], bound])
                self._b.insist(holds, f"it was exported only for {name!r} of {words} {bound}")

    def _insist_on(self, guard: str) -> None:
        with concerning(f"its guard {guard!r:.200}"):
            syntax = syntax_of(guard)
            try:
                holds = self._computed(syntax)
            except _IrrelevantError:
                return
        self._b.insist(holds, f"it was exported only for {ast.unparse(syntax):.200}")

    def _computed(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number) | float(number)):
                return number
            case ast.UnaryOp(how, operand) if type(how) in _OPERATORS:
                return self._applied(_OPERATORS[type(how)], [operand])
            case ast.BinOp(lhs, how, rhs) | ast.Compare(lhs, [how], [rhs]) if (
                type(how) in _OPERATORS
            ):
                return self._applied(_OPERATORS[type(how)], [lhs, rhs])
            case ast.Compare(first, [how, *later], [second, *rest]) if later:
                halves = ast.Compare(first, [how], [second]), ast.Compare(second, later, rest)
                return self._applied("__and__", halves)
            case ast.BoolOp(how, parts):
                return self._applied(_OPERATORS[type(how)], parts)
            case ast.Call(callee, [_, *_] as operands) if ast.unparse(callee) in _FUNCTIONS:
                return self._applied(_FUNCTIONS[ast.unparse(callee)], operands)
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
                return call(self._b, "size", [self._argument(tensor), axis])
        if isinstance(number := self._argument(node), Tensor):
            raise NetkilnError("it takes a tensor for a number")
        return number

    def _applied(self, kind: str, operands: Sequence[ast.expr]) -> Any:
        first, *others = map(self._computed, operands)
        if not others:
            return call(self._b, kind, [first])
        return functools.reduce(lambda x, y: call(self._b, kind, [x, y]), others, first)

    def _argument(self, node: ast.expr) -> Any:
        """One of `*args` has the name `args_0`, and one of `**kwargs` has its key."""
        path = _path_of(node)
        for name in _joined(path), _joined(path[1:]):
            if name in self._arguments:
                return self._arguments[name]
        raise _IrrelevantError


def _path_of(node: ast.expr) -> tuple[object, ...]:
    match node:
        case ast.Name("L"):
            return ()
        case ast.Call(ast.Attribute(_, "stride" | "storage_offset")):
            raise _IrrelevantError
        case ast.Subscript(whole, ast.Constant(key)) | ast.Attribute(whole, key):
            return *_path_of(whole), key
    raise NetkilnError(f"netkiln cannot compute {ast.unparse(node)!r:.80}")


def _joined(path: Sequence[object]) -> str:
    return "_".join(map(str, path))
