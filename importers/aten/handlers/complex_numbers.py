"""Complex tensors."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from netkiln.dialect import Builder, Value
from netkiln.importers.aten.arguments import Ints, Known, Operand
from netkiln.importers.aten.builder import AtenBuilder
from netkiln.importers.aten.complex_tensors import ComplexTensor
from netkiln.importers.aten.dtypes import PARTS_BY_CODE
from netkiln.importers.aten.handlers import views
from netkiln.importers.aten.promotion import promoted
from netkiln.importers.aten.registry import call, handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.importers.compositions.complex_numbers import Complex
from netkiln.support import DType, is_float, require

ComplexOperand: TypeAlias = ComplexTensor | complex | Operand

_LINEAR = (
    "view _unsafe_view reshape flatten unflatten squeeze unsqueeze permute transpose swapaxes "
    "swapdims mT t numpy_T movedim moveaxis expand broadcast_to slice narrow select unfold unbind "
    "split split_with_sizes chunk contiguous clone detach alias cpu resolve_conj resolve_neg flip "
    "roll repeat tile index index_select gather neg sum mean cumsum fft_fftshift fft_ifftshift "
    "diagonal"
)


def _promoted(b: Builder, *operands: ComplexOperand) -> list[Complex]:
    has_complex = any(isinstance(x, ComplexTensor | complex) for x in operands)
    require(has_complex, "it is not supported with these arguments")
    split = list(map(_split, operands))
    parts = iter(promoted(b, *(part for each in split for part in each), to_float=True))
    return [Complex(*(next(parts) for _ in each)) for each in split]


def _split(x: ComplexOperand) -> Sequence[Operand]:
    if isinstance(x, ComplexTensor):
        return x.value.parts
    return (x.real, x.imag) if isinstance(x, complex) else (x,)


def _real_form(b: AtenBuilder, kind: str) -> Callable[..., Value]:
    """An operator as a function of values."""
    return lambda *values: call(b, kind, list(map(Tensor, values))).value


def _part_dtype(code: int) -> DType:
    require(code in PARTS_BY_CODE, "take a complex tensor's real part before converting it")
    return PARTS_BY_CODE[code]


@handles("complex polar", widens_halves=False)
def from_parts(b: AtenBuilder, first: Value, second: Value) -> ComplexTensor:
    require(is_float(first.dtype), f"the parts must be floats, not {first}")
    if b.operator == "polar":
        return ComplexTensor.of(Complex(first * b.cos(second), first * b.sin(second)))
    parts = views.broadcast_tensors(b, [Tensor(first), Tensor(second)])
    return ComplexTensor.of(Complex(*(part.value for part in parts)))


@handles("view_as_complex")
def view_as_complex(b: AtenBuilder, x: Tensor) -> ComplexTensor:
    fits = x.rank and is_float(x.spec.dtype) and x.shape[-1] == 2
    require(fits, f"{x} has no pairs of floats along its last axis")
    return ComplexTensor(views.select(b, x, -1, 0), views.select(b, x, -1, 1))


@handles("view_as_real")
def view_as_real(b: Builder, z: ComplexTensor) -> Tensor:
    return Tensor.possible_view(z.value.as_pairs(), [z.real, z.imag])


@handles("real imag")
def part(b: AtenBuilder, z: ComplexTensor) -> Tensor:
    return z.real if b.operator == "real" else z.imag


@handles("real conj conj_physical")
def of_real(b: Builder, x: Tensor) -> Tensor:
    return x


@handles("conj _conj conj_physical _conj_physical")
def conjugate(b: Builder, z: ComplexTensor) -> ComplexTensor:
    parts = z.value.conjugate().parts
    return ComplexTensor(*(Tensor.possible_view(x, [z.real, z.imag]) for x in parts))


@handles("zeros ones empty")
def constant(b: AtenBuilder, shape: Ints, code: int, *_: Any) -> ComplexTensor:
    return ComplexTensor.of(Complex(b.full(tuple(shape), b.operator == "ones", _part_dtype(code))))


@handles("zeros_like ones_like empty_like")
def constant_like(b: AtenBuilder, z: ComplexTensor, code: int | None, *_: Any) -> Any:
    is_real = code is not None and code not in PARTS_BY_CODE
    x = call(b, b.operator, [z.real, code if is_real else None])
    if is_real:
        return x
    return ComplexTensor.of(
        Complex(x.value if code is None else b.cast(x.value, _part_dtype(code)))
    )


@handles("to")
def to(b: Builder, x: ComplexTensor | Value, code: int, *_: Any) -> ComplexTensor:
    dtype = _part_dtype(code)
    z = x.value if isinstance(x, ComplexTensor) else Complex(x)
    result = ComplexTensor.of(z.map(lambda part: b.cast(part, dtype)))
    if isinstance(x, ComplexTensor):  # PyTorch may give the tensor itself
        result.real.may_alias([x.real])
        result.imag.may_alias([x.imag])
    return result


@handles("_to_copy")
def to_copy(b: AtenBuilder, x: ComplexTensor | Tensor, code: int | None, *_: Any) -> Any:
    duplicate = call(b, "clone", [x])
    return duplicate if code is None else call(b, "to", [duplicate, code])


@handles("size sym_size prim::shape len dim numel sym_numel")
@handles("prim::device prim::layout prim::is_cuda")
def property_of_parts(b: AtenBuilder, z: ComplexTensor, *rest: Any) -> Any:
    return call(b, b.operator, [z.real, *rest])


@handles("prim::dtype")
def dtype_code(b: Builder, z: ComplexTensor) -> int:
    return next(code for code, dtype in PARTS_BY_CODE.items() if dtype == z.real.spec.dtype)


@handles("is_complex is_floating_point")
def is_complex(b: AtenBuilder, z: ComplexTensor) -> bool:
    return b.operator == "is_complex"


@handles(_LINEAR)
def on_each_part(b: AtenBuilder, z: ComplexTensor, *rest: Any) -> Any:
    kind = b.operator
    real, imag = (call(b, kind, [part, *rest]) for part in (z.real, z.imag))
    if isinstance(real, list):
        return list(map(ComplexTensor, real, imag))
    return ComplexTensor(real, imag)


@handles("pad")
def pad(b: AtenBuilder, z: ComplexTensor, amounts: Ints, mode: str, fill: Known | None) -> Any:
    fills = (z.real, fill), (z.imag, None)
    return ComplexTensor(*(call(b, "pad", [x, amounts, mode, own]) for x, own in fills))


@handles("constant_pad_nd")
def constant_pad(b: AtenBuilder, z: ComplexTensor, amounts: Ints, fill: Known) -> Any:
    return pad(b, z, amounts, "constant", fill)


@handles("cat concat concatenate stack")
def join(b: AtenBuilder, items: list[ComplexTensor | Value], axis: int = 0) -> ComplexTensor:
    kind, parts = b.operator, zip(*(z.parts for z in _promoted(b, *items)), strict=True)
    return ComplexTensor(*(call(b, kind, [list(map(Tensor, each)), axis]) for each in parts))


@handles("where")
def where(b: Builder, mask: Value, chosen: ComplexOperand, otherwise: ComplexOperand) -> Any:
    pairs = zip(*(z.parts for z in _promoted(b, chosen, otherwise)), strict=True)
    return ComplexTensor.of(Complex(*(b.select(b.cast(mask, bool), *pair) for pair in pairs)))


@handles("abs")
def magnitude(b: Builder, z: ComplexTensor) -> Value:
    return z.value.magnitude()


@handles("angle")
def angle(b: AtenBuilder, z: ComplexTensor) -> Value:
    return _real_form(b, "atan2")(z.imag.value, z.real.value)


@handles("exp")
def exp(b: Builder, z: ComplexTensor) -> ComplexTensor:
    radius, turn = b.exp(z.real.value), z.imag.value
    return ComplexTensor.of(Complex(radius * b.cos(turn), radius * b.sin(turn)))


@handles("add sub rsub")
def add(b: AtenBuilder, lhs: ComplexOperand, rhs: ComplexOperand, alpha: Known = 1) -> Any:
    x, y = _promoted(b, *((rhs, lhs) if b.operator == "rsub" else (lhs, rhs)))
    factor = alpha if b.operator == "add" else -alpha
    sums = (p + (q if factor == 1 else q * factor) for p, q in zip(x.parts, y.parts, strict=True))
    return ComplexTensor.of(Complex(*sums))


@handles("mul multiply matmul mm bmm")
def multiply(b: AtenBuilder, lhs: ComplexOperand, rhs: ComplexOperand) -> ComplexTensor:
    x, y = _promoted(b, lhs, rhs)
    return ComplexTensor.of(x.times(y, _real_form(b, b.operator)))


@handles("einsum")
def einsum(b: AtenBuilder, equation: str, operands: list[ComplexTensor], *_: Any) -> ComplexTensor:
    require(len(operands) == 2, "of complex tensors, it is supported only for two")

    def product(*parts: Value) -> Any:
        return call(b, "einsum", [equation, list(map(Tensor, parts))]).value

    return ComplexTensor.of(operands[0].value.times(operands[1].value, product))


@handles("div divide true_divide")
def divide(b: Builder, lhs: ComplexOperand, rhs: ComplexOperand) -> ComplexTensor:
    x, y = _promoted(b, lhs, rhs)
    size = y.real if y.imag is None else y.magnitude()
    turned = x if y.imag is None else x.times(y.conjugate().map(lambda part: part / size))
    return ComplexTensor.of(turned.map(lambda part: part / size))


@handles("copy_")
def copy(b: AtenBuilder, z: ComplexTensor, source: ComplexOperand, *_: bool) -> ComplexTensor:
    for target, value in zip((z.real, z.imag), _promoted(b, z, source)[1].parts, strict=True):
        call(b, "copy_", [target, Tensor(value)])
    return z


@handles("add_ sub_ mul_ div_")
def update(b: AtenBuilder, z: ComplexTensor, *rest: Any) -> ComplexTensor:
    return copy(b, z, call(b, b.operator.removesuffix("_"), [z, *rest]))
