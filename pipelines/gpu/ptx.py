"""NVIDIA's instructions that are written as inline assembly."""

from collections.abc import Sequence

from netkiln.dialect.bindings import ir, llvm
from netkiln.pipelines.emit.register import F32, I32, Register
from netkiln.support import DType


def ptx(
    text: str, dtype: DType, results: int, *operands: Register, is_collective: bool = False
) -> list[Register]:
    """A collective instruction has side effects, so that it is not moved into a branch."""
    register = {F32: "f", I32: "r", None: ""}
    constraints = [f"={register[dtype]}"] * results + [register[x.dtype] for x in operands]
    element = Register.constant(0, dtype).handle.type
    type = element if results == 1 else llvm.StructType.get_literal([element] * results)
    handles = [x.handle for x in operands]
    made = llvm.InlineAsmOp(
        type, handles, text, ",".join(constraints), has_side_effects=is_collective
    ).result
    parts: Sequence[ir.Value] = (
        [made] if results == 1 else [llvm.extractvalue(element, made, [n]) for n in range(results)]
    )
    return [Register(part, dtype) for part in parts]
