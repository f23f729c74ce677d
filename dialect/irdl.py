"""The dialect in IRDL, with which stock MLIR tools can check kiln IR.

IRDL covers op names, operand counts, that values are tensors, and the kinds of required
attributes. Shape rules are beyond it.
"""

from netkiln._mlir import ir
from netkiln.dialect.op import OPS, Op

_VARIADICITY = {True: "single", False: "optional"}


def irdl_definition() -> str:
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body), _symbol("irdl.dialect", "kiln"):
            for mnemonic, op in sorted(OPS.items()):
                with _symbol("irdl.operation", mnemonic.removeprefix("kiln.")):
                    _define(op)
        module.operation.verify()
        return str(module)


def _define(op: type[Op]) -> None:
    _declare_tensors("irdl.operands", {field.name: field.required for field in op.operand_fields})
    _declare_tensors("irdl.results", {"result": True})
    # IRDL has no optional attributes, but accepts undeclared ones.
    required = [field for field in op.attribute_fields if field.required]
    ir.Operation.create(
        "irdl.attributes",
        operands=[_base(f"#builtin.{field.codec.kind}") for field in required],
        attributes={"attributeValueNames": _strings([field.name for field in required])},
    )


def _declare_tensors(declaration: str, required: dict[str, bool]) -> None:
    variadicity = ", ".join(_VARIADICITY[flag] for flag in required.values())
    ir.Operation.create(
        declaration,
        # A constraint binds to one type, so independent values each need their own.
        operands=[_base("!builtin.tensor") for _ in required],
        attributes={
            "names": _strings(list(required)),
            "variadicity": ir.Attribute.parse(f"#irdl<variadicity_array[{variadicity}]>"),
        },
    )


def _symbol(kind: str, name: str) -> ir.InsertionPoint:
    symbol = ir.Operation.create(kind, attributes={"sym_name": ir.StringAttr.get(name)}, regions=1)
    return ir.InsertionPoint(symbol.regions[0].blocks.append())


def _base(name: str) -> ir.Value:
    constraint = ir.Type.parse("!irdl.attribute")
    attributes = {"base_name": ir.StringAttr.get(name)}
    return ir.Operation.create("irdl.base", [constraint], attributes=attributes).result


def _strings(values: list[str]) -> ir.Attribute:
    return ir.ArrayAttr.get([ir.StringAttr.get(value) for value in values])
