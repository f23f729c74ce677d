"""Times each kernel of an artifact, with the profiler of IREE's own tools."""

import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from iree.runtime import benchmark_exe

from netkiln._artifact import read_record
from netkiln._errors import require
from netkiln._notes import KernelNote, read_notes
from netkiln._signature import choose_entry_point
from netkiln._specs import Array
from netkiln._stock import input_arguments
from netkiln._workers import worker_count, worker_flags


class KernelTime(NamedTuple):
    name: str
    calls: int  # in one run
    seconds: float  # of those calls, summed over the threads: the median of the runs
    note: KernelNote


def profile(
    artifact: Path, feeds: Mapping[str, Array], threads: int | None, runs: int
) -> list[KernelTime]:
    """The slowest kernel comes first."""
    record = read_record(artifact)
    require(record.device == "cpu", f"only CPU artifacts can be profiled, not {record.device} ones")
    function = choose_entry_point(record.entry_points, feeds)
    threads = 1 if record.is_small else worker_count(threads)
    with tempfile.TemporaryDirectory(prefix="netkiln-") as name:
        folder, bundle = Path(name), Path(name, "run.ireeprof")
        for number, array in enumerate(record.entry_points[function].arguments(feeds)):
            np.save(folder / f"input{number}.npy", array)
        _run(
            "iree-benchmark-module",
            *input_arguments(artifact, record, function, folder, in_one_thread=threads == 1),
            *worker_flags(threads),
            f"--benchmark_min_time={runs}x",
            "--device_profiling_mode=host-execution,executable-metadata",
            f"--device_profiling_output={bundle}",
        )
        lines = _run("iree-profile", "export", "--format=ireeperf-jsonl", str(bundle)).splitlines()
    notes, nanoseconds = read_notes(artifact), defaultdict(list)
    for event in map(json.loads, lines):
        if event["record_type"] == "host_execution_event" and event["op"] == "dispatch":
            nanoseconds[event["key"]].append(event["tile_duration_sum_ns"])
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


def _run(tool: str, *arguments: str) -> str:
    command = [str(Path(benchmark_exe()).with_stem(tool)), *arguments]
    finished = subprocess.run(command, capture_output=True, errors="replace")
    require(not finished.returncode, f"{tool} failed: {finished.stderr.strip()}")
    return finished.stdout
