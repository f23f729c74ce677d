"""What the standard says about a node: its version, its attributes and its function body."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx.defs import OpSchema

from netkiln.dialect import Value
from netkiln.importers.onnx.tensors import CODES, read_tensor
from netkiln.support import NetkilnError, require
from netkiln.support.requirements import written

STANDARD_DOMAINS = "", "ai.onnx"
OLDEST_OPSET = 7  # where broadcasting became NumPy's
NEWEST_OPSET = 29  # that the handlers have been checked against
_FLOAT, _FLOATS = OpSchema.AttrType.FLOAT, OpSchema.AttrType.FLOATS


def _unofficial(name: str, inputs: int, **attributes: Any) -> OpSchema:
    """An attribute is given by its default, or by its type if it has none."""
    return OpSchema(
        name,
        "",
        1,
        inputs=[OpSchema.FormalParameter(f"x{at}", "tensor(float)") for at in range(inputs)],
        attributes=[
            OpSchema.Attribute(key, value, required=False)
            if isinstance(value, OpSchema.AttrType)
            else OpSchema.Attribute(key, onnx.helper.make_attribute(key, value))
            for key, value in attributes.items()
        ],
    )


# What ONNX Runtime runs in the standard's domain, though the standard has dropped it, never had
# it, or took it up only in a later opset.
_UNOFFICIAL = {
    schema.name: schema
    for schema in (
        _unofficial("Affine", 1, alpha=1.0, beta=0.0),
        _unofficial("ImageScaler", 1, scale=1.0, bias=_FLOATS),
        _unofficial("ParametricSoftplus", 1, alpha=_FLOAT, beta=_FLOAT),
        _unofficial("ScaledTanh", 1, alpha=_FLOAT, beta=_FLOAT),
        _unofficial("SimplifiedLayerNormalization", 2, axis=-1, epsilon=1e-5, stash_type=1),
        onnx.defs.get_schema("LayerNormalization", 17),
        onnx.defs.get_schema("ThresholdedRelu", 10),
    )
}


def operator_of(node: onnx.NodeProto) -> str:
    return str(node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}")


def opset_of(holder: onnx.ModelProto | onnx.FunctionProto, default: int = 0) -> int:
    versions = (entry.version for entry in holder.opset_import if entry.domain in STANDARD_DOMAINS)
    return int(max(versions, default=default))


def schema_of(operator: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(operator, opset)
    except onnx.defs.SchemaError:
        return _UNOFFICIAL.get(operator)


def is_handled_version(schema: OpSchema) -> bool:
    oldest = schema_of(schema.name, OLDEST_OPSET)
    return bool((oldest.since_version if oldest else 0) <= schema.since_version <= NEWEST_OPSET)


def has_body(schema: OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def default_attributes(schema: OpSchema) -> Iterator[onnx.AttributeProto]:
    return (entry.default_value for entry in schema.attributes.values() if entry.default_value.type)


def check_node(node: onnx.NodeProto, schema: OpSchema) -> None:
    count = len(node.input)
    require(schema.min_input <= count <= schema.max_input, f"it cannot have {count} input(s)")
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name in given.keys() - schema.attributes.keys():
        raise NetkilnError(f"version {schema.since_version} of it has no attribute {name!r}")
    for name, entry in schema.attributes.items():
        require(name in given or not entry.required, f"the attribute {name!r} is missing")
        fits = given.get(name, int(entry.type)) == int(entry.type)
        require(fits, f"the attribute {name!r} must be {entry.type.name}")


def attribute_value(attribute: onnx.AttributeProto, model: Path) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return read_tensor(value, model)
        if isinstance(value, list):
            return list(map(plain, value))
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    try:
        return plain(onnx.helper.get_attribute_value(attribute))
    except ValueError as error:
        raise NetkilnError(f"the attribute {attribute.name!r} has no value") from error


def function_body(
    node: onnx.NodeProto, schema: OpSchema, opset: int, inputs: Sequence[Value | None]
) -> onnx.FunctionProto:
    """With the node's attributes filled in."""

    def closest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if schema.has_context_dependent_function:
        types = (
            onnx.TypeProto()
            if x is None
            else onnx.helper.make_tensor_type_proto(CODES[x.dtype], list(map(written, x.shape)))
            for x in inputs
        )
        encoded = schema.get_context_dependent_function_with_opset_version(
            closest(schema.context_dependent_function_opset_versions),
            node.SerializeToString(),
            [type.SerializeToString() for type in types],
        )
    else:
        encoded = schema.get_function_with_opset_version(closest(schema.function_opset_versions))
    body = onnx.FunctionProto.FromString(encoded)
    require(body.node, "the standard does not define it for these inputs and attributes")
    given = {
        attribute.name: attribute for attribute in (*default_attributes(schema), *node.attribute)
    }
    for inner in body.node:
        for attribute in list(inner.attribute):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                inner.attribute.remove(attribute)
    return body
