"""Finds the layers that can be quantized, and the tensors that they read as codes.

The program has its layouts, so channels are last. A *source* is a tensor that gets encoded. What is
only moved from sources, as by a concatenation or a max-pool, is moved as codes. Every channel of
every source has a number, and a tensor's `channels` say which of them it holds.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from netkiln.dialect import Builder, Op, Value, ops
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.locations import source_name
from netkiln.dialect.walking import operations, reads, terminator_of
from netkiln.pipelines.passes.blocks import LEAST_DEPTH
from netkiln.pipelines.passes.codes import sees_image
from netkiln.support import Array, is_fixed

Weighted: TypeAlias = ops.Conv | ops.Matmul | ops.Gather

_MOST_TERMS = 2**30 // (255 * 127)  # so that a sum and its bias fit in int32
_LEAST_TABLE = 4096


@dataclass(frozen=True)
class Layer:
    """A product with known weights, or a look-up in a known table."""

    result: Value
    op: Weighted
    weights: Value
    depth_axis: int
    is_integer: bool  # otherwise only its weights are quantized

    @property
    def node(self) -> str:
        return source_name(self.result.handle.owner)

    @property
    def input(self) -> Value:
        assert not isinstance(self.op, ops.Gather)
        return self.op.factors[0]

    @property
    def matrices(self) -> Array:
        """The weights as [tap, input channel, group, output channel]."""
        *_, depth, outputs = self.weights.shape
        groups = self.op.groups if isinstance(self.op, ops.Conv) else 1
        return np.asarray(self.weights.constant).reshape(-1, depth, groups, outputs // groups)


def layers_of(b: Builder, function: func.FuncOp, *, calibrated: bool) -> list[Layer]:
    found = []
    for operation in operations(function):
        op = b.read(operation)
        if isinstance(op, ops.Gather) and _is_table(op):
            found.append(Layer(Value(operation.result, b), op, op.table, 1 - op.axis, False))
        elif isinstance(op, ops.Conv | ops.Matmul) and _are_weights(weights := op.factors[1]):
            # Calibration cannot see into a branch or a loop.
            is_outermost = operation.operation.block == function.entry_block
            is_integer = calibrated and is_outermost and _gains_from_integers(op)
            if is_integer or weights.shape[op.depth_axis] >= LEAST_DEPTH:
                found.append(
                    Layer(Value(operation.result, b), op, weights, op.depth_axis, is_integer)
                )
    return found


def _are_weights(value: Value) -> bool:
    known = value.constant if value.dtype == np.float32 and value.size else None
    return known is not None and bool(np.isfinite(known).all())


def _is_table(op: ops.Gather) -> bool:
    table = op.table
    is_large = table.rank == 2 and _are_weights(table) and table.size >= _LEAST_TABLE
    return is_large and table.shape[1 - op.axis] >= LEAST_DEPTH


def _gains_from_integers(op: ops.Conv | ops.Matmul) -> bool:
    """A depthwise convolution does not: it has few weights, and is no faster in codes."""
    weights = op.factors[1]
    is_depthwise = isinstance(op, ops.Conv) and op.groups > 1 and weights.shape[-2] == 1
    is_batched = isinstance(op, ops.Matmul) and weights.rank > 2
    return not (is_depthwise or is_batched) and math.prod(weights.shape[:-1]) <= _MOST_TERMS


class Network:
    """One entry point's layers, which go by their numbers, and its tensors of codes."""

    def __init__(self, b: Builder, function: func.FuncOp, *, calibrated: bool) -> None:
        self.function = function
        self.layers = layers_of(b, function, calibrated=calibrated)
        self.sources: list[Value] = []
        self.channels: dict[ir.Value, Array] = {}
        self.readers: dict[ir.Value, frozenset[int]] = {}  # the layers that need its codes
        self.joined: list[Array] = []  # channels that must agree on a zero point
        self._parts: dict[ir.Value, list[Value]] = {}
        self._count = 0
        self._exposed = self._read_by_outputs()
        integer = [(n, layer) for n, layer in enumerate(self.layers) if layer.is_integer]
        products = {layer.result.handle for _, layer in integer}
        for number, layer in integer:
            if isinstance(layer.op, ops.Conv):
                self._trace(layer.input, number)
                shortcut = layer.op.residual
                is_projected = shortcut is not None and shortcut.handle in products
                if shortcut is not None and is_projected and shortcut.handle not in self._exposed:
                    self._trace(shortcut, number)
        # A transformer's residual stream has outliers, so only its products read their codes.
        self._shared = set(self.channels)
        for number, layer in integer:
            self._trace(layer.input, number, through_movements=False)

    @property
    def outline(self) -> object:
        """Entry points with equal outlines can share what calibration has found."""
        layers = [(x.node, x.weights.shape, x.is_integer) for x in self.layers]
        return layers, [channels.tolist() for channels in self.channels.values()]

    def is_source(self, tensor: ir.Value) -> bool:
        return not self._parts[tensor]

    def may_decode(self, tensor: ir.Value, reader: ir.OpView) -> bool:
        """Whether it may read the tensor's codes, so that its floats need not be stored."""
        is_stored_anyway = tensor not in self._shared or isinstance(tensor, ir.BlockArgument)
        is_outermost = reader.operation.block == self.function.entry_block
        is_hidden = len(reader.results) and self._exposed.isdisjoint(reader.results)
        return bool(not is_stored_anyway and is_outermost and is_hidden)

    def _read_by_outputs(self) -> set[ir.Value]:
        """What reaches an output without being the input of an integer layer on its way."""
        exposed = set(terminator_of(self.function.entry_block).operands)
        integer = {layer.result.handle for layer in self.layers if layer.is_integer}
        for operation in reversed(list(self.function.entry_block)):
            if not exposed.isdisjoint(operation.results):
                exposed.update(reads(operation)[operation.results[0] in integer :])
        return exposed

    def _trace(self, tensor: Value, layer: int, *, through_movements: bool = True) -> Array:
        handle, op = tensor.handle, tensor.producer
        if layer in self.readers.get(handle, ()):
            return self.channels[handle]
        self.readers[handle] = self.readers.get(handle, frozenset()) | {layer}
        parts = self._parts.setdefault(handle, _moved_parts(op) if through_movements else [])
        of_parts = [self._trace(part, layer) for part in parts]
        if handle not in self.channels:
            self.channels[handle] = self._moved(op, of_parts) if parts else self._new_source(tensor)
        return self.channels[handle]

    def _new_source(self, tensor: Value) -> Array:
        self.sources.append(tensor)
        self._count += tensor.shape[-1]
        self.joined.append(channels := np.arange(self._count - tensor.shape[-1], self._count))
        return channels

    def _moved(self, op: Op | None, parts: list[Array]) -> Array:
        channels = np.concatenate(parts)
        match op:
            case ops.Concat():
                self.joined.append(channels)
            case ops.Slice(starts=[*_, start], sizes=[*_, size], steps=[*_, step]):
                return channels[start::step][:size]
            case ops.Gather(table, indices, axis) if axis == table.rank - 1:
                return channels.take(np.asarray(indices.constant), mode="clip")
        return channels


def _moved_parts(op: Op | None) -> list[Value]:
    """The operands of an op that can work on codes, and keeps the channels last."""
    match op:
        case ops.Concat(lhs, rhs, axis) if axis == lhs.rank - 1:
            parts = [lhs, rhs]
        case ops.Pool(input, "max") if sees_image(op):
            parts = [input]
        case ops.Gather(table, indices, axis) if table.constant is None:
            picks_channels = indices.rank == 1 and indices.constant is not None
            parts = [table] * (axis < table.rank - 1 or picks_channels)
        case ops.Slice(input, starts):
            parts = [input] * is_fixed(starts[-1])
        case ops.Pad(input, before, after, 0):
            parts = [input] * (before[-1] == after[-1] == 0)
        case ops.Reshape(input, shape):
            parts = [input] * (input.shape[-1:] == shape[-1:])
        case ops.Transpose(input) | ops.LayoutTransform(input) if op.permutation:
            parts = [input] * (op.permutation[-1] == input.rank - 1)
        case _:
            parts = []
    return parts if all(is_fixed(x.shape[-1]) and x.size for x in parts) else []
