"""Runs a program with NumPy."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from netkiln.artifact.signature import choose_entry_point
from netkiln.dialect.bindings import ir
from netkiln.dialect.builder import compute
from netkiln.dialect.interface import signature_of
from netkiln.dialect.locations import source_node
from netkiln.dialect.program import Program
from netkiln.dialect.region import Region
from netkiln.dialect.types import spec_of
from netkiln.dialect.value import Value
from netkiln.dialect.walking import reads
from netkiln.support import Array, concerning


def evaluate(program: Program, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
    name = choose_entry_point(program.entry_points, feeds)
    signature = signature_of(program.function(name))
    arguments = signature.arguments(feeds)
    if signature.symbols:
        program = program.specialized(signature.bind(arguments))
    function = program.function(name)
    arguments += (
        np.zeros(x.shape, x.dtype) for x in map(spec_of, function.type.inputs[len(arguments) :])
    )
    with program.editing() as builder:
        results = _run(Region(function.entry_block, builder), {}, *arguments)
    returned = results[: len(signature.result_specs)]  # without the state
    return signature.named_outputs([np.array(result, order="C") for result in returned])


def _run(region: Region, outer: MutableMapping[ir.Value, Array], *arguments: Array) -> list[Array]:
    own = dict(zip(region.block.arguments, arguments, strict=True))
    arrays, (*body, terminator) = ChainMap(own, outer), region.block
    last_reader = {value: reader for reader in (*body, terminator) for value in reads(reader)}
    for operation in body:
        values = [Value(result, region.builder) for result in operation.results]
        if (constant := values[0].constant) is not None:
            own[operation.result] = constant
            continue
        if len(values) == 1 and not values[0].size:
            own[operation.result] = np.empty(values[0].shape, values[0].dtype)
            continue
        op = values[0].producer
        assert op is not None
        operands = {name: arrays[operand.handle] for name, operand in op.operands.items()}
        regions = {name: partial(_run, inner, arrays) for name, inner in op.regions.items()}
        with concerning(source_node(operation)):
            results = compute(op, operands | regions, [value.spec for value in values])
        own.update(zip(operation.results, results, strict=True))
        for value in reads(operation):
            if last_reader[value] is operation:
                own.pop(value, None)
    return [arrays[operand] for operand in terminator.operands]
