"""Layout assignment.

Windowed ops request channels-last operands, and a transform returns their result to the model's
layout. Ops that work in any layout then inherit channels-last, which pushes that transform down
the graph until it meets its inverse and cancels, or reaches an op that needs it.
"""

import math
from typing import Any

from netkiln.dialect import Builder, Op, Program, Value, ops
from netkiln.dialect.layout import reordering
from netkiln.pipelines.passes.blocks import MOVING_BLOCKS
from netkiln.pipelines.passes.folding import FOLDING
from netkiln.pipelines.patterns import Patterns
from netkiln.support import is_fixed

LAYOUTS = Patterns(FOLDING, MOVING_BLOCKS)


def assign_layouts(program: Program) -> None:
    LAYOUTS.apply_greedily(program)


def in_preferred_layout(op: ops.Windowed) -> bool:
    taps_first = not isinstance(op, ops.Filtered) or op.filter_layout == op.taps_first
    return op.layout == op.channels_last and taps_first


@LAYOUTS.on(ops.Windowed)
def request_channels_last(b: Builder, op: ops.Windowed) -> Value | None:
    if in_preferred_layout(op):
        return None
    changes: dict[str, Any] = {
        name: b.layout_transform(value, op.layout, op.channels_last)
        for name, value in op.operands.items()
        if name in ("input", "residual")
    }
    if isinstance(op, ops.Filtered):
        changes["filter"] = b.layout_transform(op.filter, op.filter_layout, op.taps_first)
        changes["filter_layout"] = op.taps_first
    result = b.emit(op.replace(layout=op.channels_last, **changes))
    return b.layout_transform(result, op.channels_last, op.layout)


@LAYOUTS.on(ops.Elementwise, ops.Concat, ops.Slice, ops.Pad, ops.Reduce, ops.Softmax)
def inherit_layout(b: Builder, op: Op) -> Value | None:
    return _sink_transform(b, op, {name: v for name, v in op.operands.items() if v.rank})


@LAYOUTS.on(ops.Gather)
def inherit_table_layout(b: Builder, op: ops.Gather) -> Value | None:
    return _sink_transform(b, op, {"table": op.table}) if op.indices.rank == 1 else None


@LAYOUTS.on(ops.Resample)
def inherit_image_layout(b: Builder, op: ops.Resample) -> Value | None:
    return _sink_transform(b, op, {"input": op.input})


@LAYOUTS.on(ops.Matmul)
def flatten_channels_last(b: Builder, op: ops.Matmul) -> Value | None:
    """A linear layer on flattened images takes over their transform, by reordering its weights."""
    rows = op.lhs.producer
    transform = _from_channels_last(rows.input) if isinstance(rows, ops.Reshape) else None
    if transform is None or op.lhs.rank != 2 or op.rhs.constant is None or not op.rhs.has_one_use:
        return None
    (depth, columns), image = op.rhs.shape, transform.infer().shape[1:]
    if transform.source[0] != transform.target[0] or math.prod(image) != depth:
        return None
    stated, inherited = (f"{layout[1:]}N" for layout in (transform.target, transform.source))
    weights = b.transpose(b.reshape(op.rhs, (*image, columns)), reordering(stated, inherited))
    lhs, rhs = b.reshape(transform.input, op.lhs.shape), b.reshape(weights, op.rhs.shape)
    return b.emit(op.replace(lhs=lhs, rhs=rhs))


@LAYOUTS.on(ops.LayerNorm)
def norm_of_channels(b: Builder, op: ops.LayerNorm) -> Value | None:
    """Instance and group norms arrive as norms of rows, with a row for each group."""
    transform = _in_groups(op.input)
    if transform is None or len(op.operands) > 1 or op.keeps_mean:
        return None
    normal = b.emit(ops.GroupNorm(transform.input, op.input.shape[1], op.epsilon))
    return b.reshape(b.emit(transform.replace(input=normal)), op.input.shape)


@LAYOUTS.on(ops.Mul, ops.Add)
def constant_for_each_group(b: Builder, op: ops.Mul | ops.Add) -> Value | None:
    """As PyTorch's export of a group norm has them."""
    rows, known = op.lhs.producer, op.rhs.constant
    if not isinstance(rows, ops.Reshape) or known is None or not _in_groups(op.lhs):
        return None
    image, groups = rows.input, rows.shape[1]
    if known.shape != (1, groups, 1):
        return None
    spread = b.along(b.constant(known.repeat(image.shape[1] // groups)), 1, image.rank)
    return b.reshape(b.emit(op.replace(lhs=image, rhs=spread)), rows.shape)


def _in_groups(rows: Value) -> ops.LayoutTransform | None:
    """The transform whose result this is, as [image, group of channels, element]."""
    image = op.input if isinstance(op := rows.producer, ops.Reshape) else rows
    transform = _from_channels_last(image)
    if (
        transform is None
        or rows.rank != 3
        or not transform.target.startswith("NC")
        or not rows.size
    ):
        return None
    (batch, channels, *pixels), (images, groups, _) = image.shape, rows.shape
    fits = pixels and batch == images and is_fixed(channels, groups) and channels % groups == 0
    return transform if fits and transform.source == f"N{transform.target[2:]}C" else None


@LAYOUTS.on(ops.Gather)
def inherit_index_layout(b: Builder, op: ops.Gather) -> Value | None:
    """A look-up in a flat table is elementwise in its indices."""
    return _sink_transform(b, op, {"indices": op.indices}) if op.table.rank == 1 else None


def _sink_transform(b: Builder, op: Op, tensors: dict[str, Value]) -> Value | None:
    """Rewrites `op(transform(x))` as `transform(op(x))`."""
    transform = next(filter(None, map(_from_channels_last, tensors.values())), None)
    if transform is None:
        return None
    inherited, stated = transform.source, transform.target
    operands = {name: b.layout_transform(v, stated, inherited) for name, v in tensors.items()}
    attributes = _transposed_attributes(op, reordering(stated, inherited))
    return b.layout_transform(b.emit(op.replace(**operands, **attributes)), inherited, stated)


def _from_channels_last(value: Value) -> ops.LayoutTransform | None:
    """Only these transforms sink. Were their inverses to sink too, the pass would never end."""
    op = value.producer
    if isinstance(op, ops.LayoutTransform) and op.permutation:
        return op if op.source.endswith("C") and not op.target.endswith("C") else None
    if isinstance(op, ops.Transpose) and op.permutation == reordering("NHWC", "NCHW"):
        return ops.LayoutTransform(op.input, "NHWC", "NCHW")  # the model's own, as in ConvNeXt
    return None


def _transposed_attributes(op: Op, order: tuple[int, ...]) -> dict[str, Any]:
    def per_axis(*names: str) -> dict[str, Any]:
        return {name: tuple(getattr(op, name)[axis] for axis in order) for name in names}

    match op:
        case ops.Gather() if op.table.rank == 1:
            return {}
        case ops.Concat() | ops.Softmax() | ops.Gather() | ops.Resample():
            return {"axis": order.index(op.axis)}
        case ops.Reduce():
            return {"axes": tuple(sorted(map(order.index, op.axes)))}
        case ops.Slice():
            return per_axis("starts", "sizes", "steps")
        case ops.Pad():
            return per_axis("before", "after")
    return {}
