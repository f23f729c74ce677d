"""Buffers in the host's memory that a device can copy from and to."""

import functools
from collections.abc import Iterable, Sequence

import iree.runtime as rt
import numpy as np
from iree.runtime.dtypes import map_dtype_to_hal_element_type

from netkiln.artifact.record import SPARE_BYTES
from netkiln.runtime.destinations import delivered
from netkiln.support import Array, DType, TensorSpec
from netkiln.support.dtypes import BFLOAT16

ON_DEVICE = int(rt.MemoryType.DEVICE_LOCAL), int(rt.BufferUsage.DEFAULT)
_HOST = rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE
_USAGE = rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING_SCOPED


@functools.cache
def element_type(dtype: DType) -> rt.HalElementType:
    """An artifact takes a bfloat16 as its bits."""
    return map_dtype_to_hal_element_type(np.dtype(np.int16) if dtype == BFLOAT16 else dtype)


def host_buffer(device: rt.HalDevice, size: int) -> rt.HalBuffer:
    """In memory that the CPU caches, if the device has any. Other memory is slow to read."""
    allocator, cached = device.allocator, _HOST | rt.MemoryType.HOST_CACHED
    offered = allocator.query_buffer_compatibility(cached, _USAGE, _USAGE, size)
    has_cached = offered & int(rt.BufferCompatibility.ALLOCATABLE)
    return allocator.allocate_buffer(cached if has_cached else _HOST, _USAGE, size)


class Staging:
    """The arguments of an entry point's staged twin. They are kept from call to call."""

    def __init__(self, device: rt.HalDevice, *, has_fence: bool) -> None:
        self._buffers: dict[int, rt.HalBuffer] = {}  # by position; each grows to its largest tensor
        self._references: list[rt.HalBuffer | rt.HalBufferView] = []
        self._arguments = rt.VmVariantList(0)
        self._inputs: list[Array] = []
        self._results: list[Array] = []
        self._laid_out_for: list[TensorSpec] | None = None
        self._semaphore, self._calls = device.create_semaphore(0) if has_fence else None, 0
        self._device = device  # released last: a mapping that outlives it crashes the process

    def arguments(self, inputs: Sequence[Array], results: list[TensorSpec]) -> rt.VmVariantList:
        """While the inputs keep their sizes, `results` must be the same list."""
        if results is not self._laid_out_for:
            self._lay_out([TensorSpec(x.shape, x.dtype) for x in inputs], results)
        for staged, array in zip(self._inputs, inputs, strict=True):
            np.copyto(staged, array)
        if self._semaphore is None:
            return self._arguments
        self._calls += 1
        return list_of(*self._references, rt.HalFence.create_at(self._semaphore, self._calls))

    def results(self, out: Iterable[Array | None]) -> list[Array]:
        return list(map(delivered, self._results, out))

    def _lay_out(self, inputs: list[TensorSpec], results: list[TensorSpec]) -> None:
        specs, count = [*inputs, *results], len(inputs)
        buffers = [self._buffer_for(position, spec) for position, spec in enumerate(specs)]
        views = [
            rt.HalBufferView(buffer, spec.shape, element_type(spec.dtype))
            for buffer, spec in zip(buffers, inputs, strict=False)
        ]
        arrays = [
            np.asarray(buffer.map().asarray(spec.shape, spec.dtype))
            for buffer, spec in zip(buffers, specs, strict=True)
        ]
        self._references = [*views, *buffers[count:]]
        self._arguments = list_of(*self._references)
        self._inputs, self._results, self._laid_out_for = arrays[:count], arrays[count:], results

    def _buffer_for(self, position: int, spec: TensorSpec) -> rt.HalBuffer:
        kept = self._buffers.get(position)
        if kept is None or kept.byte_length() < spec.nbytes:
            headroom = 0 if kept is None else spec.nbytes // 4  # a decoder's sizes creep up
            self._buffers[position] = host_buffer(
                self._device, spec.nbytes + headroom + SPARE_BYTES
            )
        return self._buffers[position]


def list_of(*references: rt.HalBuffer | rt.HalBufferView | rt.HalFence) -> rt.VmVariantList:
    listed = rt.VmVariantList(len(references))
    for reference in references:
        listed.push_ref(reference)
    return listed
