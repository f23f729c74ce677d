"""Rewrites the chosen layers of a float program in codes."""

from collections.abc import Callable, Hashable, Mapping, Set
from typing import TypeAlias

import numpy as np

from netkiln.dialect import Builder, Op, Program, Value, ops
from netkiln.dialect.bindings import func, ir
from netkiln.dialect.blocks import Blocks
from netkiln.dialect.walking import operations
from netkiln.pipelines.fusion.tables import is_looked_up
from netkiln.pipelines.passes.integers import integer_op
from netkiln.quantizer.blocks import in_blocks
from netkiln.quantizer.calibration import Calibration, InputCodes
from netkiln.quantizer.headroom import FULL_BITS
from netkiln.quantizer.layers import Layer, Network
from netkiln.quantizer.requantizing import REQUANTIZING
from netkiln.quantizer.weights import IntegerWeights, rounded
from netkiln.support import Array

# The layers to quantize, by their numbers. Each has the most bits that its input's codes may take.
Plan: TypeAlias = Mapping[int, int]
# From the layers that a tensor's quantization is for, its quantized form and its float one.
Choice: TypeAlias = Callable[[frozenset[int], Value, Value], Value]
Chooser: TypeAlias = Callable[[Builder, func.FuncOp], Choice]
Place: TypeAlias = tuple[ir.OpView, int]  # a reader, and the number of its operand

_TABLE_BITS = 8  # since a look-up has no sum over which errors average out


class Scheme:
    """Without a calibration, only weights are quantized. It keeps those that it has rounded."""

    def __init__(self, program: Program, bits: int, calibration: Calibration | None) -> None:
        self._program, self._bits, self.calibration = program, bits, calibration
        self._blocks: dict[Hashable, Blocks] = {}
        self._integers: dict[Hashable, IntegerWeights] = {}

    def applied(self, plan: Plan | None = None, chooser: Chooser | None = None) -> Program:
        """A quantized copy of the program. Without a plan, all its layers are."""
        copy = self._program.clone()
        with copy.editing() as b:
            for function in copy.functions:
                choose = chooser(b, function) if chooser else lambda _, quantized, floats: quantized
                network = Network(b, function, calibrated=self.calibration is not None)
                everything = dict.fromkeys(range(len(network.layers)), FULL_BITS)
                _Rewriter(b, self, network, plan or everything, choose).run()
        copy.erase_dead_code()
        REQUANTIZING.apply_once(copy)
        return copy

    def bits_of(self, layer: Layer) -> int:
        return _TABLE_BITS if is_looked_up(layer.weights) else self._bits

    def blocks_of(self, layer: Layer) -> Blocks:
        weights = np.asarray(layer.weights.constant)
        if (key := (_identity(layer.weights), layer.depth_axis)) not in self._blocks:
            self._blocks[key] = in_blocks(weights, layer.depth_axis, self.bits_of(layer))
        return self._blocks[key]

    def integers_of(
        self, number: int, layer: Layer, bias: Array, input: InputCodes, bits: int
    ) -> IntegerWeights:
        assert self.calibration is not None
        key = _identity(layer.weights), bias.tobytes(), number, input.bits, bits
        if key not in self._integers:
            seen = self.calibration.correlations[number]
            self._integers[key] = rounded(layer.matrices, bias, input, seen, bits)
        return self._integers[key]


