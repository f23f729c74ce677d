"""Constants leave the dialect last: into the module, or into a parameter archive."""

import numpy as np

from netkiln.artifact.parameters import SCOPE, key_of
from netkiln.dialect import Builder, Program, Value, ops
from netkiln.dialect.bindings import arith, ir, util
from netkiln.pipelines.emit.register import F32, signless
from netkiln.pipelines.legalize.hoisting import AT_LOAD
from netkiln.pipelines.legalize.loops import loop_variables, map_over
from netkiln.pipelines.legalize.lowering import signless_type, wrap
from netkiln.pipelines.passes.precision import LEAST_NARROWED
from netkiln.pipelines.patterns import Patterns
from netkiln.support import Array, NetkilnError, TensorSpec
from netkiln.support.dtypes import BFLOAT16

_MOST_INLINED_BYTES = 256  # by IREE into a dispatch, which then needs the contents
_LOST_IN_FLOAT16, _LOST_IN_BFLOAT16 = 2**13 - 1, 2**16 - 1


class Embedder(Builder):
    """The IR names a weight by its key, so equal ones are stored once. It holds no contents."""

    def __init__(self, program: Program, *, external: bool, has_halves: bool) -> None:
        super().__init__(program.weights)
        self._program, self._external = program, external
        self._attributes: dict[str, ir.Attribute] = {}
        self.has_halves = has_halves

    def stored(self, contents: Array) -> ir.Value:
        tensor = signless_type(TensorSpec.of(contents))
        may_be_inlined = contents.nbytes <= _MOST_INLINED_BYTES and not self._external
        if may_be_inlined or contents.dtype == bool:  # MLIR and IREE do not pack booleans alike
            return arith.constant(tensor, as_attribute(contents))
        key = key_of(array := contents.view(signless(contents.dtype)))  # perhaps a strided view
        if key not in self._attributes:
            self._program.parameters[key] = array
            self._attributes[key] = self._declare(key, tensor)
        if self._external:
            return util.GlobalLoadOp(tensor, self._attributes[key]).result
        return arith.constant(tensor, self._attributes[key])

    def _declare(self, key: str, tensor: ir.Type) -> ir.Attribute:
        if not self._external:
            return ir.Attribute.parse(f"dense_resource<_{key}> : {tensor}")
        named = ir.Attribute.parse(f'#flow.parameter.named<"{SCOPE}"::"{key}"> : {tensor}')
        with ir.InsertionPoint.at_block_begin(self._program.module.body):
            symbol, type = f"weight_{key}", ir.TypeAttr.get(tensor)
            util.GlobalOp(symbol, type, sym_visibility="private", initial_value=named)
        return ir.FlatSymbolRefAttr.get(symbol)


EMBEDDING: Patterns[Embedder] = Patterns()


@EMBEDDING.on(ops.Constant)
def embed_constant(b: Embedder, op: ops.Constant) -> Value:
    spec = op.infer()
    return wrap(b, arith.constant(signless_type(spec), as_attribute(op.value)), spec)


@EMBEDDING.on(ops.Weight)
def embed_weight(b: Embedder, op: ops.Weight) -> Value:
    if op.name not in b.weights:
        raise NetkilnError("a kiln.weight has no contents; write it as a kiln.constant")
    contents = b.weights[op.name]
    if not b.has_halves or (halves := as_halves(contents)) is None:
        return wrap(b, b.stored(contents), op.infer())
    stored = wrap(b, b.stored(halves), TensorSpec.of(halves))
    read = stored, loop_variables(stored.rank)
    widened = map_over(b, op.infer(), [read], lambda half: half.convert(F32))
    widened.handle.owner.attributes[AT_LOAD] = ir.UnitAttr.get()
    return widened


def as_halves(contents: Array) -> Array | None:
    """If that is exact, as it is for weights that were trained, saved or rounded in 16 bits."""
    if contents.dtype != F32 or contents.size < LEAST_NARROWED:
        return None
    used_bits = np.bitwise_or.reduce(contents.view(np.int32), None)
    if not used_bits & _LOST_IN_BFLOAT16:
        return contents.astype(BFLOAT16)
    if used_bits & _LOST_IN_FLOAT16:  # a much faster test, which most fail
        return None
    return as_float16(contents)


def as_float16(contents: Array) -> Array | None:
    """If that is exact."""
    with np.errstate(over="ignore"):
        halves = contents.astype(np.float16)
    return halves if (halves == contents).all() else None


def as_attribute(contents: Array) -> ir.Attribute:
    laid_out = np.ascontiguousarray(contents).view(signless(contents.dtype))
    tensor = signless_type(TensorSpec.of(contents))
    return ir.DenseElementsAttr.get(laid_out, type=tensor)
