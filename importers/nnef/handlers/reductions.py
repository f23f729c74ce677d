"""Reductions, which keep their axes."""

from netkiln.dialect import Value, ops
from netkiln.dialect.ops.checks import common_dtype
from netkiln.importers import compositions as c
from netkiln.importers.nnef.arguments import Ints
from netkiln.importers.nnef.builder import NnefBuilder
from netkiln.importers.nnef.registry import handles_each, operation
from netkiln.support import Kind


@operation
def sum_reduce(b: NnefBuilder, input: Value, axes: Ints, normalize: bool = False) -> Value:
    return mean_reduce(b, input, axes) if normalize else b.reduce("sum", input, axes)


@operation
def mean_reduce(b: NnefBuilder, input: Value, axes: Ints) -> Value:
    return c.mean(b, input, axes)


@handles_each({"max_reduce": "max", "min_reduce": "min"})
def extreme(kind: ops.Reduction, b: NnefBuilder, input: Value, axes: Ints) -> Value:
    return b.reduce(kind, input, axes)


@handles_each({"any_reduce": "max", "all_reduce": "min"})
def logical(kind: ops.Reduction, b: NnefBuilder, input: Value, axes: Ints) -> Value:
    common_dtype(input, kinds=Kind.BOOLEAN)
    return c.extreme(b, kind, input, axes)


@handles_each({"argmax_reduce": True, "argmin_reduce": False})
def position(largest: bool, b: NnefBuilder, input: Value, axes: Ints) -> Value:
    return b.cast(c.extreme_position(b, input, axes, largest=largest), b.integer)


@operation
def moments(b: NnefBuilder, input: Value, axes: Ints) -> tuple[Value, Value]:
    mean = c.mean(b, input, axes)
    offsets = input - mean
    return mean, c.mean(b, offsets * offsets, axes)
