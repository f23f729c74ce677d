"""Stores once a matrix that is both looked up and multiplied by, as tied embeddings are."""

import numpy as np

from netkiln.dialect import Value, ops
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.walking import operations
from netkiln.pipelines.emit.views import View
from netkiln.pipelines.fusion.back_end import BackEnd


def is_looked_up(matrix: Value) -> bool:
    readers = (use.owner.name for use in matrix.handle.uses)
    return matrix.rank == 2 and ops.Gather.mnemonic in readers


def shared_with_lookups(b: BackEnd, matrix: Value, packed: View, width: int) -> View:
    """Notes that a matrix is packed as [panel, row, column], so that look-ups can read that."""
    if not is_looked_up(matrix) or packed.storage.constant is None:
        return packed
    contents, rows, dtype = packed.storage.constant.ravel(), matrix.shape[0], matrix.dtype

    def columns_at(column: Value) -> Value:
        first = column + column / width * ((rows - 1) * width)
        found = b.gather(b.constant(contents), b.unsqueeze(first, -1) + np.arange(rows) * width)
        return b.cast(found, dtype)

    b.packings[matrix.handle] = columns_at
    return View(b.constant(contents), packed.layout)


def read_packed_tables(b: BackEnd, function: func.FuncOp) -> None:
    """Once the kernels are emitted, since they decide how the matrix is packed."""
    for operation in [op for op in operations(function) if op.name == ops.Gather.mnemonic]:
        op = b.read(operation)
        assert isinstance(op, ops.Gather)
        if op.axis == 1 and (columns_at := b.packings.get(op.table.handle)):
            with ir.InsertionPoint(operation), operation.location:
                last = op.table.shape[1] - 1
                found = columns_at(b.minimum(b.maximum(b.cast(op.indices, np.int64), 0), last))
                operation.result.replace_all_uses_with(b.move_axis(found, -1, 0).handle)
