"""Checks and requirements become `cf.assert`s.

A check of values waits for the end of its block, which is safe to finish on any input.
"""

import functools

import numpy as np

from netkiln.artifact.vmfb import INVALID_INPUT
from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.bindings import cf, func, ir
from netkiln.dialect.locations import source_node
from netkiln.dialect.walking import operations, tensor_blocks
from netkiln.pipelines.emit.register import Register, index
from netkiln.pipelines.legalize.loops import element_of
from netkiln.pipelines.legalize.lowering import LOWERINGS
from netkiln.support.requirements import Requirement

_PREDICATES = {"==": "eq", "!=": "ne", "<=": "le", ">=": "ge"}
_MOST_QUOTED, _MOST_TOLD = 200, 2000  # characters; IREE's bytecode holds no string above 64 KiB


def assert_valid(holds: Register, problem: str) -> None:
    cf.assert_(holds.handle, INVALID_INPUT.format(_abridged(problem, _MOST_TOLD)))


def _abridged(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"


def assert_requirement(needed: Requirement) -> None:
    holds = index(needed.lhs).compare(_PREDICATES[needed.relation], needed.rhs)
    assert_valid(holds, f"the model needs {_abridged(str(needed), _MOST_QUOTED)} ({needed.reason})")


@LOWERINGS.on(ops.Require)
def lower_require(b: Builder, op: ops.Require) -> list[Value]:
    assert_requirement(op.that)
    return []


def lower_checks(b: Builder, function: func.FuncOp) -> None:
    for parent in function, *operations(function):
        for block in tensor_blocks(parent):
            _assert_at_end(b, block)


def _assert_at_end(b: Builder, block: ir.Block) -> None:
    """One number says which check failed first, since each read from the device is a wait."""
    *body, terminator = block
    checks = [operation for operation in body if operation.operation.name == ops.Check.mnemonic]
    if not checks:
        return
    with ir.InsertionPoint(terminator):
        verdicts, messages = [], []
        for number, operation in enumerate(checks):
            check = b.read(operation)
            assert isinstance(check, ops.Check)
            verdict = b.select(check.condition, b.constant(len(checks), np.int32), number)
            verdicts.append(b.reduce("min", verdict, range(verdict.rank), keep=False))
            messages.append(f"{source_node(operation)}: {check.message}")
            operation.result.replace_all_uses_with(check.input.handle)
        first_failure = element_of(functools.reduce(b.minimum, verdicts), [])
        for number, message in enumerate(messages):
            assert_valid(first_failure.compare("ne", number), message)
