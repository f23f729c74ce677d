"""The base class from which the builder, verifier, folder, evaluator and IRDL learn an op."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, dataclass_transform

from netkiln.dialect.attributes import Field, decode_fields, encode_fields, fields_of
from netkiln.dialect.bindings import ir
from netkiln.dialect.types import tensor_type
from netkiln.dialect.value import Value
from netkiln.support import Array, NetkilnError, TensorSpec, require

OPS: dict[str, type["Op"]] = {}
_SEGMENTS = "operandSegmentSizes"


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Op:
    """A pure function from tensors to one tensor.

    Fields typed `Value` or `Value | None` are operands, and the rest are attributes. An instance
    is a description: `Builder.emit` puts it into the IR, and `Value.producer` reads it back.
    """

    mnemonic: ClassVar[str]
    operand_fields: ClassVar[tuple[Field, ...]]
    attribute_fields: ClassVar[tuple[Field, ...]]

    # The op's meaning. It takes each operand's array by the operand's name.
    evaluate: ClassVar[Callable[..., Array]]

    def __init_subclass__(cls, *, abstract: bool = False) -> None:
        fields = fields_of(dataclasses.dataclass(frozen=True, eq=False)(cls))
        cls.operand_fields = tuple(f for f in fields if f.annotation in (Value, Value | None))
        cls.attribute_fields = tuple(f for f in fields if f not in cls.operand_fields)
        if not abstract:
            cls.mnemonic = "kiln." + re.sub("(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
            OPS[cls.mnemonic] = cls

    def infer(self) -> TensorSpec:
        """The result's shape and type. Raises NetkilnError if the op is malformed."""
        raise NotImplementedError

    def simplify(self) -> "Value | Op | None":
        """A simpler equivalent that needs no other new op, if there is one."""
        return None

    @property
    def is_foldable(self) -> bool:
        """Whether constant operands should make it a constant."""
        return True

    @property
    def multiply_adds(self) -> int:
        """Only sums of products count."""
        return 0

    @property
    def operands(self) -> dict[str, Value]:
        """The operands that are present."""
        values = {field.name: getattr(self, field.name) for field in self.operand_fields}
        return {name: value for name, value in values.items() if value is not None}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(vars(self) | changes))

    def to_ir(self, result: TensorSpec) -> ir.Value:
        """Creates the operation at the current insertion point and location."""
        operands = self.operands
        attributes = encode_fields(self, self.attribute_fields)
        if self._has_optional_operands():
            present = [int(field.name in operands) for field in self.operand_fields]
            attributes[_SEGMENTS] = ir.DenseI32ArrayAttr.get(present)
        values = [value.handle for value in operands.values()]
        return ir.Operation.create(self.mnemonic, [tensor_type(result)], values, attributes).result

    @classmethod
    def from_ir(cls, operands: Sequence[Value], attributes: dict[str, ir.Attribute]) -> Self:
        names = [field.name for field in cls.operand_fields]
        if cls._has_optional_operands():
            names = cls._present_operands(attributes.pop(_SEGMENTS, None))
        require(len(operands) == len(names), f"expected {len(names)} operands: {', '.join(names)}")
        fields = dict(zip(names, operands, strict=True))
        return cls(**fields, **decode_fields(attributes, cls.attribute_fields))

    @classmethod
    def _has_optional_operands(cls) -> bool:
        return not all(field.required for field in cls.operand_fields)

    @classmethod
    def _present_operands(cls, segments: ir.Attribute | None) -> list[str]:
        fields = cls.operand_fields
        sizes = list(segments) if segments and isinstance(segments, ir.DenseI32ArrayAttr) else []
        pairs = list(zip(fields, sizes, strict=False))
        if len(sizes) != len(fields) or any(n not in (1, field.required) for field, n in pairs):
            names = ", ".join(field.name for field in fields)
            raise NetkilnError(f"{_SEGMENTS} must say which of {names} are present")
        return [field.name for field, size in pairs if size]
