"""Shapes and scales in a net's own arguments, as nets prepared for Glow carry them."""

import numpy as np

from netkiln.importers.caffe2.net import Net
from netkiln.importers.caffe2.schema import numpy_dtype
from netkiln.support import Array, TensorSpec, concerning, require


def read_shape_info(net: Net) -> tuple[dict[str, TensorSpec], dict[str, tuple[Array, Array]]]:
    """Each described blob's spec and, for the quantized ones, its scales and zero points."""
    arguments = {argument.name: argument for argument in net.arguments}
    plain = arguments["input_shape_info"].tensors if "input_shape_info" in arguments else []
    quantized = arguments["input_qshape_info"].qtensors if "input_qshape_info" in arguments else []
    specs, quantization = {}, {}
    for tensor in (*plain, *quantized):
        with concerning(f"the shape info of {tensor.name!r}"):
            specs[tensor.name] = TensorSpec(tensor.dims, numpy_dtype(tensor.data_type))
    for tensor in quantized:
        scales, zero_points = tensor.scales or [tensor.scale], tensor.biases or [tensor.bias]
        require(len(scales) == len(zero_points), f"{tensor.name!r} needs a zero point per scale")
        quantization[tensor.name] = np.array(scales, np.float32), np.array(zero_points).astype(int)
    return specs, quantization
