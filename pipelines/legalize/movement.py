"""Data movement: the tensor dialect, and copying generics."""

import itertools
from typing import Any

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.bindings import flow, ir, tensor
from netkiln.dialect.layout import inverse, reordering
from netkiln.dialect.ops.checks import with_size
from netkiln.dialect.types import static_sizes
from netkiln.pipelines.emit.register import Register, dynamic_sizes
from netkiln.pipelines.legalize.loops import loop_variables, map_elements, map_over
from netkiln.pipelines.legalize.lowering import (
    LOWERINGS,
    behind_views,
    in_memory,
    opaque,
    signless_type,
    unwrap,
    wrap,
)
from netkiln.support import Shape, TensorSpec, is_fixed

_MOST_PARTS = 256  # each merge lists them again


@LOWERINGS.on(ops.Reshape)
def lower_reshape(b: Builder, op: ops.Reshape) -> Value:
    """Goes through the flat shape. MLIR's canonicalizer merges the two steps where it can."""
    x, result = unwrap(op.input), op.infer()
    if _changes_one_size(op):
        line = b.reshape(op.input, [result.size])
        return b.reshape(wrap(b, opaque(line), line.spec), op.shape)
    if not is_fixed(*op.input.shape, *op.shape):
        return wrap(b, _reshaped_symbolically(x, op.input.shape, result), result)
    flat = TensorSpec([result.size] if op.input.rank and op.shape else [], result.dtype)
    if op.input.shape != flat.shape:
        x = tensor.collapse_shape(signless_type(flat), x, _one_group(op.input.rank, flat))
    if op.shape != flat.shape:
        groups = _one_group(len(op.shape), flat)
        x = tensor.expand_shape(signless_type(result), x, groups, [], op.shape)
    return wrap(b, x, result)


def _changes_one_size(op: ops.Reshape) -> bool:
    """IREE would drop such a reshape, although it matters where another size is 0."""
    before, after = op.input.shape, op.shape
    if static_sizes(before) != static_sizes(after):
        return False
    kept = [old for old, new in zip(before, after, strict=True) if old == new]
    return len(kept) == len(before) - 1 and not is_fixed(*kept)


def _reshaped_symbolically(x: ir.Value, shape: Shape, result: TensorSpec) -> ir.Value:
    """IREE fuses across axes of size 1. Across other reshapes it would lose track of the sizes."""
    core = TensorSpec([size for size in shape if size != 1], result.dtype)
    if core.shape != tuple(size for size in result.shape if size != 1):
        sizes = dynamic_sizes(shape), dynamic_sizes(result.shape)
        return flow.TensorReshapeOp(signless_type(result), x, *sizes).result
    if shape != core.shape:
        x = tensor.collapse_shape(signless_type(core), x, _with_neighbouring_ones(shape))
    if result.shape != core.shape:
        groups, sizes = _with_neighbouring_ones(result.shape), _mixed(result.shape)
        x = tensor.expand_shape(signless_type(result), x, groups, *sizes)
    return x


def _with_neighbouring_ones(shape: Shape) -> list[list[int]]:
    _, *starts = (axis for axis, size in enumerate(shape) if size != 1)
    return [list(range(*ends)) for ends in itertools.pairwise([0, *starts, len(shape)])]


def _mixed(*lists: Shape) -> tuple[Any, ...]:
    """As MLIR takes lists of sizes: the values in each, and then the constants of each."""
    return *map(dynamic_sizes, lists), *map(static_sizes, lists)


def _one_group(rank: int, flat: TensorSpec) -> list[list[int]]:
    return [list(range(rank))] if flat.shape else []


@LOWERINGS.on(ops.Transpose)
def lower_transpose(b: Builder, op: ops.Transpose) -> Value:
    result = op.infer()
    moved = [axis for axis in op.permutation if op.input.shape[axis] != 1]
    if moved == sorted(moved):
        return b.reshape(op.input, result.shape)
    loops = loop_variables(op.input.rank)
    return map_over(
        b, result, [(in_memory(b, op.input), [loops[a] for a in inverse(op.permutation)])], _copy
    )


