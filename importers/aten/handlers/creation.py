"""New tensors, and new contents for old ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.arguments import Pack
from netkiln.importers.aten.arguments import Ints, Known, Operand, Scalar
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.promotion import Number, converted, result_type
from netkiln.importers.aten.registry import handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.compositions.selection import measured
from netkiln.support import DType, is_fixed, is_float, require, require_all
from netkiln.support.limits import check_computed

_FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class _Options(Pack):
    """Where overloads differ only in their number of arguments, all must be counted."""

    dtype: DType | None
    layout: int | None
    device: str | None
    pins: bool | None


def _filled(b: Builder, shape: Sequence[int], fill: Operand, dtype: DType) -> Value:
    return b.broadcast(converted(b, fill, dtype), shape)


def _or(dtype: DType | None, default: DType) -> DType:
    return default if dtype is None else dtype


@handles("zeros ones empty")
def constant(b: AtenBuilder, shape: Ints, dtype: DType | None = None, *_: Any) -> Value:
    return _filled(b, shape, b.operator == "ones", _or(dtype, _FLOAT))


@handles("empty_strided empty_permuted")
def laid_out(b: Builder, shape: Ints, order: Ints, dtype: DType | None, *_: Any) -> Tensor:
    return Tensor(_filled(b, shape, 0, _or(dtype, _FLOAT)), has_known_strides=False)


@handles("new_empty_strided")
def new_laid_out(
    b: Builder, x: Tensor, shape: Ints, strides: Ints, dtype: DType | None, *_: Any
) -> Tensor:
    return laid_out(b, shape, strides, _or(dtype, x.spec.dtype))


@handles("full")
def full(b: Builder, shape: Ints, fill: Scalar, dtype: DType | None = None, *_: Any) -> Value:
    return _filled(b, shape, fill, _or(dtype, result_type(fill)))


@handles("zeros_like ones_like empty_like zero")
def constant_like(b: AtenBuilder, x: Tensor, dtype: DType | None = None, *_: Any) -> Value:
    return full_like(b, x, b.operator == "ones_like", dtype)


@handles("full_like fill")
def full_like(b: Builder, x: Tensor, fill: Operand, dtype: DType | None = None, *_: Any) -> Value:
    return _filled(b, x.shape, fill, _or(dtype, x.spec.dtype))


@handles("new_zeros new_ones new_empty")
def new_constant(b: AtenBuilder, x: Tensor, shape: Ints, dtype: DType | None, *_: Any) -> Value:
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
def tensor(
    b: Builder, data: Scalar | list[Scalar | list[Any]], dtype: DType | None = None, *_: Any
) -> Value:
    if not isinstance(data, list):
        return converted(b, data, _or(dtype, result_type(data)))
    if not data:
        return b.constant([], _or(dtype, _FLOAT))
    return b.stack([tensor(b, item, dtype) for item in data], 0)


@handles("arange")
def count_to(b: Builder, end: Scalar, options: _Options) -> Value:
    return arange(b, 0, end, 1, options.dtype)


@handles("arange")
def count_from(b: Builder, start: Scalar, end: Scalar, options: _Options) -> Value:
    return arange(b, start, end, 1, options.dtype)


@handles("arange")
def arange(
    b: Builder, start: Scalar, end: Scalar, step: Scalar, dtype: DType | None, *_: Any
) -> Value:
    bounds = start, end, step
    dtype = _or(dtype, result_type(*bounds))
    known = [x for x in bounds if not isinstance(x, Number)]
    if len(known) < len(bounds):
        return _measured_range(b, bounds, dtype)
    numbers = c.arange(b, known[0], known[1], known[2], dtype)
    is_whole = all(x == int(x) for x in known if is_fixed(x))
    require(is_whole or is_float(dtype), f"{bounds} are no range of {dtype}")
    return numbers


def _measured_range(b: Builder, bounds: Sequence[Scalar], dtype: DType) -> Value:
    is_whole = not is_float(result_type(*bounds))
    require(is_whole or is_float(dtype), f"a range of {dtype} needs integers for its bounds")
    start, end, step = (converted(b, x, np.dtype(np.int64 if is_whole else float)) for x in bounds)
    leads_there = ((step > 0) & (end >= start)) | ((step < 0) & (end <= start))
    span = b.check(end - start, leads_there, "a range's step does not lead to its end")
    count = (span + step - c.sign(b, step)) / step if is_whole else b.ceil(span / step)
    numbers = b.iota(measured(b, b.cast(count, np.int64)))
    return b.cast(b.cast(numbers, step.dtype) * step + start, dtype)


@handles("linspace")
def linspace(
    b: Builder, start: Known, end: Known, count: int, dtype: DType | None, *_: Any
) -> Value:
    require(count >= 0, f"cannot take {count} steps")
    check_computed(count)
    if is_float(dtype := _or(dtype, _FLOAT)) or count < 2:
        return b.constant(np.linspace(start, end, count).astype(dtype))
    # PyTorch truncates the ends first, and then steps from the nearer one.
    (start, end), steps = map(math.trunc, (start, end)), np.arange(count)
    step = (end - start) / (count - 1)
    numbers = np.where(steps < count // 2, start + step * steps, end - step * steps[::-1])
    return b.constant(numbers.astype(dtype))


@handles("eye")
def square_eye(b: Builder, size: int, options: _Options) -> Value:
    return eye(b, size, size, options.dtype)


@handles("eye")
def eye(b: Builder, rows: int, columns: int, dtype: DType | None, *_: Any) -> Value:
    require_all([rows >= 0, columns >= 0], f"there is no matrix of {rows} by {columns}")
    check_computed(rows, columns)
    return c.identity(b, rows, columns, _or(dtype, _FLOAT))
