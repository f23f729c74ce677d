"""Assertions, which each run checks."""

from typing import Any

import numpy as np

from netkiln.dialect import Value
from netkiln.importers.aten.arguments import Scalar
from netkiln.importers.aten.promotion import Number, converted
from netkiln.importers.export.builder import ExportBuilder
from netkiln.importers.export.registry import handles
from netkiln.support.errors import printable


@handles("aten::_assert_scalar", "aten::_assert_async")
def assert_true(b: ExportBuilder, holds: Value | Scalar, message: str = "") -> None:
    b.insist(holds, f"an assertion fails: {printable(message):.200}".rstrip(": "))


@handles("aten::sym_constrain_range", "aten::sym_constrain_range_for_size")
def constrain(b: ExportBuilder, size: int | Number, least: int | None, most: int | None) -> None:
    number = converted(b, size, np.dtype(np.int64))
    least = 0 if least is None and b.operator.endswith("size") else least
    if least is not None:
        b.insist(number >= least, f"a size is less than {least}")
    if most is not None:
        b.insist(number <= most, f"a size is more than {most}")


@handles("aten::_assert_tensor_metadata")
def assert_type(b: ExportBuilder, *_: Any) -> None:
    """Every result is held to its recorded type anyway."""
