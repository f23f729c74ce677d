"""`linalg.generic`, written as index expressions and a Python function for its body."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from netkiln.dialect import Builder, Value
from netkiln.dialect.bindings import affine, ir, linalg, tensor
from netkiln.dialect.ops.checks import with_size
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.register import Index, Register, index
from netkiln.pipelines.emit.summation import BLOCK, summing
from netkiln.pipelines.legalize.lowering import Legalizer, empty, in_memory, unwrap, wrap
from netkiln.support import Shape, TensorSpec, is_fixed, is_float, provably

Subscripts: TypeAlias = Sequence[ir.AffineExpr | int]
Read: TypeAlias = tuple[Value, Subscripts]

_LONGEST_PLAIN_SUM = 2 * BLOCK  # longer than a block, since partial sums pass through memory


def loop_variables(count: int, first: int = 0) -> list[ir.AffineExpr]:
    """A nest has a loop per axis of its result, followed by its reduction loops."""
    return [ir.AffineDimExpr.get(first + position) for position in range(count)]


def map_over(
    b: Builder, result: TensorSpec, reads: Sequence[Read], body: Callable[..., Register]
) -> Value:
    """`result[i...] = body(*elements)`."""
    return _generic(b, result, reads, empty(result), 0, lambda _, *elements: body(*elements))


def map_elements(
    b: Builder, result: TensorSpec, *operands: Value, body: Callable[..., Register]
) -> Value:
    """As `map_over`, for operands that broadcast to the result."""
    rank = len(result.shape)
    reads = []
    for operand in operands:
        # Without its broadcast axes, an operand's map is one that IREE vectorizes and fuses.
        kept = [axis for axis, size in enumerate(operand.shape) if size != 1]
        squeezed = b.reshape(operand, (operand.shape[axis] for axis in kept))
        reads.append((squeezed, [loop_variables(rank)[axis] for axis in kept]))
    return map_over(b, result, reads, body)


def reduce_over(
    b: Builder,
    result: TensorSpec,
    reads: Sequence[Read],
    *,
    loops: int,
    initial: float,
    step: Callable[..., Register],
) -> Value:
    """`result[i...] = step(result[i...], *elements)`, over `loops` further loops."""
    if isinstance(b, Legalizer) and b.reduces_in_body:
        return _reduce_in_body(b, result, reads, loops, initial, step)
    return _generic(b, result, reads, filled(result, initial), loops, step)


def sum_over(
    b: Builder,
    result: TensorSpec,
    reads: Sequence[Read],
    *,
    loops: int,
    step: Callable[..., Register],
) -> Value:
    """As `reduce_over`, for a `step` that adds a term. A long float sum is taken in blocks."""
    *window, depth = _extents(reads, len(result.shape), loops)
    if not is_float(result.dtype) or provably(math.prod(window) * depth <= _LONGEST_PLAIN_SUM):
        return reduce_over(b, result, reads, loops=loops, initial=0, step=step)
    span, last = _LONGEST_PLAIN_SUM // math.prod(window), len(result.shape) + loops - 1
    is_splittable = (
        is_fixed(depth, *window)
        and span
        and all(ir.AffineDimExpr.get(last) in at for _, at in reads)
    )
    if not is_splittable:
        return _reduce_in_body(b, result, reads, loops, 0, step, is_sum=True)
    parts = math.ceil(depth / span)
    split = [_in_parts(b, read, last, parts) for read in reads]
    partial = TensorSpec((parts, *result.shape), result.dtype)
    sums = reduce_over(b, partial, split, loops=loops, initial=0, step=step)
    return b.reduce("sum", sums, [0], keep=False)


def _in_parts(b: Builder, read: Read, split_loop: int, parts: int) -> Read:
    """A new first loop counts the parts of the axis along which `split_loop` runs."""
    value, subscripts = read[0], list(map(_affine, read[1]))
    axis = subscripts.index(ir.AffineDimExpr.get(split_loop))
    padded = b.pad_axis(value, axis, 0, -value.shape[axis] % parts)
    shifted = [subscript.shift_dims(split_loop + 1, 1) for subscript in subscripts]
    shifted.insert(axis, *loop_variables(1))
    return in_memory(
        b, b.reshape(padded, with_size(value.shape, axis, parts, padded.shape[axis] // parts))
    ), shifted


def _extents(reads: Sequence[Read], first: int, count: int) -> list[int]:
    sizes = {at: n for value, places in reads for at, n in zip(places, value.shape, strict=True)}
    return [sizes[variable] for variable in loop_variables(count, first)]


def _reduce_in_body(
    b: Builder,
    result: TensorSpec,
    reads: Sequence[Read],
    loops: int,
    initial: float,
    step: Callable[..., Register],
    *,
    is_sum: bool = False,
) -> Value:
    """Each element's loops are `scf.for`s, with the running result in a register."""
    stored, rank = [(in_memory(b, v), list(map(_affine, at))) for v, at in reads], len(result.shape)

    def nest(place: list[Index], extents: Sequence[int], total: list[Register]) -> Register:
        if extents:
            count, *inner = extents
            blocked = summing(count, total, terms=math.prod(inner))
            for position in blocked if is_sum else loop(count, carrying=total):
                nest([*place, position], inner, total)
        else:
            elements = (element_of(v, [_applied(at, place) for at in ats]) for v, ats in stored)
            total[0] = step(total[0], *elements)
        return total[0]

    def element() -> Register:
        total = [Register.constant(initial, result.dtype)]
        return nest([*map(loop_position, range(rank))], _extents(stored, rank, loops), total)

    return map_over(b, result, [], element)


