"""Runs artifacts. Needs only NumPy and IREE's runtime."""

import re
import threading
import zipfile
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Self

import iree.runtime as rt
import numpy as np
from iree.runtime._binding import create_hal_driver
from iree.runtime.dtypes import map_dtype_to_hal_element_type
from numpy.typing import ArrayLike

from netkiln import _host
from netkiln._artifact import ENTRY_POINT, INVALID_INPUT, REFLECTION_KEY, Artifact, Record
from netkiln._errors import NetkilnError, concerning, require
from netkiln._files import PathLike, accessing
from netkiln._scheduling import yielding_to_workers
from netkiln._specs import Array, TensorSpec

_MOST_THREADS = 64  # IREE's limit on the workers of one executor
_FLAGS_LOCK = threading.Lock()


class Session:
    """A loaded artifact. Threads may share one: their calls take turns.

    `threads` is the number of workers that one call uses; the default is one per physical core.
    """

    def __init__(self, artifact: PathLike | Artifact, *, threads: int | None = None) -> None:
        require(
            threads is None or (isinstance(threads, int) and 1 <= threads <= _MOST_THREADS),
            f"threads must be a whole number from 1 to {_MOST_THREADS}, not {threads!r}",
        )
        instance = rt.VmInstance()
        module = _load_module(instance, artifact)
        with concerning("the artifact" if isinstance(artifact, Artifact) else artifact):
            function = module.lookup_function(ENTRY_POINT)
            require(
                function and REFLECTION_KEY in function.reflection,
                "this IREE module was not compiled by netkiln",
            )
            record = Record.from_json(function.reflection[REFLECTION_KEY])
            _check_host(record)
            self._signature = record.signature
            self._executor: _Executor | None = _Executor(instance, module, threads)
        self._lock = threading.Lock()

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return dict(self._signature.inputs)

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return dict(self._signature.outputs)

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Computes the outputs, in the model's order. The caller owns the arrays."""
        arguments = self._signature.arguments(feeds)
        with self._lock:
            results = self._open_executor().call(arguments, self._signature.result_specs)
        return self._signature.named_outputs(results)

    def reset(self) -> None:
        """Returns a model that keeps state between runs to its initial state."""
        with self._lock:
            self._open_executor().reset()

    def _open_executor(self) -> "_Executor":
        if self._executor is None:
            raise NetkilnError("the session is closed")
        return self._executor

    def close(self) -> None:
        """Releases the worker threads and memory now, rather than at garbage collection."""
        with self._lock:
            self._executor = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Executor:
    """One IREE context on one device."""

    _context: rt.VmContext

    def __init__(self, instance: rt.VmInstance, module: rt.VmModule, threads: int | None) -> None:
        self._instance, self._module = instance, module
        self._device = _create_device(threads)
        self._waiting = nullcontext if threads == 1 else yielding_to_workers
        self._function = module.lookup_function(ENTRY_POINT)
        self.reset()

    def __del__(self) -> None:
        # The module must go last. A device holds the GIL while it waits for its workers to end,
        # and a worker that is left with the module's mapped file needs the GIL to release it.
        self._context = self._device = None

    def reset(self) -> None:
        """A module's state belongs to the context."""
        try:
            hal = rt.create_hal_module(self._instance, self._device)
            self._context = rt.VmContext(self._instance, [hal, self._module])
        except (RuntimeError, ValueError) as error:
            raise NetkilnError(f"IREE's runtime cannot load it: {error}") from error

    def call(self, arguments: list[Array], result_specs: list[TensorSpec]) -> list[Array]:
        inputs = rt.VmVariantList(len(arguments))
        for array in arguments:
            inputs.push_ref(self._upload(array))
        outputs = rt.VmVariantList(len(result_specs))
        try:
            with self._waiting():
                self._context.invoke(self._function, inputs, outputs)
        except (RuntimeError, ValueError) as error:
            check = re.search(INVALID_INPUT.format("(.*)"), str(error))
            raise NetkilnError(check[1] if check else f"the run failed: {error}") from error
        return [
            _download(outputs.get_as_object(position, rt.HalBufferView), spec)
            for position, spec in enumerate(result_specs)
        ]

    def _upload(self, array: Array) -> rt.HalBufferView:
        return self._device.allocator.allocate_buffer_copy(
            rt.MemoryType.DEVICE_LOCAL,
            rt.BufferUsage.DEFAULT,
            self._device,
            array,
            map_dtype_to_hal_element_type(array.dtype),
        )


def _download(view: rt.HalBufferView, spec: TensorSpec) -> Array:
    if not spec.size:
        return np.empty(spec.shape, spec.dtype)
    # A mapping that outlives its device crashes the process, so hand out a copy.
    return np.array(view.map().asarray(spec.shape, spec.dtype))


def _load_module(instance: rt.VmInstance, artifact: PathLike | Artifact) -> rt.VmModule:
    if isinstance(artifact, Artifact):
        return rt.VmModule.copy_buffer(instance, artifact._vmfb)
    with accessing(artifact, "read"), Path(artifact).open("rb") as file:
        # A .vmfb ends in a ZIP directory, and IREE does not notice when that end is cut off.
        complete = zipfile.is_zipfile(file)
    try:
        if complete:
            return rt.VmModule.mmap(instance, str(Path(artifact)))
        detail = "it is cut short, or a file of another kind"
    except (RuntimeError, ValueError) as error:
        detail = str(error)
    raise NetkilnError(f"{artifact} is not a usable .vmfb ({detail}); `netkiln compile` makes one")


def _check_host(record: Record) -> None:
    """Code for features that the host lacks would load, then die of an illegal instruction."""
    remedy = "compile the model for this machine"
    require(
        record.architecture == _host.architecture(),
        f"it is for {record.architecture}, and this machine is {_host.architecture()}; {remedy}",
    )
    missing = sorted(set(record.cpu_features) - _host.cpu_features())
    require(not missing, f"it needs {', '.join(missing)}, which this CPU lacks; {remedy}")


def _create_device(threads: int | None) -> rt.HalDevice:
    if threads == 1:
        return create_hal_driver("local-sync").create_default_device()
    with _FLAGS_LOCK:  # the worker count is a process-wide flag that a fresh driver reads
        rt.flags.parse_flags(f"--task_topology_group_count={threads or 0}")
        return create_hal_driver("local-task").create_default_device()
