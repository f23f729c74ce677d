"""ONNX Runtime's rotary embedding."""

import numpy as np

from netkiln.dialect import Builder, Value
from netkiln.importers import compositions as c
from netkiln.importers.compositions.heads import join_heads, rotate, split_heads
from netkiln.importers.onnx.registry import handles
from netkiln.support import require


@handles("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    b: Builder,
    x: Value,
    positions: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1,
) -> Value:
    """A lone position is the first token's. ONNX Runtime ignores the scale."""
    require(not is_packed_batching, "is_packed_batching is not supported")
    require(x.rank in (3, 4) and cosines.rank == 2, f"cannot turn {x} by the table {cosines}")
    if rotary_embedding_dim:
        require(x.rank == 4 or num_heads, "rotary_embedding_dim needs num_heads")
        cosines, sines = (b.slice(t, 1, 0, rotary_embedding_dim // 2) for t in (cosines, sines))
    count = num_heads or x.shape[-1] // max(2 * cosines.shape[1], 1)
    heads = x if x.rank == 4 else split_heads(b, x, count)
    if positions.rank < 2:
        positions = b.reshape(b.cast(positions, np.int64), (1, 1)) + b.iota(heads.shape[2])
    y = rotated(b, positions, cosines, sines, heads, interleaved=bool(interleaved))
    return y if x.rank == 4 else join_heads(b, y)


def rotated(
    b: Builder, positions: Value, cosines: Value, sines: Value, x: Value, *, interleaved: bool
) -> Value:
    """The tables have a row for each position."""
    fits = cosines.rank == positions.rank == 2 and cosines.shape == sines.shape
    require(fits, f"cannot look {positions} up in {cosines} and {sines}")
    require(positions.shape[1] == x.shape[2], f"{positions} are not the positions of {x}")
    rows = b.unsqueeze(c.checked_indices(b, positions, cosines.shape[0], wrap=False), 1)
    return rotate(b, x, b.gather(cosines, rows), b.gather(sines, rows), interleaved=interleaved)
