"""Runs a program with NumPy."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netkiln.artifact.signature import choose_entry_point
from netkiln.dialect import ops
from netkiln.dialect.attributes import with_sizes
from netkiln.dialect.bindings import ir
from netkiln.dialect.builder import compute
from netkiln.dialect.interface import signature_of
from netkiln.dialect.locations import source_node
from netkiln.dialect.op import Op
from netkiln.dialect.ops.control import sizes_taken
from netkiln.dialect.program import Program
from netkiln.dialect.region import Region
from netkiln.dialect.value import Value
from netkiln.dialect.walking import defined_symbols, reads
from netkiln.support import Array, TensorSpec, concerning
from netkiln.support.limits import check_tensor, within_means
from netkiln.support.sizes import LARGEST_SYMBOL, evaluated

Arrays: TypeAlias = MutableMapping[ir.Value, Array]


def evaluate(program: Program, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
    name = choose_entry_point(program.entry_points, feeds)
    signature = signature_of(function := program.function(name))
    arguments = signature.arguments(feeds)
    sizes = signature.bind(arguments) if signature.symbols else {}
    with program.editing() as builder, within_means("the run"):
        body = Region(function.entry_block, builder)
        states = (spec.at(sizes) for spec in body.argument_specs[len(arguments) :])
        results = _Run(sizes).region(body, {}, *arguments, *map(_zeros, states))
    returned = results[: len(signature.result_specs)]  # without the state
    return signature.named_outputs([np.array(result, order="C") for result in returned])


def _zeros(spec: TensorSpec) -> Array:
    return np.zeros(spec.shape, spec.dtype)


class _Run:
    """Holds the symbols' values, and shows each op only fixed sizes."""

    def __init__(self, sizes: dict[str, int]) -> None:
        self._sizes = sizes

    def region(self, region: Region, outer: Arrays, *arguments: Array) -> list[Array]:
        self._define(region.block.owner, region.argument_specs, arguments)
        own = dict(zip(region.block.arguments, arguments, strict=True))
        arrays, (*body, terminator) = ChainMap(own, outer), region.block
        last_reader = {value: reader for reader in (*body, terminator) for value in reads(reader)}
        for operation in body:
            op = region.builder.read(operation)
            assert op is not None
            values = [Value(result, region.builder) for result in operation.results]
            own.update(zip(operation.results, self._op(operation, op, values, arrays), strict=True))
            for value in reads(operation):
                if last_reader[value] is operation:
                    own.pop(value, None)
        return [arrays[operand] for operand in terminator.operands]

    def _op(
        self, operation: ir.OpView, op: Op, results: list[Value], arrays: Arrays
    ) -> list[Array]:
        operands = {name: arrays[operand.handle] for name, operand in op.operands.items()}
        match op:
            case ops.Require(that):
                that.check(self._sizes)
                return []
            case ops.Measure(symbols=[name]):
                self._sizes[name] = int(operands["count"].clip(0, LARGEST_SYMBOL))
                return []
        if (constant := results[0].constant) is not None:
            return [constant]
        with concerning(source_node(operation)):
            if op.regions:
                regions = {name: partial(self.region, x, arrays) for name, x in op.regions.items()}
                return self._yielded(operation, results, list(op.evaluate(**operands, **regions)))
            specs = [self._fixed(result).spec for result in results]
            for spec in specs:
                check_tensor(spec.shape)
            if not any(spec.size for spec in specs):
                return list(map(_zeros, specs))
            return compute(self._specialized(op), operands, specs)

    def _yielded(
        self, operation: ir.OpView, results: list[Value], given: list[Array]
    ) -> list[Array]:
        """A stack of no steps has the shape that its type says."""
        alike = [(x.spec, y) for x, y in zip(results, given, strict=True) if x.rank == y.ndim]
        self._define(operation, [spec for spec, _ in alike], [array for _, array in alike])
        specs = (self._fixed(result).spec for result in results)
        return [x if spec.size else _zeros(spec) for x, spec in zip(given, specs, strict=True)]

    def _define(
        self, operation: ir.OpView, declared: Sequence[TensorSpec], arrays: Sequence[Array]
    ) -> None:
        if symbols := defined_symbols(operation):
            self._sizes.update(sizes_taken(symbols, declared, map(TensorSpec.of, arrays)))

    def _specialized(self, op: Op) -> Op:
        if not self._sizes:
            return op
        change = partial(evaluated, values=self._sizes)
        attributes = {f.name: with_sizes(getattr(op, f.name), change) for f in op.attribute_fields}
        return op.replace(**attributes, **{k: self._fixed(x) for k, x in op.operands.items()})

    def _fixed(self, value: Value) -> Value:
        if not value.spec.has_symbols:
            return value
        fixed = Value(value.handle, value.builder)
        fixed.spec = value.spec.at(self._sizes)
        return fixed
