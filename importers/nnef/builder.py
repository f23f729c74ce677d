"""What a handler builds with: NNEF's rules for literals, types and broadcasting."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.support import Array, DType, Kind, NetkilnError, is_float, kind_of, require
from netkiln.support.dtypes import DTYPES, promote_types

# What an expression evaluates to. Arrays and tuples are both lists.
Datum: TypeAlias = "Value | bool | int | float | str | list[Datum]"

_KINDS = {"scalar": Kind.FLOAT, "integer": Kind.INTEGER, "logical": Kind.BOOLEAN}


class Body(NamedTuple):
    """A fragment, as a scan uses it. `expand` takes and gives tensors by name."""

    parameters: list[str]
    results: list[str]
    expand: Callable[[Mapping[str, Value]], dict[str, Value]]


class NnefBuilder(Builder):
    def __init__(self, weights: dict[str, Array], *, is_tract: bool, is_pulsed: bool) -> None:
        super().__init__(weights)
        self.is_tract, self.is_pulsed = is_tract, is_pulsed
        self.bodies: dict[str, Body] = {}
        self.updates: list[Value] = []  # of the states of scans
        self.integer: DType = np.dtype(np.int64 if is_tract else np.int32)
        self.result_is_quantized = False  # whether graph.quant lists the tensor being computed

    def dtype_named(self, name: str) -> DType:
        require(name in _KINDS, f"there are no tensors of {name}")
        return self.integer if name == "integer" else DTYPES["f32" if name == "scalar" else "i1"]

    def tensor(self, datum: Datum) -> Value:
        """A literal is a constant, and so is a nested array of them."""
        if isinstance(datum, Value):
            return datum
        if isinstance(datum, list) and any(isinstance(item, Value) for item in flattened(datum)):
            return self.stack(self.unified(*map(self.tensor, datum)), 0)
        try:
            array = np.array(datum)
        except ValueError:
            raise NetkilnError("the rows of an array differ in length") from None
        require(kind_of(array.dtype), f"expected a tensor, not {described(datum)}")
        return self.constant(self.in_default_type(array))

    def in_default_type(self, array: Array) -> Array:
        """Integers that the default type cannot hold stay as they are."""
        with np.errstate(over="ignore"):
            converted = array.astype(self.dtype_named(type_name(array.dtype)), copy=False)
        return converted if is_float(array.dtype) or (converted == array).all() else array

    def unified(self, *values: Value) -> list[Value]:
        """NNEF's types have no width, so a constant takes the type of what it is combined with."""
        if len({value.dtype for value in values}) <= 1:
            return list(values)
        leaders = [v for v in values if v.constant is None] or [v for v in values if v.size > 1]
        dtype = functools.reduce(promote_types, (v.dtype for v in leaders or values))
        if not all(_converts(value, dtype) for value in values):
            # Constants alone have no type to defend.
            require(
                all(value.constant is not None for value in values),
                f"the types differ: {' and '.join(map(str, values))}",
            )
            dtype = functools.reduce(promote_types, (value.dtype for value in values))
        if dtype == np.float64 and all(value.dtype != dtype for value in values):
            dtype = np.dtype(np.float32)
        return [self.cast(value, dtype) for value in values]

    def lined_up(self, *values: Value) -> list[Value]:
        """Broadcasting appends axes on the right."""
        rank = max(value.rank for value in values)
        return [self.reshape(v, v.shape + (1,) * (rank - v.rank)) if v.rank else v for v in values]

    def operands(self, *values: Value) -> list[Value]:
        """Ready for an elementwise op."""
        return self.lined_up(*self.unified(*values))


def _converts(value: Value, dtype: DType) -> bool:
    if value.constant is None:
        return type_name(value.dtype) == type_name(dtype)
    with np.errstate(all="ignore"):
        return is_float(dtype) or bool((value.constant.astype(dtype) == value.constant).all())


def type_name(dtype: DType) -> str:
    return next(name for name, kinds in _KINDS.items() if kind_of(dtype) in kinds)


def flattened(datum: Datum) -> list[Datum]:
    return (
        [leaf for item in datum for leaf in flattened(item)] if isinstance(datum, list) else [datum]
    )


def described(datum: Datum) -> str:
    return f"a tensor of {datum}" if isinstance(datum, Value) else f"{datum!r:.60}"