def _applied(subscript: ir.AffineExpr, place: Sequence[Index]) -> Register:
    map = ir.AffineMap.get(len(place), 0, [subscript])
    return Register(affine.apply(map, [index(position).handle for position in place]))


def filled(spec: TensorSpec, number: float) -> ir.Value:
    return linalg.fill(Register.constant(number, spec.dtype).handle, outs=[empty(spec)])


def extent_of(b: Builder, shape: Shape, like: Value) -> Value:
    """An operand that is never read, and only gives reduction loops their bounds."""
    spec = TensorSpec(shape, like.dtype)
    return wrap(b, empty(spec), spec)


def loop_position(axis: int) -> Register:
    """Within a body: the current index along an axis of the result."""
    return Register(linalg.IndexOp(axis).result)


def element_of(value: Value, subscripts: Sequence[Index]) -> Register:
    """Within a body: reads a value that is `in_memory`. The position must be in bounds."""
    positions = [index(subscript).handle for subscript in subscripts]
    return Register(tensor.extract(unwrap(value), positions), value.dtype)


def _generic(
    b: Builder,
    result: TensorSpec,
    reads: Sequence[Read],
    destination: ir.Value,
    reductions: int,
    body: Callable[..., Register],
) -> Value:
    rank = len(result.shape)
    subscripts = [*(subscripts for _, subscripts in reads), loop_variables(rank)]
    maps = [ir.AffineMap.get(rank + reductions, 0, list(map(_affine, s))) for s in subscripts]
    iterators = [linalg.IteratorType.parallel] * rank + [linalg.IteratorType.reduction] * reductions
    inputs = [unwrap(value) for value, _ in reads]
    generic = linalg.GenericOp([destination.type], inputs, [destination], maps, iterators)
    block = generic.regions[0].blocks.append(*(v.type.element_type for v in generic.operands))
    dtypes = [*(value.dtype for value, _ in reads), result.dtype]
    with ir.InsertionPoint(block):
        *elements, current = map(Register, block.arguments, dtypes)
        linalg.yield_([body(current, *elements).handle])
    return wrap(b, generic.result, result)


def _affine(subscript: ir.AffineExpr | int) -> ir.AffineExpr:
    return ir.AffineConstantExpr.get(subscript) if isinstance(subscript, int) else subscript
