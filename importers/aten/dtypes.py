"""PyTorch's numbers and names for element types."""

import numpy as np

from netkiln.support import DType

_SCALAR_TYPES = {
    0: ("Byte", "uint8"),
    1: ("Char", "int8"),
    2: ("Short", "int16"),
    3: ("Int", "int32"),
    4: ("Long", "int64"),
    5: ("Half", "float16"),
    6: ("Float", "float32"),
    7: ("Double", "float64"),
    11: ("Bool", "bool"),
    15: ("BFloat16", "bfloat16"),
    27: ("UInt16", "uint16"),
    28: ("UInt32", "uint32"),
    29: ("UInt64", "uint64"),
}
DTYPES_BY_CODE: dict[int, DType] = {code: np.dtype(t) for code, (_, t) in _SCALAR_TYPES.items()}
QUANTIZED_BY_CODE: dict[int, DType] = {12: np.dtype(np.int8), 13: np.dtype(np.uint8)}
PARTS_BY_CODE: dict[int, DType] = {9: np.dtype(np.float32), 10: np.dtype(np.float64)}  # complex
DTYPES_BY_NAME = {name: np.dtype(dtype) for name, dtype in _SCALAR_TYPES.values()}
CODES_BY_ELEMENT = {element: code for code, (_, element) in _SCALAR_TYPES.items()}
CODES_BY_ELEMENT |= {"complex64": 9, "complex128": 10}
