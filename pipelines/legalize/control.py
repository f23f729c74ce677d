"""Ops with regions become `scf` on tensors, which IREE runs on the host."""

from collections.abc import Sequence

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.bindings import ir, scf, tensor, util
from netkiln.dialect.ops.control import COUNTER
from netkiln.pipelines.emit.register import BOOL, I64, Register, index
from netkiln.pipelines.legalize.loops import element_of
from netkiln.pipelines.legalize.lowering import LOWERINGS, signless_type, unwrap, wrap


@LOWERINGS.on(ops.Group)
def dissolve_group(b: Builder, op: ops.Group) -> list[Value]:
    return op.body.inline()


@LOWERINGS.on(ops.If)
def lower_if(b: Builder, op: ops.If) -> list[Value]:
    types = list(map(signless_type, op.infer_all()))
    branches = scf.IfOp(element_of(op.condition, []).handle, types, has_else=True)
    for region, block in (op.then, branches.then_block), (op.otherwise, branches.else_block):
        with ir.InsertionPoint(block):
            scf.yield_([_opaque(unwrap(result)) for result in region.inline()])
    return _wrapped(b, branches.results, op)


@LOWERINGS.on(ops.Loop)
def lower_loop(b: Builder, op: ops.Loop) -> list[Value]:
    count, initial = element_of(op.count, []), list(map(unwrap, op.initial))
    if not op.conditional:
        bounds = index(0), count.maximum(0).convert(None), index(1)
        counted = scf.ForOp(*(bound.handle for bound in bounds), initial)
        with ir.InsertionPoint(counted.body):
            number = Register(counted.induction_variable).convert(I64)
            scf.yield_(_step(b, op, number, counted.inner_iter_args))
        return _wrapped(b, counted.results, op)
    initial.insert(0, count.like(0).handle)
    types = [value.type for value in initial]
    repeated = scf.WhileOp(types, initial)
    with ir.InsertionPoint(test := repeated.before.blocks.append(*types)):
        goes_on = Register(tensor.extract(test.arguments[1], []), BOOL)
        scf.condition((goes_on & (Register(test.arguments[0], I64) < count)).handle, test.arguments)
    with ir.InsertionPoint(body := repeated.after.blocks.append(*types)):
        number = Register(body.arguments[0], I64)
        scf.yield_([(number + 1).handle, *_step(b, op, number, body.arguments[1:])])
    return _wrapped(b, repeated.results[1:], op)


def _step(
    b: Builder, op: ops.Loop, number: Register, carried: Sequence[ir.Value]
) -> list[ir.Value]:
    counter = wrap(b, tensor.from_elements(signless_type(COUNTER), [number.handle]), COUNTER)
    return list(map(unwrap, op.body.inline([counter, *_wrapped(b, carried, op)])))


def _wrapped(b: Builder, handles: Sequence[ir.Value], op: ops.If | ops.Loop) -> list[Value]:
    return [wrap(b, handle, spec) for handle, spec in zip(handles, op.infer_all(), strict=True)]


def _opaque(result: ir.Value) -> ir.Value:
    """IREE needs a place in the branch to copy a constant or an input, and keeps no empty one."""
    return util.OptimizationBarrierOp([result.type], [result]).result
