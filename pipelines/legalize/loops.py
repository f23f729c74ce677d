"""`linalg.generic`, written as index expressions and a Python function for its body."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from netkiln._mlir import affine, ir, linalg, tensor
from netkiln._specs import Shape, TensorSpec
from netkiln.dialect import Builder, Value
from netkiln.pipelines.control_flow import loop
from netkiln.pipelines.legalize.lowering import Legalizer, empty, in_memory, unwrap, wrap
from netkiln.pipelines.scalar import Index, Scalar, index

Subscripts: TypeAlias = Sequence[ir.AffineExpr | int]
Read: TypeAlias = tuple[Value, Subscripts]


def loop_variables(count: int, first: int = 0) -> list[ir.AffineExpr]:
    """A nest has a loop per axis of its result, followed by its reduction loops."""
    return [ir.AffineDimExpr.get(first + position) for position in range(count)]


def map_over(
    b: Builder, result: TensorSpec, reads: Sequence[Read], body: Callable[..., Scalar]
) -> Value:
    """`result[i...] = body(*elements)`."""
    return _generic(b, result, reads, empty(result), 0, lambda _, *elements: body(*elements))


def map_elements(
    b: Builder, result: TensorSpec, *operands: Value, body: Callable[..., Scalar]
) -> Value:
    """As `map_over`, for operands that broadcast to the result."""
    rank = len(result.shape)
    reads = []
    for operand in operands:
        # Without its broadcast axes, an operand's map is one that IREE vectorizes and fuses.
        kept = [axis for axis, size in enumerate(operand.shape) if size > 1]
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
    step: Callable[..., Scalar],
) -> Value:
    """`result[i...] = step(result[i...], *elements)`, over `loops` further loops."""
    if isinstance(b, Legalizer) and b.reduces_in_body:
        stored = [(in_memory(b, value), list(map(_affine, at))) for value, at in reads]
        return map_over(b, result, [], lambda: _fold(result, stored, loops, initial, step))
    return _generic(b, result, reads, filled(result, initial), loops, step)


def _fold(
    result: TensorSpec,
    reads: Sequence[Read],
    loops: int,
    initial: float,
    step: Callable[..., Scalar],
) -> Scalar:
    """Within a body: one element of a reduction."""
    rank, total = len(result.shape), [Scalar.constant(initial, result.dtype)]
    extents = {at: n for value, places in reads for at, n in zip(places, value.shape, strict=True)}

    def nest(place: list[Index]) -> None:
        if len(place) < rank + loops:
            for position in loop(extents[ir.AffineDimExpr.get(len(place))], carrying=total):
                nest([*place, position])
        else:
            elements = (
                element_of(v, [_applied(at, place) for at in places]) for v, places in reads
            )
            total[0] = step(total[0], *elements)

    nest([loop_position(axis) for axis in range(rank)])
    return total[0]


def _applied(subscript: ir.AffineExpr, place: Sequence[Index]) -> Scalar:
    map = ir.AffineMap.get(len(place), 0, [subscript])
    return Scalar(affine.apply(map, [index(position).handle for position in place]))


def filled(spec: TensorSpec, number: float) -> ir.Value:
    return linalg.fill(Scalar.constant(number, spec.dtype).handle, outs=[empty(spec)])


def extent_of(b: Builder, shape: Shape, like: Value) -> Value:
    """An operand that is never read, and only gives reduction loops their bounds."""
    spec = TensorSpec(shape, like.dtype)
    return wrap(b, empty(spec), spec)


def loop_position(axis: int) -> Scalar:
    """Within a body: the current index along an axis of the result."""
    return Scalar(linalg.IndexOp(axis).result)


def element_of(value: Value, subscripts: Sequence[Index]) -> Scalar:
    """Within a body: reads a value that is `in_memory`. The position must be in bounds."""
    positions = [index(subscript).handle for subscript in subscripts]
    return Scalar(tensor.extract(unwrap(value), positions), value.dtype)


def _generic(
    b: Builder,
    result: TensorSpec,
    reads: Sequence[Read],
    destination: ir.Value,
    reductions: int,
    body: Callable[..., Scalar],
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
        *elements, current = map(Scalar, block.arguments, dtypes)
        linalg.yield_([body(current, *elements).handle])
    return wrap(b, generic.result, result)


def _affine(subscript: ir.AffineExpr | int) -> ir.AffineExpr:
    return ir.AffineConstantExpr.get(subscript) if isinstance(subscript, int) else subscript
