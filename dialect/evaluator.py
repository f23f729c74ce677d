"""Runs a program with NumPy."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from netkiln.artifact.signature import choose_entry_point
from netkiln.dialect.builder import compute
from netkiln.dialect.locations import source_node
from netkiln.dialect.program import Program, signature_of
from netkiln.dialect.value import Value
from netkiln.support import Array, concerning


def evaluate(program: Program, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
    function = program.function(choose_entry_point(program.entry_points, feeds))
    signature = signature_of(function)
    *body, terminator = function.entry_block
    arrays = dict(zip(function.arguments, signature.arguments(feeds), strict=True))
    last_reader = {operand: reader for reader in (*body, terminator) for operand in reader.operands}
    with program.editing() as builder:
        for operation in body:
            value = Value(operation.result, builder)
            if (result := value.constant) is None:
                op = value.producer
                assert op is not None
                operands = {name: arrays[operand.handle] for name, operand in op.operands.items()}
                with concerning(source_node(operation)):
                    result = compute(op, operands, value.spec)
            arrays[operation.result] = result
            for operand in set(operation.operands):
                if last_reader[operand] is operation:
                    del arrays[operand]
    returned = list(terminator.operands)[: len(signature.result_specs)]  # without the updates
    results = [np.array(arrays[operand], order="C") for operand in returned]
    return signature.named_outputs(results)
