"""Constants leave the dialect last: into the module, or into a parameter archive."""

import numpy as np

from netkiln._errors import NetkilnError
from netkiln._mlir import arith, ir, util
from netkiln._parameters import SCOPE, key_of
from netkiln._specs import Array, TensorSpec
from netkiln.dialect import Builder, Program, Value, ops
from netkiln.pipelines.legalize.lowering import signless_type, wrap
from netkiln.pipelines.patterns import Patterns
from netkiln.pipelines.scalar import signless


class Embedder(Builder):
    """The IR names a weight by its key, so equal ones are stored once. It holds no contents."""

    def __init__(self, program: Program, *, external: bool) -> None:
        super().__init__(program.weights)
        self._program, self._external = program, external
        self._attributes: dict[str, ir.Attribute] = {}

    def stored(self, contents: Array) -> ir.Value:
        tensor = signless_type(TensorSpec.of(contents))
        if contents.dtype == bool:  # MLIR and IREE do not pack these alike
            return arith.constant(tensor, as_attribute(contents))
        key = key_of(array := _signless_array(contents))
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
    return wrap(b, b.stored(b.weights[op.name]), op.infer())


def as_attribute(contents: Array) -> ir.Attribute:
    tensor = signless_type(TensorSpec.of(contents))
    return ir.DenseElementsAttr.get(_signless_array(contents), type=tensor)


def _signless_array(contents: Array) -> Array:
    return np.ascontiguousarray(contents).view(signless(contents.dtype))
