"""Attention's heads, as [batch, head, token, feature]."""

from netkiln.dialect import Builder, Value
from netkiln.importers.compositions.cutting import split, split_evenly
from netkiln.support import require


def split_heads(b: Builder, x: Value, heads: int) -> Value:
    """From [batch, token, feature]."""
    require(x.rank == 3 and heads > 0, problem := f"cannot cut {x} into {heads} heads")
    require(x.shape[2] % heads == 0, problem)
    return b.move_axis(b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def join_heads(b: Builder, x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return b.reshape(b.move_axis(x, 1, 2), (batch, length, heads * depth))


def repeat_heads(b: Builder, x: Value, heads: int) -> Value:
    """Keys or values for each head, from those that groups of heads share."""
    *batch, groups, length, depth = x.shape
    require(groups and heads % groups == 0, f"{heads} heads cannot share {x}")
    shared = b.broadcast(b.unsqueeze(x, -3), (*batch, groups, heads // groups, length, depth))
    return b.reshape(shared, (*batch, heads, length, depth))


def rotate(b: Builder, x: Value, cosines: Value, sines: Value, *, interleaved: bool) -> Value:
    """Turns a pair of features by each angle, and leaves those after them as they are.

    A pair are neighbours if they are `interleaved`, and else one from each half.
    """
    pairs = cosines.shape[-1]
    turned, kept = split(b, x, -1, [2 * pairs, x.shape[-1] - 2 * pairs])
    if interleaved:
        real, imaginary = (b.slice(turned, -1, first, 2 * pairs, 2) for first in (0, 1))
    else:
        real, imaginary = split_evenly(b, turned, -1, 2)
    parts = [real * cosines - imaginary * sines, imaginary * cosines + real * sines]
    y = b.reshape(b.stack(parts, -1), turned.shape) if interleaved else b.concat(parts, -1)
    return b.concat([y, kept], -1) if kept.shape[-1] else y
