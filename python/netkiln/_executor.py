"""One IREE context on one device."""

import re
from contextlib import nullcontext
from pathlib import Path

import iree.runtime as rt
import numpy as np
from iree.runtime.dtypes import map_dtype_to_hal_element_type

from netkiln import _parameters
from netkiln._artifact import INVALID_INPUT, Artifact
from netkiln._devices import check_machine, open_device
from netkiln._errors import NetkilnError
from netkiln._record import Record
from netkiln._scheduling import yielding_to_workers
from netkiln._specs import Array, TensorSpec


class Executor:
    _context: rt.VmContext

    def __init__(
        self, artifact: Artifact | Path, record: Record, threads: int | None, gpu: int
    ) -> None:
        self._record, self._gpu = record, check_machine(record, gpu)
        self._instance = rt.VmInstance()
        self._modules = _load_modules(self._instance, artifact, record)
        self._functions = {f: self._modules[-1].lookup_function(f) for f in record.entry_points}
        threads = 1 if record.is_small else threads
        self._device = open_device(self._gpu, threads)
        self._waiting = nullcontext if self._gpu or threads == 1 else yielding_to_workers
        self.reset()

    def __del__(self) -> None:
        # The modules must go last. A device holds the GIL while it waits for its workers to end,
        # and a worker that is left with a module's mapped file needs the GIL to release it.
        self._context = self._device = None

    def reset(self) -> None:
        """A module's state belongs to the context."""
        try:
            hal = rt.create_hal_module(self._instance, self._device)
            self._context = rt.VmContext(self._instance, [hal, *self._modules])
        except (RuntimeError, ValueError) as error:
            needs = ", ".join(self._record.features) if self._gpu else ""
            hint = f" (it needs a device with {needs})" if needs else ""
            raise NetkilnError(f"IREE's runtime cannot load it{hint}: {error}") from error

    def call(self, function: str, arguments: list[Array], results: list[TensorSpec]) -> list[Array]:
        inputs, outputs = rt.VmVariantList(len(arguments)), rt.VmVariantList(len(results))
        try:
            for array in arguments:
                inputs.push_ref(self._upload(array))
            with self._waiting():
                self._context.invoke(self._functions[function], inputs, outputs)
            return [
                self._download(outputs.get_as_object(position, rt.HalBufferView), spec)
                for position, spec in enumerate(results)
            ]
        except (RuntimeError, ValueError) as error:
            check = re.search(INVALID_INPUT.format("(.*)"), str(error))
            raise NetkilnError(check[1] if check else f"the run failed: {error}") from error

    def _upload(self, array: Array) -> rt.HalBufferView:
        return self._device.allocator.allocate_buffer_copy(
            rt.MemoryType.DEVICE_LOCAL,
            rt.BufferUsage.DEFAULT,
            self._device,
            array,
            map_dtype_to_hal_element_type(array.dtype),
        )

    def _download(self, view: rt.HalBufferView, spec: TensorSpec) -> Array:
        if not spec.size:
            return np.empty(spec.shape, spec.dtype)
        readable = self._staged(view.get_buffer()) if self._gpu else view
        # A mapping that outlives its device crashes the process, so hand out a copy.
        return np.array(readable.map().asarray(spec.shape, spec.dtype))

    def _staged(self, buffer: rt.HalBuffer) -> rt.HalBuffer:
        """A GPU's own memory cannot be mapped."""
        staging = self._device.allocator.allocate_buffer(
            rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE,
            rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED,
            buffer.byte_length(),
        )
        copied = self._device.create_semaphore(0)
        self._device.queue_copy(buffer, staging, [(copied, 0)], [(copied, 1)])
        copied.wait(1)
        return staging


def _load_modules(
    instance: rt.VmInstance, artifact: Artifact | Path, record: Record
) -> list[rt.VmModule]:
    """What provides external weights, and then the artifact's own module."""
    try:
        if isinstance(artifact, Artifact):
            module = rt.VmModule.copy_buffer(instance, artifact._vmfb)
        else:
            module = rt.VmModule.mmap(instance, str(artifact))
    except (RuntimeError, ValueError, IndexError) as error:
        raise NetkilnError(f"it is damaged ({error}); copy or compile it again") from error
    if record.external_weights is None:
        return [module]
    if isinstance(artifact, Artifact):
        index = _parameters.index_of(artifact._external_weights or {})
    else:
        index = _parameters.map_archive(artifact, record.external_weights)
    provider = index.create_provider(_parameters.SCOPE)
    return [rt.create_io_parameters_module(instance, provider), module]
