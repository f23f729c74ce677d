"""Between sizes and tensors. Like constants, tensors of sizes are lowered last."""

import functools
import math
import operator

from netkiln.dialect import Builder, Value, ops
from netkiln.pipelines.emit.indexing import ravel
from netkiln.pipelines.emit.register import I64, Register, index, integer_for, where
from netkiln.pipelines.emit.symbols import bind_symbol
from netkiln.pipelines.legalize.loops import element_of, loop_position, map_over
from netkiln.pipelines.legalize.lowering import LOWERINGS, opaque_number
from netkiln.pipelines.legalize.weights import EMBEDDING
from netkiln.support.sizes import LARGEST_SYMBOL, terms_of


@LOWERINGS.on(ops.Measure)
def lower_measure(b: Builder, op: ops.Measure) -> list[Value]:
    known = op.count.as_sizes
    count = (element_of(op.count, []) if known is None else index(known[0])).convert(I64)
    # Where IREE finds that a size is constant, it leaves types that disagree.
    bind_symbol(op.symbols[0], opaque_number(count).clamp(0, LARGEST_SYMBOL).convert(None).handle)
    return []


@EMBEDDING.on(ops.Sizes)
def embed_sizes(b: Builder, op: ops.Sizes) -> Value:
    """A dispatch computes them. Filling a tensor on the host would mean a wait."""
    spec = op.infer()

    def element() -> Register:
        place = index(ravel([loop_position(axis) for axis in range(len(spec.shape))], spec.shape))
        chosen, *others = map(_from_atoms, op.values)
        for at, other in enumerate(others, 1):
            chosen = where(place.equals(at), other, chosen)
        return chosen.convert(integer_for(*op.values)).convert(spec.dtype)

    return map_over(b, spec, [], element)


def _from_atoms(size: int) -> Register:
    """Within the dispatch, which can take only a few numbers from the host."""
    terms = (
        math.prod([index(atom.size) for atom in atoms], start=index(c))
        for atoms, c in terms_of(size).items()
    )
    return functools.reduce(operator.add, terms)


@EMBEDDING.on(ops.Iota)
def embed_iota(b: Builder, op: ops.Iota) -> Value:
    return map_over(b, op.infer(), [], lambda: loop_position(0).convert(I64))
