"""Stores once a matrix that is both looked up and multiplied by, as tied embeddings are."""

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.walking import operations
from netkiln.pipelines.fusion.back_end import BackEnd


def read_packed_tables(b: BackEnd, function: func.FuncOp) -> None:
    """Once the kernels are emitted, since they decide how the matrix is packed."""
    for operation in [op for op in operations(function) if op.name == ops.Gather.mnemonic]:
        op = b.read(operation)
        assert isinstance(op, ops.Gather)
        if op.table.rank == 2 and op.axis == 1 and op.table.handle in b.packings:
            with ir.InsertionPoint(operation), operation.location:
                operation.result.replace_all_uses_with(_from_panels(b, op).handle)


def _from_panels(b: BackEnd, op: ops.Gather) -> Value:
    (packed, width), (rows, columns) = b.packings[op.table.handle], op.table.shape
    column = b.minimum(b.maximum(b.cast(op.indices, np.int64), 0), columns - 1)
    first = column + column / width * ((rows - 1) * width)
    places = b.unsqueeze(first, -1) + np.arange(rows) * width
    found = b.gather(b.constant(packed), places)
    if found.dtype == np.int16 and op.table.dtype == np.float32:  # the high halves
        found = b.bitcast(b.cast(found, np.int32) * 2**16, np.float32)
    return b.move_axis(b.cast(found, op.table.dtype), -1, 0)
