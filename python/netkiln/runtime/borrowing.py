"""Lets IREE read a caller's array where it lies."""

import ctypes

import iree.runtime as rt

from netkiln.runtime.staging import ON_DEVICE, element_type
from netkiln.support import Array
from netkiln.support.specs import ALIGNMENT


def borrowed(device: rt.HalDevice, array: Array) -> rt.HalBufferView | None:
    """For a contiguous array on a CPU, if it is aligned. The caller must keep the array alive."""
    address = array.ctypes.data
    if address % ALIGNMENT or not array.size:
        return None
    # IREE asks for memory that it may write, but writes no input. A camera's is often read-only.
    memory = (ctypes.c_char * array.nbytes).from_address(address)
    buffer = device.allocator.import_host_allocation(memory, *ON_DEVICE)
    return rt.HalBufferView(buffer, array.shape, element_type(array.dtype))
