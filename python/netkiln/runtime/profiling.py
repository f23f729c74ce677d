"""Times each kernel of an artifact, with the profiler of IREE's own tools or with NVIDIA's."""

import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from iree.runtime import benchmark_exe

from netkiln.artifact.notes import KernelNote, read_notes
from netkiln.artifact.record import Record
from netkiln.artifact.signature import choose_entry_point
from netkiln.artifact.stock import input_arguments
from netkiln.artifact.vmfb import read_record
from netkiln.runtime.devices import check_machine
from netkiln.runtime.session import Session
from netkiln.runtime.workers import worker_count, worker_flags
from netkiln.support import Array, NetkilnError, require
from netkiln.support.dtypes import buffer_of

_CUPTI_BUFFER_BYTES = 8 << 20


class KernelTime(NamedTuple):
    name: str
    calls: int  # in one run
    seconds: float  # of those calls, summed over the threads: the median of the runs
    note: KernelNote


def profile(
    artifact: Path, feeds: Mapping[str, Array], runs: int, threads: int | None, gpu: int
) -> list[KernelTime]:
    """The slowest kernel comes first."""
    record, notes, nanoseconds = read_record(artifact), read_notes(artifact), defaultdict(list)
    if record.device == "cuda":
        dispatches = _cuda_dispatches(artifact, feeds, runs, gpu)
    else:
        dispatches = list(_iree_dispatches(artifact, record, feeds, runs, threads, gpu))
    for kernel, duration in dispatches:
        nanoseconds[kernel].append(duration)
    times = (
        KernelTime(
            kernel,
            round(len(calls) / runs),
            statistics.median(map(np.sum, np.array_split(calls, runs))) / 1e9,
            notes.get(kernel, KernelNote([])),
        )
        for kernel, calls in nanoseconds.items()
    )
    return sorted(times, key=lambda time: -time.seconds)


def _iree_dispatches(
    artifact: Path,
    record: Record,
    feeds: Mapping[str, Array],
    runs: int,
    threads: int | None,
    gpu: int,
) -> Iterator[tuple[str, int]]:
    """Each one's kernel and nanoseconds."""
    function, found = choose_entry_point(record.entry_points, feeds), check_machine(record, gpu)
    threads = 1 if record.is_small else worker_count(threads)
    device = f"vulkan://{found.path}" if found else "local-sync" if threads == 1 else None
    events = "dispatch-events" if found else "host-execution"
    with tempfile.TemporaryDirectory(prefix="netkiln-") as name:
        folder, bundle = Path(name), Path(name, "run.ireeprof")
        for number, array in enumerate(record.entry_points[function].arguments(feeds)):
            np.save(folder / f"input{number}.npy", buffer_of(array))
        _run(
            "iree-benchmark-module",
            *input_arguments(artifact, record, function, folder, device),
            *worker_flags(threads),
            f"--benchmark_min_time={runs}x",
            f"--device_profiling_mode={events},executable-metadata",
            f"--device_profiling_output={bundle}",
        )
        lines = _run("iree-profile", "export", "--format=ireeperf-jsonl", str(bundle)).splitlines()
    for event in map(json.loads, lines):
        if event["record_type"] == "dispatch_event":
            yield event["key"], event["duration_ns"]
        elif event["record_type"] == "host_execution_event" and event["op"] == "dispatch":
            yield event["key"], event["tile_duration_sum_ns"]


def _cuda_dispatches(
    artifact: Path, feeds: Mapping[str, Array], runs: int, gpu: int
) -> list[tuple[str, int]]:
    """IREE's driver for CUDA has no profiler."""
    try:
        from cupti import cupti
    except ImportError as error:
        raise NetkilnError("profiling on CUDA needs `pip install cupti-python`") from error
    dispatches: list[tuple[str, int]] = []
    cupti.activity_register_callbacks(
        lambda: (_CUPTI_BUFFER_BYTES, 0),
        lambda kernels: dispatches.extend((k.name, k.end - k.start) for k in kernels),
    )
    with Session(artifact, gpu=gpu) as session:
        session.run(feeds)
        cupti.activity_enable(cupti.ActivityKind.CONCURRENT_KERNEL)
        for _ in range(runs):
            session.run(feeds)
        cupti.activity_disable(cupti.ActivityKind.CONCURRENT_KERNEL)
        cupti.activity_flush_all(1)
    return dispatches


def _run(tool: str, *arguments: str) -> str:
    command = [str(Path(benchmark_exe()).with_stem(tool)), *arguments]
    finished = subprocess.run(command, capture_output=True, errors="replace")
    require(not finished.returncode, f"{tool} failed: {finished.stderr.strip()}")
    return finished.stdout
