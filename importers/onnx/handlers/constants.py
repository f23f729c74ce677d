"""Constants and sizes."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.compositions.selection import integers, measured_range
from netkiln.importers.onnx.registry import Ints, handles
from netkiln.support import Array, require


@handles("Constant")
def constant(
    b: Builder,
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
) -> Value:
    forms = [(value, None), (sparse_value, None), (value_int, np.int64), (value_ints, np.int64)]
    given = [np.asarray(x, dtype) for x, dtype in forms if x is not None]
    given += [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    require(len(given) == 1, f"it has {len(given)} values")
    return b.constant(given[0])


@handles("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Value, *, value: Array | None = None) -> Value:
    fill = b.constant(0, np.float32) if value is None else b.reshape(b.constant(value), ())
    return b.broadcast(fill, integers(b, shape, signed=False))


@handles("Range", widens_halves=False)
def arange(b: Builder, start: Value, limit: Value, delta: Value) -> Value:
    require(start.size == limit.size == delta.size == 1, "expected three numbers")
    bounds = start, limit, delta
    if b.computed(delta) is None or any(
        b.computed(x) is None and not x.is_symbolic for x in bounds
    ):
        return measured_range(b, *bounds)
    first, stop, step = (b.known_sizes(x)[0] for x in bounds)
    return c.arange(b, first, stop, step, start.dtype)


@handles("Shape", widens_halves=False)
def shape(b: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.constant(x.shape[start:end], np.int64)


@handles("Size", widens_halves=False)
def size(b: Builder, x: Value) -> Value:
    return b.constant(x.size, np.int64)
