"""Between NumPy's types and MLIR's."""

from collections.abc import Iterable

from netkiln.dialect.bindings import ir
from netkiln.support import DType, TensorSpec, is_fixed, require
from netkiln.support.dtypes import DTYPES, ELEMENT_TYPES
from netkiln.support.limits import check_tensor
from netkiln.support.requirements import parsed


def element_type(dtype: DType) -> ir.Type:
    return ir.Type.parse(ELEMENT_TYPES[dtype].mlir)


def tensor_type(spec: TensorSpec) -> ir.Type:
    """A symbolic size is a `?`, and the type's encoding lists what each `?` stands for."""
    check_tensor(spec.shape)
    symbolic = [ir.StringAttr.get(str(size)) for size in spec.shape if not is_fixed(size)]
    encoding = ir.ArrayAttr.get(symbolic) if symbolic else None
    return ir.RankedTensorType.get(static_sizes(spec.shape), element_type(spec.dtype), encoding)


def static_sizes(sizes: Iterable[int]) -> list[int]:
    return [size if is_fixed(size) else ir.ShapedType.get_dynamic_size() for size in sizes]


def dtype_of(element: ir.Type) -> DType:
    name = str(element)
    require(name in DTYPES, f"the element type {name} is not supported")
    return DTYPES[name]


def spec_of(tensor: ir.Type) -> TensorSpec:
    require(isinstance(tensor, ir.RankedTensorType), "every value must be a tensor with a rank")
    shape = tensor.shape
    if not tensor.has_static_shape:
        listed = tensor.encoding if isinstance(tensor.encoding, ir.ArrayAttr) else ()
        texts = [size.value for size in listed if isinstance(size, ir.StringAttr)]
        axes = list(filter(tensor.is_dynamic_dim, range(tensor.rank)))
        require(len(texts) == len(axes), 'each ? needs its size, as in tensor<?xf32, ["batch"]>')
        for axis, text in zip(axes, texts, strict=True):
            shape[axis] = parsed(text)
    return TensorSpec(shape, dtype_of(tensor.element_type))
