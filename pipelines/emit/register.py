"""Arithmetic inside loops. One class serves indices, tensor elements and vector registers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from netkiln.dialect.bindings import arith, ir, math, vector
from netkiln.dialect.types import element_type
from netkiln.pipelines.emit.symbols import computed_size
from netkiln.support import Array, DType, Kind, bits_of, is_fixed, is_float, kind_of
from netkiln.support.dtypes import BFLOAT16, DTYPES, signed_dtype
from netkiln.support.sizes import least, most

BOOL, I16, I32, I64 = (DTYPES[name] for name in ("i1", "i16", "i32", "i64"))
F32, F64 = DTYPES["f32"], DTYPES["f64"]


def signless(dtype: DType) -> DType:
    """Below the dialect, signedness belongs to operations and not to types.

    A bfloat16 is its bits there too, so that it rounds alike on every device and needs no feature.
    """
    return signed_dtype(dtype) if kind_of(dtype) is Kind.UNSIGNED or dtype == BFLOAT16 else dtype


class Register:
    """An SSA value that knows its signedness. A `dtype` of None is MLIR's `index`."""

    __array_ufunc__ = None

    def __init__(self, handle: ir.Value, dtype: DType | None = None) -> None:
        self.handle = handle
        self.dtype = dtype

    @staticmethod
    def constant(number: Any, dtype: DType | None = None) -> Register:
        if not is_fixed(number):
            size = Register(computed_size(number))
            return size if dtype is None else size.convert(integer_for(number)).convert(dtype)
        if dtype is None:
            return Register(arith.constant(ir.IndexType.get(), int(number)))
        with np.errstate(over="ignore"):
            bits = np.array(number, dtype).view(signless(dtype)).item()
        return Register(arith.constant(element_type(signless(dtype)), bits), dtype)

    def splat(self, lanes: int) -> Register:
        lanes_type = ir.VectorType.get([lanes], self.handle.type)
        return Register(vector.broadcast(lanes_type, self.handle), self.dtype)

    def like(self, other: Number) -> Register:
        """Turns a Python number into a constant of this value's type."""
        if isinstance(other, Register):
            return other
        constant, own_type = Register.constant(other, self.dtype), self.handle.type
        return constant.splat(*own_type.shape) if isinstance(own_type, ir.VectorType) else constant

    @property
    def kind(self) -> Kind:
        """Indices count as signed, and booleans as unsigned."""
        return Kind.UNSIGNED if self.dtype == BOOL else kind_of(self.dtype or I64)

    def apply(self, create: Callable[..., ir.Value], *others: Number) -> Register:
        """Creates an op whose result has this value's type."""
        if self.dtype == BFLOAT16:
            wide = (self.like(other).convert(F32) for other in others)
            return self.convert(F32).apply(create, *wide).convert(BFLOAT16)
        return Register(create(self.handle, *(self.like(o).handle for o in others)), self.dtype)

    def _by_kind(self, other: Number, *, f: Any = None, i: Any, u: Any = None) -> Register:
        return self.apply({Kind.FLOAT: f, Kind.SIGNED: i, Kind.UNSIGNED: u or i}[self.kind], other)

    def _is_index_and(self, other: Number, number: int) -> bool:
        return self.dtype is None and not isinstance(other, Register) and other == number

    def __add__(self, other: Number) -> Register:
        if self._is_index_and(other, 0):
            return self
        return self._by_kind(other, f=arith.addf, i=arith.addi)

    def __mul__(self, other: Number) -> Register:
        if self._is_index_and(other, 1):
            return self
        return self._by_kind(other, f=arith.mulf, i=arith.muli)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Number) -> Register:
        if self._is_index_and(other, 0):
            return self
        return self._by_kind(other, f=arith.subf, i=arith.subi)

    def __rsub__(self, other: Number) -> Register:
        return self.like(other) - self

    def __neg__(self) -> Register:
        return self.apply(arith.negf) if self.kind is Kind.FLOAT else 0 - self

    def __truediv__(self, other: Number) -> Register:
        """Integers round toward zero."""
        return self._by_kind(other, f=arith.divf, i=arith.divsi, u=arith.divui)

    def __rtruediv__(self, other: Number) -> Register:
        return self.like(other) / self

    def __floordiv__(self, other: Number) -> Register:
        """For indices, which must not be negative."""
        assert self.dtype is None
        return self if self._is_index_and(other, 1) else self.apply(arith.divui, other)

    def __mod__(self, other: Number) -> Register:
        """Has the dividend's sign."""
        signed = arith.remui if self.dtype is None else arith.remsi
        return self._by_kind(other, i=signed, u=arith.remui)

    def __lshift__(self, other: Number) -> Register:
        return self.apply(arith.shli, other)

    def __rshift__(self, other: Number) -> Register:
        return self._by_kind(other, i=arith.shrsi, u=arith.shrui)

    def __and__(self, other: Number) -> Register:
        return self.apply(arith.andi, other)

    def __or__(self, other: Number) -> Register:
        return self.apply(arith.ori, other)

    def __xor__(self, other: Number) -> Register:
        return self.apply(arith.xori, other)

    def __invert__(self) -> Register:
        assert self.dtype == BOOL
        return self ^ True

    def compare(self, predicate: str, other: Number) -> Register:
        """`predicate` is one of eq, ne, lt, le, gt and ge."""
        if self.dtype == BFLOAT16:
            return self.convert(F32).compare(predicate, self.like(other).convert(F32))
        operands = self.handle, self.like(other).handle
        if self.kind is Kind.FLOAT:
            name = "UNE" if predicate == "ne" else f"O{predicate.upper()}"
            return Register(arith.cmpf(arith.CmpFPredicate[name], *operands), BOOL)
        sign = "" if predicate in ("eq", "ne") else "s" if self.kind is Kind.SIGNED else "u"
        return Register(arith.cmpi(arith.CmpIPredicate[sign + predicate], *operands), BOOL)

    def __lt__(self, other: Number) -> Register:
        return self.compare("lt", other)

    def __le__(self, other: Number) -> Register:
        return self.compare("le", other)

    def __gt__(self, other: Number) -> Register:
        return self.compare("gt", other)

    def __ge__(self, other: Number) -> Register:
        return self.compare("ge", other)

    def equals(self, other: Number) -> Register:
        return self.compare("eq", other)

    def is_nan(self) -> Register:
        return self.compare("ne", self)

    def maximum(self, other: Number) -> Register:
        return self._by_kind(other, f=arith.maximumf, i=arith.maxsi, u=arith.maxui)

    def minimum(self, other: Number) -> Register:
        return self._by_kind(other, f=arith.minimumf, i=arith.minsi, u=arith.minui)

    def clamp(self, low: float, high: float) -> Register:
        """Keeps NaN. On x86 each bound is one instruction, where `maximumf` takes several."""
        x = self if low == -np.inf else where(self < low, low, self)
        return x if high == np.inf else where(x > high, high, x)

    def convert(self, dtype: DType | None) -> Register:
        """As C converts: a float must fit the integer type."""
        if dtype == BOOL:
            return self.compare("ne", 0)
        if self.dtype is None or dtype is None:
            result = ir.IndexType.get() if dtype is None else element_type(signless(dtype))
            cast = arith.index_castui if self.kind is Kind.UNSIGNED else arith.index_cast
            return Register(cast(result, self.handle), dtype)
        if self.dtype == BFLOAT16 and dtype != BFLOAT16:
            return (self.bitcast(I16).convert(I32) << 16).bitcast(F32).convert(dtype)
        if dtype == BFLOAT16 and self.dtype != BFLOAT16:
            return _rounded_to_bfloat16(self.convert(F32))
        if signless(dtype) == signless(self.dtype):
            return Register(self.handle, dtype)
        widens = bits_of(dtype) > bits_of(self.dtype)
        if self.kind is Kind.FLOAT:
            to_float = arith.extf if widens else arith.truncf
            to_integer = arith.fptosi if kind_of(dtype) is Kind.SIGNED else arith.fptoui
            create = to_float if is_float(dtype) else to_integer
        elif is_float(dtype):
            create = arith.sitofp if self.kind is Kind.SIGNED else arith.uitofp
        else:
            extend = arith.extsi if self.kind is Kind.SIGNED else arith.extui
            create = extend if widens else arith.trunci
        return Register(create(self._type_with(dtype), self.handle), dtype)

    def bitcast(self, dtype: DType) -> Register:
        return Register(arith.bitcast(self._type_with(dtype), self.handle), dtype)

    def reinterpret(self, dtype: DType) -> Register:
        """A vector's bytes, as however many elements of another type they make."""
        (lanes,), element = self.handle.type.shape, element_type(signless(dtype))
        count = lanes * self.handle.type.element_type.width // bits_of(dtype)
        return Register(vector.bitcast(ir.VectorType.get([count], element), self.handle), dtype)

    def _type_with(self, dtype: DType) -> ir.Type:
        element, own_type = element_type(signless(dtype)), self.handle.type
        is_vector = isinstance(own_type, ir.VectorType)
        return ir.VectorType.get(own_type.shape, element) if is_vector else element

    def __bool__(self) -> bool:
        raise TypeError("a Register has no truth value at compile time")


