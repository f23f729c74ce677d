"""Ops with regions become `scf` on tensors, which IREE runs on the host."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.bindings import flow, ir, scf, tensor
from netkiln.dialect.ops.control import COUNTER, sizes_taken
from netkiln.pipelines.emit.register import BOOL, I64, Register, dynamic_sizes, index
from netkiln.pipelines.emit.symbols import bind_symbol
from netkiln.pipelines.legalize.loops import element_of
from netkiln.pipelines.legalize.lowering import (
    LOWERINGS,
    empty,
    opaque,
    opaque_number,
    signless_type,
    unwrap,
    wrap,
    wrap_sized,
)
from netkiln.support import TensorSpec, is_fixed


@LOWERINGS.on(ops.Group)
def dissolve_group(b: Builder, op: ops.Group) -> list[Value]:
    return op.body.inline()


@LOWERINGS.on(ops.If)
def lower_if(b: Builder, op: ops.If) -> list[Value]:
    results = _Passed(b, op.infer_all(), op.symbols)
    branches = scf.IfOp(element_of(op.condition, []).handle, results.types, has_else=True)
    for region, block in (op.then, branches.then_block), (op.otherwise, branches.else_block):
        with ir.InsertionPoint(block):
            # IREE needs a place here to copy a constant or an input, and keeps no empty one.
            scf.yield_(results.send(region.inline(), opaque))
    return results.receive(branches.results)


@LOWERINGS.on(ops.Loop)
def lower_loop(b: Builder, op: ops.Loop) -> list[Value]:
    """The stacks are carried too, and each step writes its part of them."""
    results = _Passed(b, op.infer_all(), op.symbols)
    stacks = results.specs[len(op.initial) :]
    carried = _Passed(b, op.body.argument_specs[1:] + stacks, op.symbols)
    initial = carried.send([*op.initial, *(wrap(b, empty(spec), spec) for spec in stacks)])
    count = element_of(op.count, []) if op.steps is None else Register.constant(op.steps, I64)

    def step(done: Register, handles: Sequence[ir.Value]) -> list[ir.Value]:
        number = count - 1 - done if op.reverse else done
        return carried.send(_step(b, op, number, carried.receive(handles)))

    if not op.conditional:
        bounds = index(0), count.maximum(0).convert(None), index(1)
        counted = scf.ForOp(*(bound.handle for bound in bounds), initial)
        with ir.InsertionPoint(counted.body):
            done = Register(counted.induction_variable).convert(I64)
            scf.yield_(step(done, list(counted.inner_iter_args)))
        return results.receive(counted.results)
    initial.insert(0, count.like(0).handle)
    types = [value.type for value in initial]
    repeated = scf.WhileOp(types, initial)
    with ir.InsertionPoint(test := repeated.before.blocks.append(*types)):
        goes_on = Register(tensor.extract(test.arguments[1], []), BOOL)
        scf.condition((goes_on & (Register(test.arguments[0], I64) < count)).handle, test.arguments)
    with ir.InsertionPoint(body := repeated.after.blocks.append(*types)):
        done = Register(body.arguments[0], I64)
        scf.yield_([(done + 1).handle, *step(done, list(body.arguments)[1:])])
    return results.receive(list(repeated.results)[1:])


def _step(b: Builder, op: ops.Loop, number: Register, values: list[Value]) -> list[Value]:
    counter = wrap(b, flow.tensor_splat(signless_type(COUNTER), number.handle, []), COUNTER)
    kept = len(op.initial)
    results = op.body.inline([counter, *values[:kept]])
    stacked = map(partial(_stacked, b, number.convert(None)), values[kept:], results[kept:])
    return [*results[:kept], *stacked]


def _stacked(b: Builder, number: Register, stack: Value, result: Value) -> Value:
    row = b.unsqueeze(result, 0)
    starts = [number.handle, *[index(0).handle] * result.rank]
    sizes = map(dynamic_sizes, (stack.shape, row.shape))
    updated = flow.tensor_update(unwrap(stack), next(sizes), starts, unwrap(row), next(sizes))
    return wrap(b, updated, stack.spec)


class _Passed:
    """Tensors on their way into or out of a region, followed by the sizes that vary."""

    def __init__(self, b: Builder, specs: list[TensorSpec], symbols: Sequence[str]) -> None:
        self._b, self.specs = b, specs
        self._symbols = list(dict(sizes_taken(symbols, specs, specs)))

    @property
    def types(self) -> list[ir.Type]:
        return [*map(signless_type, self.specs), *[ir.IndexType.get()] * len(self._symbols)]

    def send(
        self, values: Sequence[Value], lowered: Callable[[Value], ir.Value] = unwrap
    ) -> list[ir.Value]:
        """Were IREE to find that a size is constant, it would leave types that disagree."""
        sizes = dict(sizes_taken(self._symbols, self.specs, (x.spec for x in values)))
        tensors = (
            _as(lowered(x), x.spec, spec) for x, spec in zip(values, self.specs, strict=True)
        )
        return [*tensors, *(opaque_number(index(sizes[name])).handle for name in self._symbols)]

    def receive(self, handles: Iterable[ir.Value]) -> list[Value]:
        handles = list(handles)
        # IREE may otherwise submit what a region reads together with what reads its results.
        opaque_number(index(0))
        for name, size in zip(self._symbols, handles[len(self.specs) :], strict=True):
            bind_symbol(name, size)
        return [wrap_sized(self._b, x, spec) for x, spec in zip(handles, self.specs, strict=False)]


def _as(handle: ir.Value, own: TensorSpec, wanted: TensorSpec) -> ir.Value:
    """With the axes dynamic that are so in `wanted`."""
    if handle.type == (target := signless_type(wanted)):
        return handle
    sizes = zip(own.shape, wanted.shape, strict=True)
    dynamic = [index(size).handle for size, other in sizes if not is_fixed(other)]
    return flow.TensorReshapeOp(target, handle, dynamic_sizes(own.shape), dynamic).result
