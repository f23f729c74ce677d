"""Lets ops read one tensor where the model has a copy for each."""

import numpy as np

from netkiln.dialect import Builder, Program, Value, ops
from netkiln.dialect.bindings import func, ir
from netkiln.pipelines.patterns import Patterns
from netkiln.support import TensorSpec
from netkiln.support.dtypes import accumulator_dtype

SHARING: Patterns[Builder] = Patterns()
_MOST_MOVEMENTS = 8


def share_tensors(program: Program) -> None:
    SHARING.apply_once(program)
    with program.editing() as b:
        for function in program.functions:
            _tie_embeddings(b, function)
    program.erase_dead_code()


@SHARING.on(ops.Attention)
def grouped_heads(b: Builder, op: ops.Attention) -> Value | None:
    """With an axis for the heads of a group, a kernel reads their keys through a stride of 0."""
    keys, values = _repeated(op.keys), _repeated(op.values)
    if keys is None or values is None or keys[0].shape[:-2] != values[0].shape[:-2]:
        return None
    heads = keys[0].shape[:-2]
    if heads == op.query.shape[:-2]:
        return None

    def by_group(x: Value) -> Value:
        whole = b.broadcast(x, (*op.query.shape[:-2], *x.shape[-2:]))
        return b.reshape(whole, (*heads, *x.shape[-2:]))

    shared = (b.move_axis(x, -1, -2) if is_transposed else x for x, is_transposed in (keys, values))
    mask = None if op.mask is None else by_group(op.mask)
    grouped = op.replace(
        query=by_group(op.query), keys=next(shared), values=next(shared), mask=mask
    )
    return b.reshape(b.emit(grouped), op.infer().shape)


def _repeated(matrices: Value) -> tuple[Value, bool] | None:
    """The broadcast that they come from, and whether each has been transposed since."""
    is_transposed = False
    for _ in range(_MOST_MOVEMENTS):
        match op := matrices.producer:
            case ops.Broadcast():
                return matrices, is_transposed
            case ops.Reshape() if op.input.shape[-2:] == op.shape[-2:]:
                pass
            case ops.Transpose() if op.permutation[:-2] == tuple(range(matrices.rank - 2)):
                is_transposed = not is_transposed
            case _:
                return None
        matrices = op.input
    return None


def _tie_embeddings(b: Builder, function: func.FuncOp) -> None:
    """A table whose transposition a product reads is looked up in that."""
    described = [(operation, b.read(operation)) for operation in function.entry_block]
    products = (op for _, op in described if isinstance(op, ops.Matmul))
    matrices = [op.rhs for op in products if isinstance(op.rhs.producer, ops.Weight)]
    for operation, op in described:
        if not isinstance(op, ops.Gather) or op.axis or (table := op.table.constant) is None:
            continue
        # Products of halves have been widened, and look-ups have not.
        dtypes = table.dtype, accumulator_dtype(table.dtype)
        specs = [TensorSpec(table.T.shape, dtype) for dtype in dtypes]
        alike = (x for x in matrices if x.spec in specs and x.constant is not None)
        for matrix in alike:
            if np.array_equal(table.T, np.asarray(matrix.constant)):
                if (first := function.entry_block.operations[0]) != matrix.handle.owner:
                    matrix.handle.owner.move_before(first)
                with ir.InsertionPoint(operation), operation.location:
                    rows = b.move_axis(b.gather(matrix, op.indices, 1), 0, -1)
                    rows = b.cast(rows, table.dtype)
                operation.result.replace_all_uses_with(rows.handle)
                break
