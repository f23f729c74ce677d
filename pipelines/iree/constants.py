"""Puts the weights into the buffers that IREE has laid out for them."""

import re
from collections.abc import Mapping

import numpy as np

from netkiln.dialect.bindings import ir
from netkiln.dialect.types import dtype_of, tensor_type
from netkiln.dialect.walking import nested
from netkiln.support import Array, TensorSpec


def fill_constants(module: ir.Module, weights: Mapping[str, Array]) -> None:
    """Until now a weight has been a resource that has its key for a name, and no contents."""
    for operation in nested(module.operation, skipping="hal.executable"):
        if operation.operation.name != "util.buffer.constant":
            continue
        if "dense_resource" in (text := str(operation.attributes["value"])):
            # The bindings can open a `#util.composite` only as text.
            parts = ir.Attribute.parse(
                text[text.index("[") : text.rindex("]")].rstrip(",\n ") + "]"
            )
            contents = np.concatenate([_bytes_of(part, weights) for part in parts])
            operation.attributes["value"] = ir.DenseResourceElementsAttr.get_from_buffer(
                contents, "constants", tensor_type(TensorSpec.of(contents))
            )


def _bytes_of(part: ir.Attribute, weights: Mapping[str, Array]) -> Array:
    if named := re.match("dense_resource<_([0-9a-f]+)", str(part)):
        return weights[named[1]].reshape(-1).view(np.int8)
    dtype, shape = dtype_of(part.type.element_type), part.type.shape
    return np.broadcast_to(np.asarray(part).view(dtype), shape).flatten().view(np.int8)
