"""What PyTorch's image layers share."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from netkiln.dialect import Builder, Value, Window
from netkiln.importers.compositions import PadMode
from netkiln.support import require
from netkiln.support.sizes import Expression

PAD_MODES: dict[str, PadMode] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def per_axis(values: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """One value serves every axis."""
    listed = (values,) if isinstance(values, int | Expression) else tuple(values)
    require(listed and len(listed) in (1, rank), f"expected 1 or {rank} values, not {values}")
    return listed * (rank // len(listed))


def on_batch(b: Builder, x: Value, spatial_rank: int, layer: Callable[[Value], Value]) -> Value:
    """A layer also takes a single image."""
    fits = spatial_rank > 0 and x.rank - spatial_rank in (1, 2)
    require(fits, f"expected images with {spatial_rank} spatial axes, not {x}")
    y = layer(b.with_rank(x, spatial_rank + 2))
    return b.reshape(y, y.shape[-x.rank :])


def padded(window: Window, padding: int | Sequence[int] | str) -> Window:
    if padding == "same":
        require(not window.strides, "'same' padding needs a stride of 1")
        before = tuple((axis.span - 1) // 2 for axis in window.axes)
        return replace(window, before=before, after=tuple(axis.span // 2 for axis in window.axes))
    if isinstance(padding, str):
        require(padding == "valid", f"unknown padding {padding!r}")
        return window
    return replace(window, before=(amounts := per_axis(padding, window.rank)), after=amounts)
