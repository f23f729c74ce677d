"""Finds the loops whose rows are independent, as a recurrent layer's are, and plans their steps."""

import itertools

from netkiln.dialect import Op, Value, ops
from netkiln.dialect.spans import Span
from netkiln.dialect.walking import is_beside, terminator_of
from netkiln.pipelines.cpu.back_end import CpuBackEnd
from netkiln.pipelines.cpu.memory import SCRATCH_BYTES
from netkiln.pipelines.cpu.recurrence import Direction, Map, Place, Product, RecurrenceKernel
from netkiln.pipelines.cpu.selection.packing import pack
from netkiln.pipelines.emit.epilogue import Epilogue, Read
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.register import BOOL, F32
from netkiln.pipelines.emit.views import View
from netkiln.pipelines.fusion.back_end import Destination
from netkiln.support import TensorSpec, is_fixed, provably

_MOST_ROWS = 12  # of a job, which share each pass over the weights
_MOST_OPERANDS = 12


def _is_recurrence(b: CpuBackEnd, loop: ops.Loop) -> bool:
    """Whether the body is products by fixed weights, and elementwise ops on slices of rows."""
    results, body = loop.body.results, _body(loop)
    if loop.steps is None or not loop.initial or not loop.initial[0].rank:
        return False
    rows = loop.initial[0].shape[0]
    if not all(
        x.rank == 2 and x.shape[0] == rows and is_fixed(x.shape[1]) for x in (*loop.initial, *body)
    ):
        return False
    are_computed = all(isinstance(x.producer, ops.Elementwise | ops.Matmul) for x in results)
    are_inside = all(_is_inside(x, loop) and x.dtype == F32 for x in results)
    outside = {
        x.handle
        for v in body
        for x in _op(v).operands.values()
        if not _is_inside(x, loop) and x.size != 1
    }
    channels = sum(x.shape[1] for x in body if _is_kept(x))
    fits = (
        4 * channels * _rows_per_job(rows) <= SCRATCH_BYTES // 2 and len(outside) <= _MOST_OPERANDS
    )
    return are_computed and are_inside and fits and all(_is_step(x, loop) for x in body)


def _is_step(value: Value, loop: ops.Loop) -> bool:
    op, counter = _op(value), loop.body.block.arguments[0]
    if isinstance(op, ops.Gather):
        reads_step = (
            op.indices.handle == counter and op.axis == 0 and not _is_inside(op.table, loop)
        )
        return (
            reads_step and value.dtype == F32 and provably(op.table.shape[0] >= (loop.steps or 0))
        )
    inside = [x for x in op.operands.values() if _is_inside(x, loop)]
    are_floats = all(x.dtype == F32 or x in inside for x in op.operands.values())
    if not are_floats or any(x.handle == counter for x in inside):
        return False
    match op:
        case ops.Matmul(lhs, rhs):
            return (
                len(op.operands) == 2
                and op.clamp == ops.UNBOUNDED
                and inside == [lhs]
                and rhs.rank == 2
            )
        case ops.Slice():
            return op.steps == (1, 1) and op.starts[0] == 0 and value.dtype == F32 and bool(inside)
    is_formula = isinstance(op, ops.Elementwise) and not isinstance(op, ops.Fmod)
    return is_formula and value.dtype in (F32, BOOL)


def _body(loop: ops.Loop) -> list[Value]:
    results = (x for operation in loop.body.block for x in operation.results)
    return [Value(result, loop.body.builder) for result in results]


def _op(value: Value) -> Op:
    assert value.producer is not None
    return value.producer


def _is_inside(value: Value, loop: ops.Loop) -> bool:
    return is_beside(value.handle, terminator_of(loop.body.block))


def _is_kept(value: Value) -> bool:
    """In scratch memory. The others are read where they lie, or computed within their reader."""
    if not isinstance(value.producer, ops.Elementwise):
        return isinstance(value.producer, ops.Matmul)
    readers = (value.builder.read(use.owner) for use in value.handle.uses)
    is_fused = value.has_one_use and isinstance(next(readers), ops.Elementwise)
    return value.dtype == F32 and not is_fused


