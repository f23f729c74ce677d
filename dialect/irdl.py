"""The dialect in IRDL, with which stock MLIR tools can check kiln IR.

IRDL covers op names, operand counts, that values are tensors, and the kinds of required
attributes. Shape rules are beyond it, and so are the ops with regions, since it cannot declare a
terminator. This writes text, as IREE's Python bindings do not load IRDL.
"""

import textwrap

from netkiln.dialect.op import OPS, Op, Statement

_TENSOR = "!builtin.tensor"


def irdl_definition() -> str:
    operations = "".join(_operation(op) for _, op in sorted(OPS.items()) if not op.region_fields)
    return f"irdl.dialect @kiln {{\n{textwrap.indent(operations, '  ')}}}"


def _operation(op: type[Op]) -> str:
    # IRDL has no optional attributes, but accepts undeclared ones.
    attributes = {
        f.name: f"#builtin.{f.codec.kind}"
        for f in op.attribute_fields
        if f.required and f.codec.kind
    }
    results = {} if issubclass(op, Statement) else {"result": _TENSOR}
    # A constraint binds to one type, so independent values each need their own.
    bases = {field.name: _TENSOR for field in op.operand_fields} | attributes | results
    operands = (
        f"{f.name}: {'' if f.required else 'optional '}%{f.name}" for f in op.operand_fields
    )
    lines = [f'%{name} = irdl.base "{base}"' for name, base in bases.items()]
    lines.append(f"irdl.operands({', '.join(operands)})")
    lines += (f"irdl.results({name}: %{name})" for name in results)
    if attributes:
        entries = ", ".join(f'"{name}" = %{name}' for name in attributes)
        lines.append(f"irdl.attributes {{{entries}}}")
    body = "".join(f"  {line}\n" for line in lines)
    return f"irdl.operation @{op.mnemonic.removeprefix('kiln.')} {{\n{body}}}\n"
