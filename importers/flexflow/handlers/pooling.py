"""Pooling."""

import math
from functools import partial

from netkiln.dialect import Builder, Value, Window
from netkiln.importers import compositions as c
from netkiln.importers.aten.images import on_batch
from netkiln.importers.flexflow.graph import RESHAPES
from netkiln.importers.flexflow.handlers.activations import activated
from netkiln.importers.flexflow.node import Node, as_integers, as_pair
from netkiln.importers.flexflow.registry import handles
from netkiln.importers.flexflow.weights import SeededWeights
from netkiln.support import possibly, require

_MAX, _AVERAGE = 30, 31
_ADAPTIVE = (3, 1, 0, _AVERAGE)  # how every AdaptiveAvgPool2d is written


@handles(
    "POOL2D",
    settings=("output_size", "ceil_mode", "dilation", "count_include_pad", "divisor_override"),
)
def pool(b: Builder, node: Node) -> Value:
    return on_batch(b, node.tensor(), 2, partial(_pool, b, node))


def _pool(b: Builder, node: Node, x: Value) -> Value:
    fields = node.arguments(5)
    (size, strides, padding), (kind, activation) = map(as_pair, fields[:3]), as_integers(fields[3:])
    require(kind in (_MAX, _AVERAGE), f"{kind} is no kind of pool; those are {_MAX} and {_AVERAGE}")
    may_adapt = tuple(fields[:4]) == _ADAPTIVE and not node.is_given("output_size")
    guess = _adaptive_size(node, x) if may_adapt else None
    if (output_size := node.assume("output_size", guess, in_doubt=may_adapt)) is not None:
        require(kind == _AVERAGE, "only an average pool can be adaptive")
        y = c.adaptive_pool(b, "mean", x, as_pair(output_size))
    else:
        dilations = as_pair(node.assume("dilation", 1, in_doubt=kind == _MAX and size != (1, 1)))
        require(kind == _MAX or dilations == (1, 1), "an average pool has no dilation")
        window = Window(size, strides, dilations, padding, padding)
        fits = all(2 * axis.before <= axis.span for axis in window.axes)
        require(fits, f"a padding of {padding} is over half the window")
        y = _fixed_pool(b, node, x, window, kind)
    return activated(b, y, activation)


def _adaptive_size(node: Node, x: Value) -> int | None:
    """The width of the LINEAR that follows is the only sign of an adaptive pool."""
    _, channels, height, width = x.shape
    literal = channels * (height - 2) * (width - 2) if min(height, width) >= 3 else None
    for line in node.graph.readers_beyond(node.line.name, RESHAPES):
        source = node.graph.lines[line.reads[0]]
        keeps_channels = source.op in ("RESHAPE", "VIEW") and len(source.fields) > 2
        if line.op != "LINEAR" or source is node.line or keeps_channels:
            continue
        if isinstance(node.weights, SeededWeights):
            return 1  # there are no original numbers to miss
        features = node.weights.input_width(line) or 0
        side = math.isqrt(features // max(channels, 1))
        is_square = side and channels * side * side == features
        if is_square and (features != literal or side == 1):
            return side
        if features == literal and not is_square:
            return None
    why = "FlexFlow writes every AdaptiveAvgPool2d like AvgPool2d(3, 1), for which the size is None"
    size: int | None = node.demand("output_size", why, 1)
    return size


def _fixed_pool(b: Builder, node: Node, x: Value, window: Window, kind: int) -> Value:
    overhangs = any(possibly(n > 0) for n in c.ceil_mode_overhang(window, x.shape[2:]))
    ceil_mode = node.assume("ceil_mode", False, in_doubt=overhangs)
    if kind == _MAX:
        return c.max_pool(b, x, window, ceil_mode=ceil_mode)
    divisor = node.assume("divisor_override", None)
    counts_padding = node.assume("count_include_pad", True, in_doubt=window.is_padded)
    return c.mean_pool(
        b, x, window, ceil_mode=ceil_mode, counts_padding=counts_padding, divisor=divisor
    )
