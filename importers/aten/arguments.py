"""The annotations by which overloads are told apart."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netkiln.dialect import Value
from netkiln.importers.arguments import choices_of
from netkiln.importers.aten.dtypes import DTYPES_BY_CODE, PARTS_BY_CODE
from netkiln.importers.aten.promotion import Number
from netkiln.importers.aten.tensors import Encoding, Tensor
from netkiln.importers.unavailable import Unavailable
from netkiln.support import DType, NetkilnError, require

Ints: TypeAlias = list[int]
Known: TypeAlias = bool | int | float
Integer: TypeAlias = int | Number
Scalar: TypeAlias = Known | Number
Operand: TypeAlias = Value | Scalar

CONTIGUOUS_FORMAT = 0  # PyTorch's number for that memory format


class Quantized(NamedTuple):
    codes: Value
    encoding: Encoding


def adapted(datum: Any, annotation: Any) -> Any:
    """A `Tensor` can be viewed and changed, while a `Value` is its present contents."""
    match datum:
        case Unavailable(reason):
            raise NetkilnError(reason)
        case Tensor(stands_for_number=True) if {Number, Value} <= {*choices_of(annotation)}:
            return np.asarray(datum.value.constant).item()
        case Tensor(encoding=None) if annotation is Value:
            return datum.value
        case Tensor(encoding=Encoding() as encoding) if annotation is Quantized:
            return Quantized(datum.value, encoding)
        case int() if (
            annotation is DType and not isinstance(datum, bool) and datum not in PARTS_BY_CODE
        ):
            require(datum in DTYPES_BY_CODE, f"PyTorch's type number {datum} is not supported")
            return DTYPES_BY_CODE[datum]
    return datum
