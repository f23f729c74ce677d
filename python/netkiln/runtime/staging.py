"""Buffers in the host's memory that a device can copy from and to."""

from collections.abc import Sequence

import iree.runtime as rt
import numpy as np
from iree.runtime.dtypes import map_dtype_to_hal_element_type

from netkiln.artifact.signature import Signature
from netkiln.support import Array, TensorSpec

_HOST = rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE
_USAGE = rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING_SCOPED
_LEAST_BYTES = 4


def host_buffer(device: rt.HalDevice, size: int) -> rt.HalBuffer:
    """In memory that the CPU caches, if the device has any. Other memory is slow to read."""
    allocator, cached = device.allocator, _HOST | rt.MemoryType.HOST_CACHED
    offered = allocator.query_buffer_compatibility(cached, _USAGE, _USAGE, size)
    has_cached = offered & int(rt.BufferCompatibility.ALLOCATABLE)
    return allocator.allocate_buffer(cached if has_cached else _HOST, _USAGE, size)


class Staging:
    """The arguments of an entry point's staged twin. They are kept from call to call."""

    def __init__(self, device: rt.HalDevice, signature: Signature) -> None:
        specs = [*signature.inputs.values(), *signature.result_specs]
        self.arguments = rt.VmVariantList(len(specs))
        arrays = [self._add(device, spec) for spec in specs]
        self._inputs = arrays[: len(signature.inputs)]
        self._results = arrays[len(signature.inputs) :]
        self._device = device  # released last: a mapping that outlives it crashes the process

    def _add(self, device: rt.HalDevice, spec: TensorSpec) -> Array:
        buffer = host_buffer(device, max(spec.nbytes, _LEAST_BYTES))
        element_type = map_dtype_to_hal_element_type(spec.dtype)
        self.arguments.push_ref(rt.HalBufferView(buffer, spec.shape, element_type))
        return np.asarray(buffer.map().asarray(spec.shape, spec.dtype))

    def fill(self, inputs: Sequence[Array]) -> None:
        for staged, array in zip(self._inputs, inputs, strict=True):
            np.copyto(staged, array)

    def results(self) -> list[Array]:
        return [staged.copy() for staged in self._results]