class _Rewriter:
    """It erases nothing, so that the network's handles stay valid."""

    def __init__(
        self, b: Builder, scheme: Scheme, network: Network, plan: Plan, choose: Choice
    ) -> None:
        self._b, self._scheme, self._network = b, scheme, network
        self._plan, self._choose = plan, choose
        self._codes: dict[ir.Value, Value] = {}
        self._weights: dict[tuple[ir.Value, int], Value] = {}

    def run(self) -> None:
        function, layers = self._network.function, self._network.layers
        numbers = {layers[number].result.handle: number for number in self._plan}
        described = [(operation, self._b.read(operation)) for operation in operations(function)]
        with ir.InsertionPoint.at_block_begin(function.entry_block):
            for argument in function.arguments:
                self._encode(argument, Value(argument, self._b), None)
        for operation, op in described:
            for result in operation.results:
                with ir.InsertionPoint.after(operation), operation.location:
                    value = Value(result, self._b)
                    if (number := numbers.get(result)) is not None:
                        quantized = self._quantized(number, value)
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
        if not (layers := network.readers.get(tensor, frozenset()).intersection(self._plan)):
            return
        places, encoding = _places(value.handle), self._encoding_of(tensor)
        if network.is_source(tensor):
            codes = self._quantize(value, encoding)
        else:
            assert op is not None
            moved = (name for name, x in op.operands.items() if x.dtype == value.dtype)
            parts = {name: self._codes[op.operands[name].handle] for name in moved}
            fill = {"fill": float(encoding.zero_point)} if isinstance(op, ops.Pad) else {}
            codes = b.emit(op.replace(**parts, **fill))
        self._codes[tensor] = codes
        if places := [x for x in places if network.may_decode(tensor, x[0])]:
            decoded = b.emit(ops.Dequantize(codes, *self._parameters(encoding, value.rank)))
            self._redirect(value, layers, decoded, places)

    def _encoding_of(self, tensor: ir.Value) -> InputCodes:
        """In the fewest bits that a reader of its pool asks for, since two roundings are biased."""
        calibration, network = self._scheme.calibration, self._network
        assert calibration is not None
        channels = network.channels[tensor]

        def is_in_pool(layer: int) -> bool:
            read = network.channels[network.layers[layer].input.handle]
            return bool(calibration.pools[read[0]] == calibration.pools[channels[0]])

        asked = (n for layer, n in self._plan.items() if n < FULL_BITS and is_in_pool(layer))
        return calibration.codes_of(channels, min(asked, default=FULL_BITS))

    def _parameters(self, encoding: InputCodes, rank: int) -> tuple[Value, Value]:
        scales = self._b.along(self._b.constant(encoding.scales), -1, rank)
        return scales, self._b.constant(encoding.zero_point, np.uint8)

    def _quantize(self, x: Value, encoding: InputCodes) -> Value:
        codes = self._b.emit(ops.Quantize(x, *self._parameters(encoding, x.rank), by_inverse=True))
        return codes if encoding.bits == FULL_BITS else self._b.minimum(codes, 2**encoding.bits - 1)

    def _quantized(self, number: int, result: Value) -> Value:
        layer, op = self._network.layers[number], result.producer  # with its rewritten operands
        if isinstance(op, ops.Gather):
            return self._b.emit(op.replace(table=self._in_blocks(layer)))
        assert isinstance(op, ops.Conv | ops.Matmul)
        if layer.is_integer:
            return self._in_integers(number, op)
        return self._b.emit(op.with_factors(op.factors[0], self._in_blocks(layer)))

    def _in_blocks(self, layer: Layer) -> Value:
        """Layers that share their weights go on doing so."""
        if (key := (layer.weights.handle, layer.depth_axis)) not in self._weights:
            with ir.InsertionPoint.after(layer.weights.handle.owner):
                self._weights[key] = self._scheme.blocks_of(layer).emit(self._b)
        return self._weights[key]

    def _in_integers(self, number: int, op: ops.Conv | ops.Matmul) -> Value:
        b, layer, bits = self._b, self._network.layers[number], self._plan[number]
        input = self._encoding_of(layer.input.handle)
        known = None if op.bias is None else op.bias.constant
        is_folded = known is not None and np.isfinite(known).all()
        bias = np.asarray(known) if is_folded else np.zeros(layer.weights.shape[-1])
        weights = self._scheme.integers_of(number, layer, bias, input, bits)
        codes = b.constant(weights.codes.reshape(layer.weights.shape))
        product = integer_op(op, self._codes[layer.input.handle], codes, input.zero_point, (0,))
        sums = b.emit(product.replace(input_bits=bits) if bits < FULL_BITS else product)
        steps = b.along(b.constant(weights.scales), -1, sums.rank)
        y = b.emit(ops.Dequantize(sums + weights.bias, steps, b.constant(0, np.int32)))
        y = y if op.bias is None or is_folded else y + op.bias
        return b.clamp(y if op.residual is None else y + op.residual, *op.clamp)


def _places(value: ir.Value) -> list[Place]:
    return [(use.owner, use.operand_number) for use in value.uses]


def _identity(weights: Value) -> Hashable:
    """The same in each copy of the program."""
    if isinstance(op := weights.producer, ops.Weight):
        return op.name
    return weights.shape, np.asarray(weights.constant).tobytes()
