"""Rewrites the chosen layers of a float program in codes."""

from collections.abc import Callable, Set
from typing import TypeAlias

import numpy as np

from netkiln.dialect import Builder, Op, Program, Value, ops
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.blocks import Blocks
from netkiln.dialect.walking import operations
from netkiln.pipelines.passes.integers import integer_op
from netkiln.quantizer.calibration import Encoding
from netkiln.quantizer.layers import Layer, Network
from netkiln.quantizer.requantizing import REQUANTIZING
from netkiln.quantizer.weights import by_channel, in_blocks
from netkiln.support import Array

# From the layers that a tensor's quantization is for, its quantized form and its float one.
Choice: TypeAlias = Callable[[frozenset[int], Value, Value], Value]
Chooser: TypeAlias = Callable[[Builder, func.FuncOp], Choice]
Place: TypeAlias = tuple[ir.OpView, int]  # a reader, and the number of its operand

_TABLE_BITS = 8  # since a look-up has no sum over which errors average out


class Scheme:
    """Without an encoding, only weights are quantized."""

    def __init__(self, program: Program, bits: int, encoding: Encoding | None) -> None:
        self._program, self._bits, self.encoding = program, bits, encoding
        self._blocks: dict[tuple[int, int], tuple[Array, Blocks]] = {}

    def applied(self, chosen: Set[int] | None = None, chooser: Chooser | None = None) -> Program:
        """A copy of the program, with these layers or all of them quantized."""
        copy = self._program.clone()
        with copy.editing() as b:
            for function in copy.functions:
                choose = chooser(b, function) if chooser else lambda _, quantized, floats: quantized
                network = Network(b, function, calibrated=self.encoding is not None)
                layers = frozenset(range(len(network.layers)) if chosen is None else chosen)
                _Rewriter(b, self, network, layers, choose).run()
        copy.erase_dead_code()
        REQUANTIZING.apply_once(copy)
        return copy

    def bits_of(self, layer: Layer) -> int:
        is_table = any(use.owner.name == ops.Gather.mnemonic for use in layer.weights.handle.uses)
        return _TABLE_BITS if is_table else self._bits

    def blocks_of(self, layer: Layer) -> Blocks:
        weights = np.asarray(layer.weights.constant)
        if (key := (id(weights), layer.depth_axis)) not in self._blocks:
            self._blocks[key] = weights, in_blocks(weights, layer.depth_axis, self.bits_of(layer))
        return self._blocks[key][1]


class _Rewriter:
    """It erases nothing, so that the network's handles stay valid."""

    def __init__(
        self, b: Builder, scheme: Scheme, network: Network, chosen: frozenset[int], choose: Choice
    ) -> None:
        self._b, self._scheme, self._network = b, scheme, network
        self._chosen, self._choose = chosen, choose
        self._codes: dict[ir.Value, Value] = {}
        self._weights: dict[tuple[ir.Value, int], Value] = {}

    def run(self) -> None:
        function, layers = self._network.function, self._network.layers
        numbers = {layers[number].result.handle: number for number in self._chosen}
        described = [(operation, self._b.read(operation)) for operation in operations(function)]
        with ir.InsertionPoint.at_block_begin(function.entry_block):
            for argument in function.arguments:
                self._encode(argument, Value(argument, self._b), None)
        for operation, op in described:
            for result in operation.results:
                with ir.InsertionPoint.after(operation), operation.location:
                    value = Value(result, self._b)
                    if (number := numbers.get(result)) is not None:
                        quantized = self._quantized(layers[number], value)
                        value = self._redirect(value, {number}, quantized, _places(result))
                    self._encode(result, value, op)

    def _redirect(self, old: Value, layers: Set[int], new: Value, places: list[Place]) -> Value:
        chosen = self._choose(frozenset(layers), new, old)
        for reader, number in places:
            reader.operands[number] = chosen.handle
        return chosen

    def _encode(self, tensor: ir.Value, value: Value, op: Op | None) -> None:
        """If a chosen layer needs its codes. `value` and `op` are its new and old forms."""
        b, network = self._b, self._network
        if not (layers := network.readers.get(tensor, frozenset()) & self._chosen):
            return
        uses = [use for use in _places(value.handle) if network.may_decode(tensor, use[0])]
        scales, zero_point, _ = self._encoding_of(tensor)
        parameters = b.along(b.constant(scales), -1, value.rank), b.constant(zero_point, np.uint8)
        if network.is_source(tensor):
            codes = b.emit(ops.Quantize(value, *parameters, by_inverse=True))
        else:
            assert op is not None
            parts = {
                k: self._codes[x.handle] for k, x in op.operands.items() if x.dtype == value.dtype
            }
            fill = {"fill": float(zero_point)} if isinstance(op, ops.Pad) else {}
            codes = b.emit(op.replace(**parts, **fill))
        self._codes[tensor] = codes
        if uses:
            self._redirect(value, layers, b.emit(ops.Dequantize(codes, *parameters)), uses)

    def _encoding_of(self, tensor: ir.Value) -> tuple[Array, int, Array]:
        encoding, at = self._scheme.encoding, self._network.channels[tensor]
        assert encoding is not None
        return encoding.scales[at], int(encoding.zero_points[at[0]]), encoding.means[at]

    def _quantized(self, layer: Layer, result: Value) -> Value:
        op = result.producer  # with the operands that it has by now
        if isinstance(op, ops.Gather):
            return self._b.emit(op.replace(table=self._in_blocks(layer)))
        assert isinstance(op, ops.Conv | ops.Matmul)
        if layer.is_integer:
            return self._in_integers(layer, op)
        return self._b.emit(op.with_factors(op.factors[0], self._in_blocks(layer)))

    def _in_blocks(self, layer: Layer) -> Value:
        """Layers that share their weights go on doing so."""
        if (key := (layer.weights.handle, layer.depth_axis)) not in self._weights:
            with ir.InsertionPoint.after(layer.weights.handle.owner):
                self._weights[key] = self._scheme.blocks_of(layer).emit(self._b)
        return self._weights[key]

    def _in_integers(self, layer: Layer, op: ops.Conv | ops.Matmul) -> Value:
        b, rank = self._b, layer.result.rank
        scales, zero_point, means = self._encoding_of(layer.input.handle)
        known = None if op.bias is None else op.bias.constant
        is_folded = known is not None and np.isfinite(known).all()
        bias = np.asarray(known) if is_folded else np.zeros(layer.weights.shape[-1])
        weights = by_channel(layer.matrices, bias, scales, means)
        codes = (
            self._codes[layer.input.handle],
            b.constant(weights.codes.reshape(layer.weights.shape)),
        )
        sums = b.emit(integer_op(op, *codes, zero_point, (0,))) + weights.bias
        steps = b.along(b.constant(weights.scales), -1, rank)
        y = b.emit(ops.Dequantize(sums, steps, b.constant(0, np.int32)))
        y = y if op.bias is None or is_folded else y + op.bias
        return b.clamp(y if op.residual is None else y + op.residual, *op.clamp)


def _places(value: ir.Value) -> list[Place]:
    return [(use.owner, use.operand_number) for use in value.uses]