@LOWERINGS.on(ops.LayoutTransform)
def lower_layout_transform(b: Builder, op: ops.LayoutTransform) -> Value:
    source, target = op.layouts
    sizes = source.sizes(op.input.shape)
    plain = b.reshape(b.transpose(op.input, source.unblocking_order()), sizes.values())
    plain = b.transpose(plain, reordering(source.axes, target.axes))
    shape, order = target.shape(sizes), target.unblocking_order()
    padded = b.pad(plain, [(0, whole - sizes[axis]) for axis, whole in target.sizes(shape).items()])
    return b.transpose(b.reshape(padded, (shape[axis] for axis in order)), inverse(order))


@LOWERINGS.on(ops.Broadcast)
def lower_broadcast(b: Builder, op: ops.Broadcast) -> Value:
    return map_elements(b, op.infer(), op.input, body=_copy)


def _copy(element: Register) -> Register:
    return element


@LOWERINGS.on(ops.Concat)
def lower_concat(b: Builder, op: ops.Concat) -> Value:
    """A tree of joins becomes one op, so that each part is copied once."""
    parts: list[ir.Value] = []
    result, length = op.infer(), op.lhs.shape[op.axis]
    if is_fixed(result.shape[op.axis]) and not is_fixed(length):  # IREE would lose the total
        padded = b.pad_axis(op.lhs, op.axis, 0, op.rhs.shape[op.axis])
        return b.emit(ops.Insert(padded, op.rhs, op.axis, length))
    for operand in op.lhs, op.rhs:
        part = unwrap(b.reshape(operand, with_size(result.shape, op.axis, operand.shape[op.axis])))
        joined = isinstance(part.owner, tensor.ConcatOp) and part.owner.dim.value == op.axis
        is_merged = joined and len(part.owner.inputs) < _MOST_PARTS and operand.has_one_use
        parts += part.owner.inputs if is_merged else [part]
    return wrap(b, tensor.concat(signless_type(result), op.axis, parts), result)


@LOWERINGS.on(ops.Insert)
def lower_insert(b: Builder, op: ops.Insert) -> Value:
    place, update = op.place, unwrap(in_memory(b, op.update))
    ranges = _mixed(place.starts, place.sizes, place.steps)
    return wrap(b, tensor.insert_slice(update, unwrap(op.target), *ranges), op.infer())


@LOWERINGS.on(ops.Slice)
def lower_slice(b: Builder, op: ops.Slice) -> Value:
    result, ranges = op.infer(), (op.starts, op.sizes, op.steps)
    if not op.input.size:
        return b.full(result.shape, 0, result.dtype)
    whole = unwrap(in_memory(b, op.input))
    sliced = tensor.extract_slice(signless_type(result), whole, *_mixed(*ranges))
    return wrap(b, sliced, result)


@LOWERINGS.on(ops.Pad)
def lower_pad(b: Builder, op: ops.Pad) -> Value:
    result = op.infer()
    if not op.input.size:
        return b.full(result.shape, op.fill, result.dtype)
    if isinstance(behind_views(unwrap(op.input)).owner, tensor.PadOp):
        return _pad_by_joining(b, op)
    fill = Register.constant(op.fill, result.dtype)
    pad = tensor.PadOp(signless_type(result), unwrap(op.input), *_mixed(op.before, op.after))
    with ir.InsertionPoint(pad.region.blocks.append(*[ir.IndexType.get()] * op.input.rank)):
        tensor.yield_(fill.handle)
    return wrap(b, pad.result, result)


def _pad_by_joining(b: Builder, op: ops.Pad) -> Value:
    """IREE fails on a `tensor.pad` of a `tensor.pad` with another fill."""
    x = op.input
    for axis, amounts in enumerate(zip(op.before, op.after, strict=True)):
        before, after = (b.full(with_size(x.shape, axis, n), op.fill, x.dtype) for n in amounts)
        x = b.concat([before, x, after], axis)
    return x