Number: TypeAlias = Register | float
Index: TypeAlias = Register | int


def _rounded_to_bfloat16(x: Register) -> Register:
    """To the nearest, and a tie to the even one. The carry could turn a NaN into a number."""
    bits = x.bitcast(I32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    is_nan = (bits & 0x7FFF_FFFF) > 0x7F80_0000
    return where(is_nan, 0x7FC0, rounded).convert(I16).bitcast(BFLOAT16)


def index(position: Index) -> Register:
    return position if isinstance(position, Register) else Register.constant(position)


def vector_of(numbers: Array) -> Register:
    lanes = ir.VectorType.get(numbers.shape, element_type(numbers.dtype))
    contents = ir.DenseElementsAttr.get(numbers, type=lanes)
    return Register(arith.constant(lanes, contents), numbers.dtype)


def shuffled(first: Register, second: Register, lanes: Sequence[int]) -> Register:
    """Picks from the lanes of both vectors, which are numbered through. Lane -1 is undefined."""
    return Register(vector.shuffle(first.handle, second.handle, lanes), first.dtype)


def integer_for(*sizes: int) -> DType:
    """32 bits where they suffice, since a GPU may have no wider integers."""
    return I32 if all(max(-least(n), most(n)) <= np.iinfo(I32).max for n in sizes) else I64


def dynamic_sizes(sizes: Iterable[int]) -> list[ir.Value]:
    return [index(size).handle for size in sizes if not is_fixed(size)]


def where(condition: Register, chosen: Number, otherwise: Number) -> Register:
    model = chosen if isinstance(chosen, Register) else otherwise
    assert isinstance(model, Register)
    arms = model.like(chosen).handle, model.like(otherwise).handle
    return Register(arith.select(condition.handle, *arms), model.dtype)


def fma(lhs: Register, rhs: Number, addend: Number) -> Register:
    is_vector = isinstance(lhs.handle.type, ir.VectorType)
    return lhs.apply(vector.fma if is_vector else math.fma, rhs, addend)


def combine(kind: str, lhs: Register, rhs: Register) -> Register:
    """One step of a reduction or a scatter."""
    steps: dict[str, Callable[[Register, Register], Register]] = {
        "replace": lambda _, new: new,
        "sum": Register.__add__,
        "product": Register.__mul__,
        "max": Register.maximum,
        "min": Register.minimum,
    }
    return steps[kind](lhs, rhs)
