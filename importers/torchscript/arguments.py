"""Fits a node's inputs to a handler's annotations, which is how overloads are told apart."""

import typing
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netkiln.dialect import Value
from netkiln.importers.pytorch.promotion import Number
from netkiln.importers.torchscript.literals import DTYPES_BY_CODE
from netkiln.importers.torchscript.tensors import Encoding, Tensor
from netkiln.importers.unavailable import Unavailable
from netkiln.support import DType, NetkilnError

Ints: TypeAlias = list[int]
Known: TypeAlias = bool | int | float
Scalar: TypeAlias = Known | Number
Operand: TypeAlias = Value | Scalar


class Quantized(NamedTuple):
    codes: Value
    encoding: Encoding


class MisfitError(Exception):
    """The argument is meant for another overload."""


def fitted(datum: Any, annotation: Any) -> Any:
    """A `Tensor` can be viewed and changed, while a `Value` is its present contents."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Any:
        return datum
    if isinstance(datum, Unavailable):
        raise NetkilnError(datum.reason)
    if origin in (UnionType, typing.Union):
        return _fitted_to_any(datum, parts)
    if origin is list and isinstance(datum, list):
        return datum if parts == (Any,) else [fitted(item, parts[0]) for item in datum]
    if isinstance(datum, Tensor):
        return _fitted_tensor(datum, annotation)
    if annotation is DType and type(datum) is int:
        if datum not in DTYPES_BY_CODE:
            raise NetkilnError(f"PyTorch's element type number {datum} is not supported")
        return DTYPES_BY_CODE[datum]
    if type(datum) is (origin or annotation or NoneType):
        return datum
    if annotation is float and type(datum) is int:
        return float(datum)
    raise MisfitError


def _fitted_to_any(datum: Any, choices: tuple[Any, ...]) -> Any:
    if isinstance(datum, Tensor) and datum.stands_for_number and {Number, Value} <= {*choices}:
        return np.asarray(datum.value.constant).item()
    for choice in choices:
        try:
            return fitted(datum, choice)
        except MisfitError:
            continue
    raise MisfitError


def _fitted_tensor(tensor: Tensor, annotation: Any) -> Any:
    if annotation is Tensor:
        return tensor
    if annotation is Value and tensor.encoding is None:
        return tensor.value
    if annotation is Quantized and tensor.encoding is not None:
        return Quantized(tensor.value, tensor.encoding)
    raise MisfitError
