"""Keeps branches and loops on tensors clear of faults in IREE's compiler."""

from netkiln.dialect import Program
from netkiln.dialect.bindings import ir, passmanager, util
from netkiln.dialect.walking import nested, operations, tensor_blocks
from netkiln.pipelines.emit.register import Register

# IREE's own `stream` phase, cut where it has just packed intermediate tensors into buffers.
_PACKING = "iree-stream-pack-constants, iree-stream-layout-slices"
STREAM_UP_TO_PACKING = (
    "iree-stream-tensor-transformation-pipeline, iree-stream-async-transformation-pipeline, "
    f"iree-stream-schedule-allocation, util.initializer({_PACKING}), util.func({_PACKING})"
)
STREAM_AFTER_PACKING = (
    "iree-stream-cmd-transformation-pipeline, iree-stream-optimization-pipeline, "
    "iree-stream-cleanup-pipeline, symbol-dce"
)


def has_control_flow(program: Program) -> bool:
    return any(tensor_blocks(op) for function in program.functions for op in operations(function))


def lower_to_branches(program: Program) -> None:
    """Where it lays out buffers, IREE crashes on many nests of `scf`, but not on plain branches."""
    lowering = passmanager.PassManager.parse("builtin.module(util.func(convert-scf-to-cf))")
    lowering.run(program.module.operation)


def spell_out_alignments(program: Program) -> None:
    """Where a size's range grows, as in a loop, IREE keeps the first range of its `util.align`.

    It then takes a buffer's size or an offset in it for a constant.
    """
    everything = nested(program.module.operation, skipping="stream.executable")
    for align in [op for op in everything if isinstance(op, util.AlignOp)]:
        with ir.InsertionPoint(align), align.location:
            size, unit = map(Register, align.operands)
            align.result.replace_all_uses_with(((size + unit - 1) // unit * unit).handle)
        align.erase()


def widen_block_arguments(program: Program) -> None:
    """In one branch, IREE's VM may overwrite an i32 register with half an i64 before moving it."""
    narrow, wide = map(ir.IntegerType.get_signless, (32, 64))
    at_risk: dict[ir.Value, None] = {}
    for branch in [op for op in nested(program.module.operation) if len(op.successors)]:
        arguments = [argument for block in branch.successors for argument in block.arguments]
        for at, argument in enumerate(arguments, len(branch.operands) - len(arguments)):
            if argument.type == narrow and wide in argument.owner.arguments.types:
                at_risk[argument] = None
                with ir.InsertionPoint(branch):
                    branch.operands[at] = _converted("vm.ext.i32.i64.u", branch.operands[at], wide)
    for argument in at_risk:
        argument.set_type(wide)
        with ir.InsertionPoint.at_block_begin(argument.owner):
            truncated = _converted("vm.trunc.i64.i32", argument, narrow)
        argument.replace_all_uses_except(truncated, truncated.owner.operation)


def _converted(conversion: str, value: ir.Value, type: ir.Type) -> ir.Value:
    return ir.Operation.create(conversion, [type], [value]).result
