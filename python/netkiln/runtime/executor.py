"""One IREE context on one device."""

import re
from contextlib import nullcontext

import iree.runtime as rt
import numpy as np

from netkiln.artifact import parameters
from netkiln.artifact.record import LIMIT_MEASURES, LOCAL_MEMORY, SET_SEED, SPARE_BYTES
from netkiln.artifact.signature import RESET, staged_name
from netkiln.artifact.vmfb import INVALID_INPUT, LoadedArtifact
from netkiln.runtime.borrowing import borrowed
from netkiln.runtime.destinations import Destinations, delivered, in_order
from netkiln.runtime.devices import check_machine, limits_of, most_measured, open_device
from netkiln.runtime.heap import keep_room_for
from netkiln.runtime.staging import ON_DEVICE, Staging, element_type, host_buffer, list_of
from netkiln.runtime.workers import worker_count, yielding_to_workers
from netkiln.support import Array, NetkilnError, TensorSpec, is_fixed, require
from netkiln.support.dtypes import buffer_of
from netkiln.support.sizes import evaluated


class Executor:
    _context: rt.VmContext
    _device: rt.HalDevice
    _device_holder: rt.VmVariantList

    def __init__(self, artifact: LoadedArtifact, threads: int | None, gpu: int, seed: int) -> None:
        self._record, self._gpu = artifact.record, check_machine(artifact.record, gpu)
        self._asked_threads = 1 if self._record.is_small else threads
        self._device_limits = limits_of(self._record, self._gpu)
        self._instance = rt.VmInstance()
        self._modules = _load_modules(self._instance, artifact)
        lookup, names = self._modules[-1].lookup_function, self._record.entry_points
        self._functions = {name: lookup(name) for name in names}
        self._twins = {name: lookup(staged_name(name)) for name in names}
        self._stagings: dict[str, Staging] = {}
        self._last_bound: tuple[object, list[TensorSpec], dict[str, int]] | None = None
        self._last_results: list[TensorSpec] | None = None
        self._clears, self._has_run = lookup(RESET), False
        self._seed = seed
        self._kept: dict[str, int] = {}  # the symbols of the state, as the module has them
        self._open_device()
        self._renew_context()
        self._set_seed()

    def __del__(self) -> None:
        # The modules must go last. A device holds the GIL while it waits for its workers to end,
        # and a worker that is left with a module's memory needs the GIL to release it.
        self._stagings = {}
        self._context = self._device_holder = self._device = None

    def _open_device(self) -> None:
        threads = worker_count(self._asked_threads)
        builds_graphs = self._record.may_be_graph and all(self._twins.values())
        self._device = open_device(self._gpu, threads, builds_graphs=builds_graphs)
        self._is_orphaned = False
        self._waiting = nullcontext if self._gpu or threads == 1 else yielding_to_workers

    def reset(self, seed: int | None = None) -> None:
        self._seed = self._seed if seed is None else seed
        if self._clears and not self._is_orphaned:
            self._context.invoke(self._clears, rt.VmVariantList(0), rt.VmVariantList(0))
        else:
            self._renew_context()
        self._set_seed()
        self._has_run, self._kept = False, {}

    def _set_seed(self) -> None:
        self._set(SET_SEED, int(np.uint64(self._seed).astype(np.int64)))

    def _set(self, setter: str, number: int) -> None:
        """If the artifact has that function."""
        if function := self._modules[-1].lookup_function(setter):
            arguments = rt.VmVariantList(1)
            arguments.push_int(number)
            self._context.invoke(function, arguments, rt.VmVariantList(0))

    def _renew_context(self) -> None:
        """A module's state belongs to the context."""
        if self._is_orphaned:
            require(not self._gpu, "a GPU cannot be used across `fork`; spawn the process instead")
            self._open_device()
        try:
            hal = rt.create_hal_module(self._instance, self._device)
            self._context = rt.VmContext(self._instance, [hal, *self._modules])
        except (RuntimeError, ValueError, IndexError) as error:
            needs = ", ".join(self._record.features) if self._gpu else ""
            hint = f" (it needs a device with {needs})" if needs else ""
            raise NetkilnError(f"IREE's runtime cannot load it{hint}: {error}") from error
        self._device_holder = _list_of_device(self._context, hal)

    def notice_fork(self, *, was_running: bool) -> None:
        """The device's threads stayed in the parent, and releasing it would wait for them."""
        self._device_holder.push_list(self._device_holder)  # a cycle, which IREE never collects
        self._is_orphaned |= was_running or bool(self._gpu) or self._waiting is yielding_to_workers

    def _recover_from_fork(self) -> None:
        require(
            self._gpu or not (self._record.has_state and self._has_run),
            "the session's state stayed with its threads in the parent of this `fork`; call "
            "`reset()` to start afresh, or use threads=1, with which the state is copied",
        )
        self.reset()

    def call(self, function: str, arguments: list[Array], out: Destinations | None) -> list[Array]:
        if self._is_orphaned:
            self._recover_from_fork()
        signature = self._record.entry_points[function]
        if self._device_limits:
            values = signature.bind(arguments, self._kept)
            self._set(LIMIT_MEASURES, most_measured(self._device_limits, values))
        if not signature.symbols:
            return self._invoke(function, arguments, signature.result_specs, out)
        # Checking takes longer than a small model's run, and sizes tend to repeat.
        sizes = [array.shape for array in arguments], self._kept
        if self._last_bound is None or self._last_bound[0] != sizes:
            values = signature.bind(arguments, self._kept)
            kept = {name: evaluated(size, values) for name, size in signature.successors.items()}
            self._last_bound = sizes, [spec.at(values) for spec in signature.result_specs], kept
        _, specs, kept = self._last_bound
        return self._invoke(function, arguments, specs, out, kept)

    def _invoke(
        self,
        function: str,
        arguments: list[Array],
        results: list[TensorSpec],
        out: Destinations | None,
        kept: dict[str, int] | None = None,
    ) -> list[Array]:
        """`kept` has the symbols of the state after the run."""
        signature = self._record.entry_points[function]
        into = [None] * len(results) if out is None else in_order(out, signature, results)
        if results is not self._last_results:  # each result exists in IREE and in NumPy
            given = sum(x.nbytes for x in arguments)
            returned = sum(x.nbytes for x in results if not x.has_symbols)
            keep_room_for(LOCAL_MEMORY + given + 2 * returned)
        self._has_run, self._last_results = True, results
        try:
            if self._twins[function] is not None and (
                not signature.symbols or _can_be_copied(*arguments, *results)
            ):
                staging = self._call_staged(function, arguments, results)
                self._kept = kept or self._kept
                return staging.results(into)
            views = self._call_plain(function, arguments, len(results), out)
            self._kept = kept or self._kept
            return list(map(self._download, views, results, into))
        except (RuntimeError, ValueError, IndexError) as error:
            check = re.search(INVALID_INPUT.format("(.*)"), str(error))
            raise NetkilnError(check[1] if check else f"the run failed: {error}") from error

    def _call_staged(
        self, function: str, arguments: list[Array], results: list[TensorSpec]
    ) -> Staging:
        if function not in self._stagings:
            self._stagings[function] = Staging(self._device, has_fence=bool(self._gpu))
        staging, twin = self._stagings[function], self._twins[function]
        self._context.invoke(twin, staging.arguments(arguments, results), rt.VmVariantList(0))
        return staging

    def _call_plain(
        self, function: str, arguments: list[Array], count: int, out: Destinations | None
    ) -> list[rt.HalBufferView]:
        inputs = list_of(*[self._borrow(array, out) or self._upload(array) for array in arguments])
        outputs = rt.VmVariantList(count)
        with self._waiting():
            self._context.invoke(self._functions[function], inputs, outputs)
        return [outputs.get_as_object(position, rt.HalBufferView) for position in range(count)]

    def _borrow(self, array: Array, out: Destinations | None) -> rt.HalBufferView | None:
        """A result may be the input itself, which must then outlast the filling of `out`."""
        if self._gpu or self._record.keeps_inputs:
            return None
        is_overwritten = out and any(np.may_share_memory(array, x) for x in out.values())
        return None if is_overwritten else borrowed(self._device, array)

    def _upload(self, array: Array) -> rt.HalBufferView:
        allocate, element = self._device.allocator.allocate_buffer_copy, element_type(array.dtype)
        if not self._gpu:
            return allocate(*ON_DEVICE, self._device, buffer_of(array), element)
        padded = np.concatenate([array.ravel().view(np.uint8), np.zeros(SPARE_BYTES, np.uint8)])
        return rt.HalBufferView(allocate(*ON_DEVICE, self._device, padded), array.shape, element)

    def _download(self, view: rt.HalBufferView, spec: TensorSpec, into: Array | None) -> Array:
        shape = view.shape if spec.has_symbols else spec.shape
        if 0 in shape:
            return delivered(np.empty(shape, spec.dtype), into)
        readable = self._staged(view.get_buffer()) if self._gpu else view
        return delivered(np.asarray(readable.map().asarray(shape, spec.dtype)), into)

    def _staged(self, buffer: rt.HalBuffer) -> rt.HalBuffer:
        """A GPU's own memory cannot be mapped."""
        staging = host_buffer(self._device, buffer.byte_length())
        copied = self._device.create_semaphore(0)
        self._device.queue_copy(buffer, staging, [(copied, 0)], [(copied, 1)])
        copied.wait(1)
        return staging


def _can_be_copied(*tensors: Array | TensorSpec) -> bool:
    """A twin's commands cannot copy nothing, nor a result whose size is measured."""
    return all(is_fixed(tensor.size) and tensor.size for tensor in tensors)


def _list_of_device(context: rt.VmContext, hal: rt.VmModule) -> rt.VmVariantList:
    """A reference that IREE counts. The bindings complain at exit of any that Python leaks."""
    position, device = rt.VmVariantList(1), rt.VmVariantList(2)
    position.push_int(0)
    context.invoke(hal.lookup_function("devices.get"), position, device)
    return device


def _load_modules(instance: rt.VmInstance, artifact: LoadedArtifact) -> list[rt.VmModule]:
    """What provides external weights, and then the artifact's own module."""
    try:
        module = rt.VmModule.wrap_buffer(instance, artifact.vmfb)
    except (RuntimeError, ValueError, IndexError) as error:
        raise NetkilnError(f"it is damaged ({error}); copy or compile it again") from error
    if artifact.irpa is None:
        return [module]
    provider = parameters.index_of(artifact.irpa).create_provider(parameters.SCOPE)
    return [rt.create_io_parameters_module(instance, provider), module]
