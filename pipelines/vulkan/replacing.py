"""Rewrites of the scalar arithmetic within loop nests and kernels."""

from collections.abc import Callable

from netkiln.dialect import Program
from netkiln.dialect.bindings import ir
from netkiln.dialect.walking import nested
from netkiln.pipelines.emit.register import Register


def replace_each(
    program: Program,
    kinds: tuple[type[ir.OpView], ...],
    replacement: Callable[[ir.OpView], Register | None],
) -> None:
    """What `replacement` emits is not visited again."""
    with program.editing():
        for operation in [op for op in nested(program.module.operation) if isinstance(op, kinds)]:
            with ir.InsertionPoint(operation), operation.location:
                result = replacement(operation)
            if result is not None:
                operation.result.replace_all_uses_with(result.handle)
                operation.erase()
