"""Types and constants, as a graph prints them."""

import ast
import itertools
import re
from typing import Any

import numpy as np

from netkiln.importers.aten.dtypes import DTYPES_BY_NAME
from netkiln.support import Array, DType, NetkilnError, TensorSpec, is_float, require

_NUMBER = r"-?(?:\d++\.?\d*+(?:e[-+]?\d+)?|inf|nan)"
_ELIDED = "compile the .pt archive, or print the graph before freezing it and give its weights"


def is_tensor_type(type: str) -> bool:
    return bool(re.fullmatch(r"Tensor|[A-Z]\w*\([^()]*\)", type)) and "Dict" not in type


def declared_dtype(type: str) -> DType | None:
    return DTYPES_BY_NAME.get(type.partition("(")[0])


def declared_spec(type: str) -> TensorSpec | None:
    """Of a type with every size, as in `Float(2, 3, strides=[3, 1], device=cpu)`."""
    found = re.fullmatch(r"\w+\(((?:\d++(?::\d++)?(?:, )?)*+)(?:\w+=[^()]*)?\)", type)
    dtype = declared_dtype(type)
    if found is None or dtype is None:
        return None
    return TensorSpec(map(int, re.findall(r"(?<![:\d])\d+", found[1])), dtype)


def declared_sizes(type: str) -> list[int | None]:
    """Of a type that may leave some open, as in `Float(*, 3, device=cpu)`."""
    items = (item.strip() for item in type.partition("(")[2].removesuffix(")").split(","))
    axes = itertools.takewhile(lambda item: item and "=" not in item, items)
    sizes = (axis.partition(":")[0] for axis in axes)  # a stride may follow
    return [int(size) if size.isdecimal() else None for size in sizes]


def constant(text: str, type: str) -> Any:
    """A tensor comes as an array."""
    require("<Tensor>" not in text, f"the text has <Tensor> in place of its values; {_ELIDED}")
    try:
        if is_tensor_type(type):
            return _tensor(text, type)
        return _typed(_evaluated(ast.parse(text.strip(), mode="eval").body), type.rstrip("?"))
    except (ValueError, SyntaxError, TypeError, OverflowError) as error:
        raise NetkilnError(f"cannot read {text[:80]!r} as a constant of type {type}") from error


def _evaluated(tree: ast.expr) -> Any:
    match tree:
        case ast.Name("inf" | "nan" as name):
            return float(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluated(operand)
        case ast.List(items):
            return list(map(_evaluated, items))
        case ast.Tuple(items):
            return tuple(map(_evaluated, items))
        case ast.Call(ast.Name("annotate"), [_, value]):
            return _evaluated(value)
    return ast.literal_eval(tree)


def _typed(value: Any, type: str) -> Any:
    """Booleans and whole floats are printed like integers."""
    if type.endswith("[]") and isinstance(value, list):
        return [_typed(item, type[:-2]) for item in value]
    if value is not None and type in ("bool", "float"):
        return bool(value) if type == "bool" else float(value)
    return value


def _tensor(text: str, type: str) -> Array:
    """A lone number has six digits. Others have four decimals, unless all of them are whole."""
    found = re.fullmatch(r"(.*?)\[ *CPU(\w+)Type\{([\d,]*)\} *\]", text.strip())
    body, name, sizes = found.groups() if found else (text.strip().strip("{}"), "", "")
    body = re.sub(r"\([\d,.]+\) =|Columns \d+ to \d+", "", body)
    factor, _, body = body.rpartition("*")
    numbers = body.split()
    if not all(re.fullmatch(_NUMBER, number) for number in numbers):
        raise ValueError(text)
    shape = [int(n) for n in sizes.split(",") if n]
    dtype = declared_dtype(name or type)
    if dtype is None:
        raise NetkilnError(f"the text does not give the element type of {text!r}; {_ELIDED}")
    is_whole = not factor and all(re.fullmatch(r"-?\d+|-?inf|nan", number) for number in numbers)
    is_usable = is_whole or (is_float(dtype) and not shape)
    require(is_usable, f"the text has only rounded values of this tensor; {_ELIDED}")
    with np.errstate(all="ignore"):
        if is_float(dtype):
            return np.asarray(np.array(numbers, float).reshape(shape) * float(factor or 1), dtype)
        return np.array(list(map(int, numbers)), dtype).reshape(shape)
