"""New tensors, and new contents for old ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netkiln._errors import require
from netkiln._specs import DType
from netkiln.dialect import Builder, Value
from netkiln.importers.pytorch.promotion import converted, result_type
from netkiln.importers.torchscript.arguments import Ints, Known, Operand, Scalar, fitted
from netkiln.importers.torchscript.builder import ScriptBuilder
from netkiln.importers.torchscript.registry import handles
from netkiln.importers.torchscript.tensors import Tensor

_FLOAT = np.dtype(np.float32)


def _filled(b: Builder, shape: Sequence[int], fill: Operand, dtype: DType) -> Value:
    return b.broadcast(converted(b, fill, dtype), shape)


def _or(dtype: DType | None, default: DType) -> DType:
    return default if dtype is None else dtype


@handles("zeros ones empty")
def constant(b: ScriptBuilder, shape: Ints, dtype: DType | None = None, *_: Any) -> Value:
    return _filled(b, shape, b.operator == "ones", _or(dtype, _FLOAT))


@handles("full")
def full(b: Builder, shape: Ints, fill: Scalar, dtype: DType | None = None, *_: Any) -> Value:
    return _filled(b, shape, fill, _or(dtype, result_type(fill)))


@handles("zeros_like ones_like empty_like zero")
def constant_like(b: ScriptBuilder, x: Tensor, dtype: DType | None = None, *_: Any) -> Value:
    return full_like(b, x, b.operator == "ones_like", dtype)


@handles("full_like fill")
def full_like(b: Builder, x: Tensor, fill: Operand, dtype: DType | None = None, *_: Any) -> Value:
    return _filled(b, x.shape, fill, _or(dtype, x.spec.dtype))


@handles("new_zeros new_ones new_empty")
def new_constant(b: ScriptBuilder, x: Tensor, shape: Ints, dtype: DType | None, *_: Any) -> Value:
    return new_full(b, x, shape, b.operator == "new_ones", dtype)


@handles("new_full")
def new_full(
    b: Builder, x: Tensor, shape: Ints, fill: Scalar, dtype: DType | None, *_: Any
) -> Value:
    return _filled(b, shape, fill, _or(dtype, x.spec.dtype))


@handles("copy")
def copy(b: Builder, x: Tensor, source: Operand, non_blocking: bool = False) -> Value:
    return _filled(b, x.shape, source, x.spec.dtype)


@handles("scalar_tensor")
def scalar_tensor(b: Builder, number: Scalar, dtype: DType | None = None, *_: Any) -> Value:
    return converted(b, number, _or(dtype, _FLOAT))


@handles("tensor as_tensor")
def tensor(b: Builder, data: Scalar | list[Any], dtype: DType | None = None, *_: Any) -> Value:
    if not isinstance(data, list):
        return converted(b, data, _or(dtype, result_type(data)))
    if not data:
        return b.constant([], _or(dtype, _FLOAT))
    return b.stack([tensor(b, item, dtype) for item in data], 0)


@handles("arange")
def arange(b: Builder, *arguments: Known | str | None) -> Value:
    """One to three bounds precede the element type, the layout, the device and `pin_memory`."""
    bounds, code = [x for x in arguments[:-4] if isinstance(x, int | float)], arguments[-4:][0]
    require(len(bounds) == len(arguments) - 4 in (1, 2, 3), "expected one to three bounds")
    require(np.isfinite(bounds).all() and all(bounds[2:]), f"{bounds} are no range")
    dtype = result_type(*bounds) if code is None else fitted(code, DType)
    is_whole = all(x == int(x) for x in bounds)
    require(is_whole or dtype.kind == "f", f"{bounds} are no range of {dtype}")
    return b.constant(np.arange(*bounds).astype(dtype))


@handles("linspace")
def linspace(
    b: Builder, start: Known, end: Known, count: int, dtype: DType | None, *_: Any
) -> Value:
    require(count >= 0, f"cannot take {count} steps")
    return b.constant(np.linspace(start, end, count).astype(_or(dtype, _FLOAT)))


@handles("eye")
def eye(b: Builder, *arguments: Known | str | None) -> Value:
    sizes, code = [x for x in arguments[:-4] if isinstance(x, int) and x >= 0], arguments[-4:][0]
    require(len(sizes) == len(arguments) - 4 in (1, 2), "expected one or two sizes")
    return b.constant(np.eye(sizes[0], sizes[-1]), _or(fitted(code, DType | None), _FLOAT))
