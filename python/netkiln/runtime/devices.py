"""The devices of this machine, and whether an artifact can run on them."""

import bisect
import re
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import iree.runtime as rt
from iree.runtime._binding import create_hal_driver
from iree.runtime.version import VERSION

from netkiln.artifact.record import LONG_LOOPS, MOST_SHORT_STEPS, Device, Record
from netkiln.runtime.workers import after_fork, confining_workers, worker_flags
from netkiln.support import NetkilnError, host, quoted, require
from netkiln.support.requirements import Requirement, parsed
from netkiln.support.sizes import LARGEST_SYMBOL, evaluated, measured_in

_flags_lock = threading.Lock()
_NEEDED = {
    "vulkan": "a Vulkan 1.3 driver; Debian's mesa-vulkan-drivers has one that needs no GPU",
    "cuda": "an NVIDIA GPU and its driver",
}


class Gpu(NamedTuple):
    name: str
    driver: rt.HalDriver
    identifier: int
    path: str  # by which IREE's tools know it
    report: str  # the driver's own

    @property
    def missing_features(self) -> set[str]:
        """As far as the report tells. It leaves out shaderInt16 and the 64-bit types."""
        denied = set(re.findall(r"(\w+)=no\b", self.report))
        return denied | {LONG_LOOPS} if "\ndriver: llvmpipe" in self.report else denied


def find_gpus(device: Device) -> list[Gpu]:
    """Emulations on the CPU come last."""
    try:
        with _flags_lock:
            driver = create_hal_driver(device)
        found = [
            Gpu(
                info["name"],
                driver,
                at := info["device_id"],
                info["path"],
                driver.dump_device_info(at),
            )
            for info in driver.query_available_devices()
        ]
    except (RuntimeError, ValueError):  # no driver is installed, or it has no device
        return []
    return sorted(found, key=lambda gpu: "\ntype: cpu" in gpu.report)


def check_machine(record: Record, gpu: int = 0) -> Gpu | None:
    """Raises unless the artifact can run here. Returns the GPU, if it runs on one."""
    runtime = VERSION.partition("rc")[0]
    require(
        runtime.split(".")[:2] == record.iree_version.split(".")[:2],
        f"it is for IREE {record.iree_version}, and this machine has {runtime}; "
        f"install iree-base-runtime=={record.iree_version}, or compile the model again",
    )
    if record.device == "cpu":
        _check_cpu(record)
        return None
    gpus = find_gpus(record.device)
    require(gpus, f"no {record.device} device was found; it needs {_NEEDED[record.device]}")
    require(
        gpu in range(len(gpus)), f"there is no GPU {gpu!r}, only {quoted(g.name for g in gpus)}"
    )
    missing = sorted({*record.features} & gpus[gpu].missing_features)
    require(not missing, f"it needs {', '.join(missing)}, which {gpus[gpu].name} lacks")
    return gpus[gpu]


def limits_of(record: Record, gpu: Gpu | None) -> list[Requirement]:
    """What this device needs of the symbols, beyond what the model does."""
    if gpu is None or LONG_LOOPS not in gpu.missing_features:
        return []
    reason = f"{gpu.name} lacks {LONG_LOOPS}"
    return [Requirement(parsed(n), "<=", MOST_SHORT_STEPS - 1, reason) for n in record.loop_steps]


def most_measured(limits: Sequence[Requirement], values: Mapping[str, int]) -> int:
    """The largest that all measured sizes can be within the limits, which the inputs must meet."""
    names = measured_in(*(limit.lhs for limit in limits))
    for limit in limits:
        limit.check({**values, **dict.fromkeys(names, 0)})

    def is_too_large(size: int) -> bool:
        given = {**values, **dict.fromkeys(names, size)}
        return any(evaluated(limit.slack, given) < 0 for limit in limits)

    return bisect.bisect_left(range(LARGEST_SYMBOL + 1), True, key=is_too_large) - 1


def _check_cpu(record: Record) -> None:
    """Code for features that the host lacks would load, then die of an illegal instruction."""
    remedy = "compile the model for this machine"
    require(
        record.architecture == host.architecture(),
        f"it is for {record.architecture}, and this machine is {host.architecture()}; {remedy}",
    )
    missing = sorted(feature for feature in record.features if feature not in host.cpu_features())
    require(not missing, f"it needs {', '.join(missing)}, which this CPU lacks; {remedy}")


def open_device(gpu: Gpu | None, threads: int | None, *, builds_graphs: bool) -> rt.HalDevice:
    if gpu is not None:
        try:
            driver = _graph_driver() if builds_graphs else gpu.driver
            return driver.create_device(gpu.identifier)
        except (RuntimeError, ValueError) as error:
            raise NetkilnError(f"IREE's runtime cannot use {gpu.name}: {error}") from error
    if threads == 1:
        return create_hal_driver("local-sync").create_default_device()
    # The flags are the whole process's, and a fresh driver reads them.
    with _flags_lock, confining_workers(threads):
        rt.flags.parse_flags(*worker_flags(threads))
        return create_hal_driver("local-task").create_default_device()


def _graph_driver() -> rt.HalDriver:
    """It makes a CUDA graph of each command buffer, which pays only for one that is kept."""
    with _flags_lock:
        rt.flags.parse_flags("--cuda_use_streams=false")
        try:
            return create_hal_driver("cuda")
        finally:
            rt.flags.parse_flags("--cuda_use_streams=true")


def _renew_lock() -> None:
    """The thread that held it does not exist in a child of `fork`."""
    global _flags_lock
    _flags_lock = threading.Lock()


after_fork(_renew_lock)
