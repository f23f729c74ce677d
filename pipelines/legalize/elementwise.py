"""Elementwise ops: one `linalg.generic` each, which IREE fuses."""

from netkiln.dialect import Builder, Value, ops
from netkiln.pipelines.emit.register import F64
from netkiln.pipelines.formulas import formula_of, needs_float32
from netkiln.pipelines.legalize.loops import map_elements
from netkiln.pipelines.legalize.lowering import LOWERINGS
from netkiln.pipelines.legalize.remainder import lower_fmod
from netkiln.support import require

LOWERINGS.on(ops.Fmod)(lower_fmod)


@LOWERINGS.on(ops.Elementwise)
def lower_elementwise(b: Builder, op: ops.Elementwise) -> Value:
    result = op.infer()
    require(
        result.dtype != F64 or not needs_float32(op) or isinstance(op, ops.Exp | ops.Log),
        f"IREE has no float64 {op.mnemonic.removeprefix('kiln.')}; cast to float32 first",
    )
    return map_elements(b, result, *op.operands.values(), body=formula_of(op))
