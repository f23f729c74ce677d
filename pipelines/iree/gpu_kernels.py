"""Fits the GPUs' generated kernels to the places that IREE has given their tensors."""

import re
from collections.abc import Container, Iterator, Set

from netkiln.dialect.bindings import arith, ir
from netkiln.dialect.types import dtype_of
from netkiln.dialect.walking import nested
from netkiln.pipelines.targets import GpuModel


class MisalignedError(Exception):
    """IREE leaves a slice where it lies, and writes a part straight into its concatenation."""

    def __init__(self, kernels: frozenset[str]) -> None:
        self.kernels = kernels


def fit_kernels(
    module: ir.Module, kernels: Container[str], gpu: GpuModel, *, narrow: Set[str]
) -> None:
    """Raises MisalignedError if some that are not `narrow` may load vectors from odd addresses."""
    misaligned = set()
    for executable in module.body:
        name = executable.operation.name == "hal.executable" and executable.attributes["sym_name"]
        if not name or name.value not in kernels:
            continue
        for operation in nested(executable):
            if operation.operation.name == "hal.executable.variant":
                _allow_shared_memory(operation, gpu.shared_bytes)
            elif operation.operation.name == "hal.interface.binding.subspan":
                offsets = list(_offsets(operation.operands[0]))
                if any(offset % _granule_bytes(operation.result) for offset in offsets):
                    misaligned.add(name.value)
                if any(offsets):
                    _give_offset(operation.result)
    if misaligned - narrow:
        raise MisalignedError(frozenset(misaligned))


def _allow_shared_memory(variant: ir.OpView, size: int) -> None:
    limit = "max_workgroup_memory_bytes = {},"
    target = str(variant.attributes["target"]).replace(limit.format(0), limit.format(size))
    variant.attributes["target"] = ir.Attribute.parse(target)


def _offsets(offset: ir.Value) -> Iterator[int]:
    """One for each call of the kernel, or the ends and the step of a range of them."""
    if isinstance(offset.owner, arith.ConstantOp):
        yield offset.owner.value.value
        return
    if "assumptions" not in offset.owner.attributes:  # a loop carries it
        yield 1
        return
    for call in offset.owner.attributes["assumptions"][ir.OpResult(offset).result_number]:
        known = dict(re.findall(r"(\w+) = (\d+)", str(call)))  # the bindings cannot open it
        step = int(known.get("udiv", 1))
        ends = {int(known[end]) for end in ("umin", "umax") if end in known}
        is_constant = known.get("umin") == known.get("umax", "")
        yield from ends if is_constant else (*ends, step)


def _granule_bytes(memory: ir.Value) -> int:
    granule = memory.type.element_type
    if isinstance(granule, ir.VectorType):
        return int(granule.shape[0]) * dtype_of(granule.element_type).itemsize
    return dtype_of(granule).itemsize


def _give_offset(memory: ir.Value) -> None:
    """For SPIR-V, the type must have an offset if the tensor has one, and only then."""
    anywhere = ir.Attribute.parse("strided<[1], offset: ?>")
    memory.set_type(ir.MemRefType.get(memory.type.shape, memory.type.element_type, anywhere))
