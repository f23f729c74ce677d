"""Running sums of tensors in symbols, for which IREE's own scan would overflow its stack."""

from netkiln.dialect import Builder, Value, ops
from netkiln.dialect.ops.checks import with_size
from netkiln.pipelines.emit.control_flow import loop
from netkiln.pipelines.emit.indexing import ceil_div
from netkiln.pipelines.emit.register import Index, Register
from netkiln.pipelines.legalize.loops import element_of, loop_position, map_over
from netkiln.pipelines.legalize.lowering import in_memory
from netkiln.support import TensorSpec, is_fixed, provably
from netkiln.support.dtypes import accumulator_dtype

_BLOCK, _LEVELS = 64, 2


def cumsum_in_blocks(b: Builder, op: ops.Cumsum) -> Value | None:
    if is_fixed(op.input.size):
        return None
    x = b.cast(op.input, accumulator_dtype(op.input.dtype))
    return b.cast(_running_sums(b, x, op.axis, _LEVELS), op.input.dtype)


def _running_sums(b: Builder, x: Value, axis: int, levels: int) -> Value:
    """Each element adds up its own block so far, and the running sum of the blocks before."""
    x, extent = in_memory(b, x), x.shape[axis]
    if not levels or provably(extent <= _BLOCK):
        return map_over(b, x.spec, [], lambda: _total(x, axis, 0, loop_position(axis) + 1, extent))

    def block_total() -> Register:
        first = loop_position(axis) * _BLOCK
        return _total(x, axis, (first - _BLOCK).maximum(0), first, _BLOCK)

    # The first is 0, so that their running sums leave out an element's own block.
    blocks = TensorSpec(with_size(x.shape, axis, ceil_div(extent, _BLOCK)), x.dtype)
    before = in_memory(b, _running_sums(b, map_over(b, blocks, [], block_total), axis, levels - 1))

    def element() -> Register:
        block = (position := loop_position(axis)) // _BLOCK
        earlier = element_of(before, [*_place(x)[:axis], block, *_place(x)[axis + 1 :]])
        return earlier + _total(x, axis, block * _BLOCK, position + 1, _BLOCK)

    return map_over(b, x.spec, [], element)


def _total(x: Value, axis: int, start: Index, stop: Index, longest: int) -> Register:
    total, place = [Register.constant(0, x.dtype)], _place(x)
    for position in loop(stop, start=start, carrying=total, steps=longest):
        total[0] += element_of(x, [*place[:axis], position, *place[axis + 1 :]])
    return total[0]


def _place(x: Value) -> list[Index]:
    return [loop_position(axis) for axis in range(x.rank)]
