"""A program's ops in the form of a report."""

from netkiln.dialect import ops
from netkiln.dialect.families import family_of
from netkiln.dialect.interface import signature_of
from netkiln.dialect.locations import source_name, source_node
from netkiln.dialect.op import Op
from netkiln.dialect.program import Program
from netkiln.dialect.types import spec_of
from netkiln.dialect.walking import operations, tensor_blocks
from netkiln.support import TensorSpec
from netkiln.support.report import NodeReport, Report


def list_ops(program: Program) -> Report:
    """A result goes by the name of its source node, and its position."""
    signature, (*body, terminator) = signature_of(program.main), operations(program.main)
    blocks = [(operation, block) for operation in body for block in tensor_blocks(operation)]
    defined = [(op, x) for op in body for x in op.results]
    defined += ((op, x) for op, block in blocks for x in block.arguments)
    arguments = *signature.inputs, *(state.name for state in signature.state)
    names = dict(zip(program.main.arguments, arguments, strict=True))
    names |= {x: f"{source_name(op)}:{position}" for position, (op, x) in enumerate(defined)}
    names |= dict(zip(terminator.operands, signature.outputs, strict=False))
    nodes, weights = [], dict[str, TensorSpec]()
    with program.editing() as builder:
        for operation in body:
            if (op := builder.read(operation)) is None or not op.operands:
                continue
            operands = {names[value.handle]: value for value in op.operands.values()}
            stored = {k: v.spec for k, v in operands.items() if v.rank and v.constant is not None}
            weights |= stored
            nodes.append(
                NodeReport(
                    name=source_name(operation),
                    operator=_summary(op),
                    place=source_node(operation),
                    family=family_of([op]),
                    status="ok",
                    reason="",
                    inputs={name: value.spec for name, value in operands.items()},
                    outputs={names[x]: spec_of(x.type) for x in operation.results},
                    parameters=sum(spec.size for spec in stored.values()),
                    multiply_adds=op.multiply_adds,
                )
            )
    return Report(
        inputs=dict(signature.inputs),
        outputs=dict(signature.outputs),
        nodes=tuple(nodes),
        parameters=sum(spec.size for spec in weights.values()),
        unsupported=(),
        assumptions=(),
        requirements=tuple(map(str, signature.requirements)),
        weight_bytes=sum(spec.nbytes for spec in weights.values()),
    )


def _summary(op: Op) -> str:
    """Says what was fused into it, and in which layout it works."""
    words = [op.mnemonic]
    if isinstance(op, ops.Fusing):
        words += (f"+{name}" for name in ("bias", "residual") if name in op.operands)
        words += ["+clamp"] * (op.clamp != ops.UNBOUNDED)
    if isinstance(op, ops.Windowed):
        words.append(op.layout)
    if isinstance(op, ops.LayoutTransform):
        words.append(f"{op.source} to {op.target}")
    return " ".join(words)
