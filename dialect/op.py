"""The base class from which the builder, verifier, folder, evaluator and IRDL learn an op."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, dataclass_transform

from netkiln.dialect.attributes import (
    Field,
    decode_fields,
    encode_fields,
    fields_of,
    symbolic_sizes,
)
from netkiln.dialect.bindings import ir
from netkiln.dialect.region import Region
from netkiln.dialect.types import tensor_type
from netkiln.dialect.value import Value
from netkiln.support import Array, NetkilnError, TensorSpec, require

OPS: dict[str, type["Op"]] = {}
_SEGMENTS = "operandSegmentSizes"
_VARIADIC = tuple[Value, ...]
_OPERAND_TYPES = Value, Value | None, _VARIADIC


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Op:
    """A pure function of tensors.

    Fields typed `Value` or `Value | None` are operands, and a `tuple[Value, ...]` takes all that
    remain. Those typed `Region` are regions, and the rest are attributes. An instance is a
    description: `Builder.emit` puts it into the IR, and `Value.producer` reads it back.
    """

    mnemonic: ClassVar[str]
    operand_fields: ClassVar[tuple[Field, ...]]
    region_fields: ClassVar[tuple[Field, ...]]
    attribute_fields: ClassVar[tuple[Field, ...]]

    # The op's meaning, as an array or a list of them. By name, it takes each operand's array, and
    # for each region a function from the arrays of its arguments to those of its results.
    evaluate: ClassVar[Callable[..., Array | list[Array]]]

    def __init_subclass__(cls, *, abstract: bool = False) -> None:
        fields = fields_of(dataclasses.dataclass(frozen=True, eq=False)(cls))
        cls.operand_fields = tuple(f for f in fields if f.annotation in _OPERAND_TYPES)
        cls.region_fields = tuple(f for f in fields if f.annotation is Region)
        others = cls.operand_fields + cls.region_fields
        cls.attribute_fields = tuple(f for f in fields if f not in others)
        if not abstract:
            cls.mnemonic = "kiln." + re.sub("(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
            OPS[cls.mnemonic] = cls

    def infer(self) -> TensorSpec:
        """The one result's shape and type. Raises NetkilnError if the op is malformed."""
        raise NotImplementedError

    def infer_all(self) -> list[TensorSpec]:
        """An op with several results overrides this instead."""
        return [self.infer()]

    def simplify(self) -> "Value | Sequence[Value] | Op | None":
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
        """Those that are present. Variadic ones are numbered, as in `initial.0`."""
        values: dict[str, Value] = {}
        for field in self.operand_fields:
            if isinstance(given := getattr(self, field.name), tuple):
                values |= {f"{field.name}.{at}": value for at, value in enumerate(given)}
            elif given is not None:
                values[field.name] = given
        return values

    @property
    def regions(self) -> dict[str, Region]:
        return {field.name: getattr(self, field.name) for field in self.region_fields}

    @property
    def has_symbols(self) -> bool:
        """In its attributes."""
        attributes = tuple(getattr(self, field.name) for field in self.attribute_fields)
        return next(symbolic_sizes(attributes), None) is not None

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(vars(self) | changes))

    def to_ir(self, results: Sequence[TensorSpec]) -> ir.OpView:
        """Creates the operation at the current insertion point and location."""
        operands, regions = self.operands, self.regions.values()
        attributes = encode_fields(self, self.attribute_fields)
        if self._has_optional_operands():
            present = [int(field.name in operands) for field in self.operand_fields]
            attributes[_SEGMENTS] = ir.DenseI32ArrayAttr.get(present)
        types, values = list(map(tensor_type, results)), [x.handle for x in operands.values()]
        created = ir.Operation.create(
            self.mnemonic, types, values, attributes, regions=len(regions)
        )
        for region, own in zip(regions, created.regions, strict=True):
            region.block.append_to(own)
        return created

    @classmethod
    def from_ir(
        cls, operands: list[Any], regions: list[Region], attributes: dict[str, ir.Attribute]
    ) -> Self:
        names = [field.name for field in cls.operand_fields]
        if cls._has_optional_operands():
            names = cls._present_operands(attributes.pop(_SEGMENTS, None))
        elif names and cls.operand_fields[-1].annotation == _VARIADIC:
            operands[len(names) - 1 :] = [tuple(operands[len(names) - 1 :])]
        require(len(operands) == len(names), f"expected {len(names)} operands: {', '.join(names)}")
        require(len(regions) == len(cls.region_fields), f"it cannot have {len(regions)} region(s)")
        names += (field.name for field in cls.region_fields)
        fields = dict(zip(names, operands + regions, strict=True))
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


class Statement(Op, abstract=True):
    """An op without a result. It defines or checks sizes for the ops that follow."""

    def infer_all(self) -> list[TensorSpec]:
        return []
