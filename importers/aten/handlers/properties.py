"""What a tensor says about itself, and conversions."""

from typing import Any

from netkiln.dialect import Builder, Value
from netkiln.dialect.ops.checks import normalize_axis
from netkiln.importers.aten.arguments import CONTIGUOUS_FORMAT, Ints
from netkiln.importers.aten.dtypes import DTYPES_BY_CODE, QUANTIZED_BY_CODE
from netkiln.importers.aten.registry import handles
from netkiln.importers.aten.tensors import Tensor
from netkiln.support import DType, NetkilnError, is_float, require

_CODES = {dtype: code for code, dtype in DTYPES_BY_CODE.items()}
_QUANTIZED_CODES = {dtype: code for code, dtype in QUANTIZED_BY_CODE.items()}


@handles("size sym_size prim::shape")
def size(b: Builder, x: Tensor, axis: int | None = None) -> int | Ints:
    return list(x.shape) if axis is None else x.shape[normalize_axis(axis, x.rank)]


@handles("len")
def length(b: Builder, x: Tensor) -> int:
    return x.shape[normalize_axis(0, x.rank)]


@handles("dim")
def rank(b: Builder, x: Tensor) -> int:
    return x.rank


@handles("numel sym_numel")
def count(b: Builder, x: Tensor) -> int:
    return x.spec.size


@handles("prim::dtype")
def dtype_code(b: Builder, x: Tensor) -> int:
    code = (_QUANTIZED_CODES if x.encoding else _CODES).get(x.spec.dtype)
    if code is None:
        raise NetkilnError(f"TorchScript has no number for {x.spec.dtype}")
    return code


@handles("is_floating_point")
def is_floating_point(b: Builder, x: Tensor) -> bool:
    return is_float(x.spec.dtype)


@handles("prim::is_quantized")
def is_quantized(b: Builder, x: Tensor) -> bool:
    return x.encoding is not None


@handles("prim::is_nested prim::is_cuda prim::is_sparse prim::requires_grad is_complex")
def never(b: Builder, x: Tensor) -> bool:
    return False


@handles("prim::device prim::type device")
def device(b: Builder, x: Tensor | str) -> str:
    return "cpu"


@handles("prim::layout")
def strided_layout(b: Builder, x: Tensor) -> int:
    return 0


@handles("lift_fresh resolve_conj resolve_neg cpu cuda")
def same(b: Builder, x: Tensor) -> Tensor:
    return x


@handles("requires_grad_ detach_")
def set_gradient(b: Builder, x: Tensor, is_required: bool = False) -> Tensor:
    return x


@handles("detach alias prim::data")
def alias(b: Builder, x: Tensor) -> Tensor:
    return x.reshaped(x.shape)


@handles("contiguous")
def contiguous(b: Builder, x: Tensor, memory_format: int = CONTIGUOUS_FORMAT) -> Tensor:
    return x.contiguous() if memory_format == CONTIGUOUS_FORMAT else _laid_out_anew(x)


def _laid_out_anew(x: Tensor) -> Tensor:
    return Tensor.possible_view(x.value, [x], x.encoding)


@handles("clone lift_fresh_copy")
def clone(b: Builder, x: Tensor, memory_format: int | None = None) -> Tensor:
    is_dense = x.is_contiguous if memory_format is None else memory_format == CONTIGUOUS_FORMAT
    return Tensor(x.value, x.encoding, has_known_strides=is_dense)


@handles("to type_as")
def to(
    b: Builder,
    x: Tensor,
    dtype: DType | Tensor | None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: int | None = None,
) -> Tensor | Value:
    dtype = dtype.spec.dtype if isinstance(dtype, Tensor) else dtype
    if dtype is not None and dtype != x.spec.dtype:
        require(x.encoding is None, "dequantize a tensor before converting it")
        return b.cast(x.value, dtype)
    if copy:
        return clone(b, x, memory_format)
    return x if memory_format is None else _laid_out_anew(x)


@handles("as_tensor")
def as_tensor(b: Builder, x: Tensor, dtype: DType | None, device: str | None) -> Tensor | Value:
    return to(b, x, dtype)


@handles("to")
def to_device(
    b: Builder, x: Tensor, device: str | None, dtype: DType | None, non_blocking: bool, *rest: Any
) -> Tensor | Value:
    return to(b, x, dtype, non_blocking, *rest[:2])


@handles("to")
def to_layout(
    b: Builder,
    x: Tensor,
    dtype: DType | None,
    layout: int | None,
    device: str | None,
    pin_memory: bool | None,
    *rest: Any,
) -> Tensor | Value:
    return to(b, x, dtype, *rest[:3])


@handles("_to_copy")
def to_copy(
    b: Builder, x: Tensor, dtype: DType | None, layout: int | None, *rest: Any
) -> Tensor | Value:
    return to(b, x, dtype, copy=True, memory_format=rest[3] if rest[3:] else None)


@handles("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(b: Builder, x: Tensor, rate: float, is_training: bool) -> Tensor:
    refuse_dropout(rate, is_training)
    return x


@handles("native_dropout")
def native_dropout(b: Builder, x: Value, rate: float, is_training: bool | None) -> list[Value]:
    refuse_dropout(rate, is_training is not False)
    return [x, b.full(x.shape, True, bool)]


def refuse_dropout(rate: float, is_training: bool = True) -> None:
    require(
        not (rate and is_training),
        "its dropout is in training mode, which is random; call eval() before tracing or exporting",
    )
