"""Ops with regions become `scf` on tensors, which IREE runs on the host."""

from collections.abc import Sequence
from functools import partial

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.bindings import flow, ir, scf, tensor
from netkiln.dialect.ops.control import COUNTER
from netkiln.pipelines.emit.register import BOOL, I64, Register, dynamic_sizes, index
from netkiln.pipelines.legalize.loops import element_of
from netkiln.pipelines.legalize.lowering import (
    LOWERINGS,
    empty,
    opaque,
    signless_type,
    unwrap,
    wrap,
    wrap_sized,
)


@LOWERINGS.on(ops.Group)
def dissolve_group(b: Builder, op: ops.Group) -> list[Value]:
    return op.body.inline()


@LOWERINGS.on(ops.If)
def lower_if(b: Builder, op: ops.If) -> list[Value]:
    types = list(map(signless_type, op.infer_all()))
    branches = scf.IfOp(element_of(op.condition, []).handle, types, has_else=True)
    for region, block in (op.then, branches.then_block), (op.otherwise, branches.else_block):
        with ir.InsertionPoint(block):
            # IREE needs a place here to copy a constant or an input, and keeps no empty one.
            scf.yield_(list(map(opaque, region.inline())))
    return _wrapped(b, branches.results, op)


@LOWERINGS.on(ops.Loop)
def lower_loop(b: Builder, op: ops.Loop) -> list[Value]:
    """The stacks are carried too, and each step writes its part of them."""
    stacks = op.infer_all()[len(op.initial) :]
    initial = [*map(unwrap, op.initial), *map(empty, stacks)]
    count = element_of(op.count, []) if op.steps is None else Register.constant(op.steps, I64)
    if not op.conditional:
        bounds = index(0), count.maximum(0).convert(None), index(1)
        counted = scf.ForOp(*(bound.handle for bound in bounds), initial)
        with ir.InsertionPoint(counted.body):
            done = Register(counted.induction_variable).convert(I64)
            scf.yield_(_step(b, op, count, done, counted.inner_iter_args))
        return _wrapped(b, counted.results, op)
    initial.insert(0, count.like(0).handle)
    types = [value.type for value in initial]
    repeated = scf.WhileOp(types, initial)
    with ir.InsertionPoint(test := repeated.before.blocks.append(*types)):
        goes_on = Register(tensor.extract(test.arguments[1], []), BOOL)
        scf.condition((goes_on & (Register(test.arguments[0], I64) < count)).handle, test.arguments)
    with ir.InsertionPoint(body := repeated.after.blocks.append(*types)):
        done = Register(body.arguments[0], I64)
        scf.yield_([(done + 1).handle, *_step(b, op, count, done, body.arguments[1:])])
    return _wrapped(b, repeated.results[1:], op)


def _step(
    b: Builder, op: ops.Loop, count: Register, done: Register, carried: Sequence[ir.Value]
) -> list[ir.Value]:
    number, kept = count - 1 - done if op.reverse else done, len(op.initial)
    counter = wrap(b, flow.tensor_splat(signless_type(COUNTER), number.handle, []), COUNTER)
    values = _wrapped(b, carried, op)
    results = op.body.inline([counter, *values[:kept]])
    stacked = map(partial(_stacked, b, number.convert(None)), values[kept:], results[kept:])
    return [*map(unwrap, results[:kept]), *stacked]


def _stacked(b: Builder, number: Register, stack: Value, result: Value) -> ir.Value:
    row = b.unsqueeze(result, 0)
    starts = [number.handle, *[index(0).handle] * result.rank]
    sizes = map(dynamic_sizes, (stack.shape, row.shape))
    return flow.tensor_update(unwrap(stack), next(sizes), starts, unwrap(row), next(sizes))


def _wrapped(b: Builder, handles: Sequence[ir.Value], op: ops.If | ops.Loop) -> list[Value]:
    return [
        wrap_sized(b, handle, spec) for handle, spec in zip(handles, op.infer_all(), strict=True)
    ]
