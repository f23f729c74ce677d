"""Keeps branches and loops on tensors clear of faults in IREE's compiler."""

from netkiln.dialect import Program
from netkiln.dialect.bindings import ir, passmanager, tensor
from netkiln.dialect.walking import nested, operations, tensor_blocks


def has_control_flow(program: Program) -> bool:
    return any(tensor_blocks(op) for function in program.functions for op in operations(function))


def lower_to_branches(program: Program) -> None:
    """Where it lays out buffers, IREE crashes on many nests of `scf`, but not on plain branches.

    It also leaves a `tensor.cast` where it finds late that a carried size is constant.
    """
    has_casts = any(
        isinstance(op, tensor.CastOp)
        for op in nested(program.module.operation, skipping="flow.executable")
    )
    casts = "iree-flow-convert-to-flow, " * has_casts
    lowering = passmanager.PassManager.parse(f"builtin.module(util.func({casts}convert-scf-to-cf))")
    lowering.run(program.module.operation)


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
