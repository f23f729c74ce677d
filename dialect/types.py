"""Between NumPy's types and MLIR's."""

from netkiln.dialect.bindings import ir
from netkiln.support import DType, TensorSpec, require
from netkiln.support.dtypes import DTYPES, ELEMENT_TYPES
from netkiln.support.limits import check_tensor


def element_type(dtype: DType) -> ir.Type:
    return ir.Type.parse(ELEMENT_TYPES[dtype].mlir)


def tensor_type(spec: TensorSpec) -> ir.Type:
    check_tensor(spec.shape)
    return ir.RankedTensorType.get(spec.shape, element_type(spec.dtype))


def dtype_of(element: ir.Type) -> DType:
    name = str(element)
    require(name in DTYPES, f"the element type {name} is not supported")
    return DTYPES[name]


def spec_of(tensor: ir.Type) -> TensorSpec:
    static = isinstance(tensor, ir.RankedTensorType) and tensor.has_static_shape
    require(static, "every value must be a statically shaped tensor")
    return TensorSpec(tensor.shape, dtype_of(tensor.element_type))
