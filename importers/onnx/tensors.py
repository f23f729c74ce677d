"""Element types and stored tensors."""

import math
from pathlib import Path

import numpy as np
import onnx

from netkiln.support import Array, DType, NetkilnError, TensorSpec, concerning, require
from netkiln.support.dtypes import DTYPES
from netkiln.support.files import accessing, refuse_lfs_pointer
from netkiln.support.limits import check_computed, check_tensor

CODES = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in DTYPES.values()}
_DTYPES = {code: dtype for dtype, code in CODES.items()}
NIBBLES = {onnx.TensorProto.INT4: np.int8, onnx.TensorProto.UINT4: np.uint8}  # and what holds them


def element_type(code: int) -> DType:
    if code not in _DTYPES:
        names = {number: name for name, number in onnx.TensorProto.DataType.items()}
        raise NetkilnError(f"tensors of {names.get(code, f'type {code}')} are not supported")
    return _DTYPES[code]


def read_tensor(tensor: onnx.TensorProto | onnx.SparseTensorProto, model: Path) -> Array:
    if isinstance(tensor, onnx.SparseTensorProto):
        return _dense(tensor, model)
    with concerning(f"tensor {tensor.name!r}"):
        spec = TensorSpec(tensor.dims, element_type(tensor.data_type))
        check_tensor(spec.shape)
        try:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return _external(tensor, spec, model)
            return np.asarray(onnx.numpy_helper.to_array(tensor))
        except (ValueError, OverflowError) as error:
            raise NetkilnError(f"its data is not that of {spec}: {error}") from error


def read_nibbles(tensor: onnx.TensorProto, model: Path) -> Array:
    """A byte holds two, the first in its low half."""
    count, pairs = math.prod(tensor.dims), onnx.TensorProto()
    check_tensor(TensorSpec(tensor.dims).shape)
    pairs.CopyFrom(tensor)
    pairs.data_type, pairs.dims[:] = onnx.TensorProto.UINT8, [-(-count // 2)]
    packed = read_tensor(pairs, model).view(NIBBLES[tensor.data_type])
    return np.stack([packed << 4 >> 4, packed >> 4], -1).ravel()[:count].reshape(tensor.dims)


def _dense(tensor: onnx.SparseTensorProto, model: Path) -> Array:
    values, places = read_tensor(tensor.values, model), read_tensor(tensor.indices, model)
    check_computed(*tensor.dims)
    try:
        array = np.zeros(math.prod(tensor.dims), values.dtype)
        array[places if places.ndim == 1 else np.ravel_multi_index(places.T, tensor.dims)] = values
        return array.reshape(tensor.dims)
    except (ValueError, IndexError, TypeError) as error:
        raise NetkilnError(f"the sparse tensor {tensor.values.name!r} is malformed") from error


def _external(tensor: onnx.TensorProto, spec: TensorSpec, model: Path) -> Array:
    """`onnx` refuses all links, but a model hub's cache links both files into one other folder."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = model.parent / entries.get("location", "")
    homes = model.parent.resolve(), model.resolve().parent
    is_inside = any(map(path.resolve().is_relative_to, homes))
    require(is_inside, f"its data is in {path}, which is outside the model's folder")
    require(path.is_file(), f"its data is in {path}, which is missing; copy it with the model")
    refuse_lfs_pointer(path)
    offset = int(entries.get("offset", 0))
    require(0 <= offset <= path.stat().st_size - spec.nbytes, f"{path} is cut short")
    with accessing(path, "read"):
        return np.fromfile(path, spec.dtype, spec.size, offset=offset).reshape(spec.shape)