def _rows_per_job(rows: int) -> int:
    return ceil_div(rows, ceil_div(rows, _MOST_ROWS)) if is_fixed(rows) else _MOST_ROWS // 2


class _Plan:
    def __init__(self, b: CpuBackEnd, loop: ops.Loop, operands: dict[str, View]) -> None:
        """Adds to `operands`."""
        self._b, self._loop, self.rows = b, loop, loop.initial[0].shape[0]
        self.operands = operands
        self.scratch: dict[str, int] = {}
        carried = list(loop.body.block.arguments)[1:]
        self._places = {x: Place(f"result{n}") for n, x in enumerate(carried)}
        before = tuple(self._copy(x, f"result{n}") for n, x in enumerate(loop.initial))
        body = _body(loop)
        self._fused = {x.handle for x in body if not _is_kept(x)}
        stages = [self._stage(x) for x in body if _is_kept(x)]
        stages += (self._copy(x, f"result{n}") for n, x in enumerate(loop.body.results))
        results = tuple((f"result{n}", spec.shape) for n, spec in enumerate(loop.infer_all()))
        scratch = tuple(self.scratch.items())
        self.direction = Direction(
            loop.steps or 0, loop.reverse, before, tuple(stages), scratch, results
        )

    def _stage(self, value: Value) -> Product | Map:
        b, op, target = self._b, _op(value), f"scratch{len(self.scratch)}"
        self.scratch[target], self._places[value.handle] = value.shape[1], Place(target)
        if not isinstance(op, ops.Matmul):
            epilogue, read = Epilogue.leading_to(
                value, None, {value.handle, *self._fused}, b.formula_of
            )
            return Map(target, epilogue, tuple(map(self._place, read)))
        rows = _rows_per_job(self.rows) if is_fixed(self.rows) else self.rows
        packed = pack(b, op, b.unsqueeze(op.rhs, 0), rows, op.lhs.spec.nbytes)
        weights = self._operand(packed.operands["weights"]).name
        return Product(
            target, self._place(op.lhs), weights, packed.dot, packed.tiling.blocks, packed.tiling.mr
        )

    def _copy(self, value: Value, target: str) -> Map:
        return Map(target, Epilogue((Read(0),)), (self._place(value),))

    def _place(self, value: Value) -> Place:
        if value.handle not in self._places:
            match value.producer if _is_inside(value, self._loop) else None:
                case ops.Slice(whole, starts):
                    name, channel = self._place(whole)
                    return Place(name, channel + starts[1])
                case ops.Gather(sequence):
                    view = self._b.view(sequence)
                case _:
                    view = self._b.view(value, (1, 1, *value.shape)[-2:])
            self._places[value.handle] = self._operand(view)
        return self._places[value.handle]

    def _operand(self, view: View) -> Place:
        name = f"operand{len(self.operands)}"
        self.operands[name] = View(view.storage, view.layout.broadcast(view.layout.shape))
        return Place(name)


def recurrence(b: CpuBackEnd, *loops: ops.Loop) -> list[Value]:
    """The results of all the loops."""
    operands: dict[str, View] = {}
    directions, rows = (
        tuple(_Plan(b, loop, operands).direction for loop in loops),
        loops[0].initial[0].shape[0],
    )
    kernel = RecurrenceKernel(directions, rows, _rows_per_job(rows), b.vectors.lanes)
    specs, work = (
        [x for loop in loops for x in loop.infer_all()],
        sum(x.multiply_adds for x in loops),
    )
    *starts, size = itertools.accumulate((spec.size for spec in specs), initial=0)
    whole = b.dispatch(kernel, Destination.new(TensorSpec([size])), work, **operands)
    parts = zip(starts, specs, strict=True)
    return [b.reshape(b.take(whole, 0, Span(at, x.size)), x.shape) for at, x in parts]


CpuBackEnd.selection.loops.append((_is_recurrence, recurrence))
