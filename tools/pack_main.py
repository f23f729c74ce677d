"""Checks and times the artifacts in this pack. Needs only iree-base-runtime and NumPy."""

import argparse
import faulthandler
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import netkiln
from netkiln.artifact.signature import choose_entry_point
from netkiln.artifact.stock import stock_arguments
from netkiln.artifact.vmfb import read_record
from netkiln.support import Array, is_float

Arrays: TypeAlias = dict[str, Array]

_MOST_SECONDS = 600  # for a case
_RACE_SECONDS = 3
_CASES_PER_PROCESS = 32  # a GPU's driver takes longer to start than a case does to run


def runs_of(folder: Path) -> Iterator[tuple[Arrays, Arrays]]:
    """The feeds and the expected outputs of each."""
    count = max(len([*folder.glob(f"{name}*")]) for name in ("inputs", "expected"))
    for number in range(1, count + 1):
        suffix = f"-{number}" * (number > 1)
        files = (folder / f"{name}{suffix}.npz" for name in ("inputs", "expected"))
        feeds, expected = (dict(np.load(file)) if file.exists() else {} for file in files)
        yield feeds, expected


def run_with_session(
    artifact: Path, runs: Sequence[Arrays], given: argparse.Namespace
) -> tuple[list[Arrays], str]:
    with netkiln.Session(artifact, gpu=given.gpu) as session:
        outputs, times = [session.run(feeds) for feeds in runs], []
        deadline = time.perf_counter() + given.seconds
        while (start := time.perf_counter()) < deadline:
            session.run(runs[-1])
            times.append(time.perf_counter() - start)
    return outputs, f"{statistics.median(times) * 1000:.3f} ms" if times else ""


def run_with_stock_tool(artifact: Path, feeds: Arrays, command: str) -> Arrays:
    record = read_record(artifact)
    function = choose_entry_point(record.entry_points, feeds)
    signature = record.entry_points[function]
    for number, array in enumerate(signature.arguments(feeds)):
        np.save(artifact.with_name(f"input{number}.npy"), array)
    arguments = stock_arguments(artifact, record, function, artifact.parent)
    subprocess.run([*shlex.split(command), *arguments], stdout=subprocess.DEVNULL, check=True)
    specs = enumerate(signature.result_specs)
    results = [np.load(artifact.with_name(f"output{n}.npy")).view(s.dtype) for n, s in specs]
    return signature.named_outputs(results)


def difference(outputs: Arrays, expected: Arrays, case: dict[str, Any]) -> str:
    """Arrays whose names the model does not have are its outputs in order."""
    if not expected.keys() <= outputs.keys():
        expected = dict(zip(outputs, expected.values(), strict=True))
    rtol, atol = case.get("rtol", 1e-4), case.get("atol", 1e-5)
    for name, want in expected.items():
        got = outputs[name]
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return f"{name!r} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
        exact = not is_float(want.dtype) and atol < 1
        close = got == want if exact else np.isclose(got * 1.0, want * 1.0, rtol, atol, True)
        if not close.all():
            first = f"the first is {got[~close][0]}, not {want[~close][0]}"
            return f"{np.sum(~close)} of {want.size} in {name!r} differ; {first}"
    return ""


def check(artifact: Path, given: argparse.Namespace) -> str:
    """Returns the time, if asked for. A failure ends the process, since it may have hurt that."""
    case = json.loads(artifact.with_name("case.json").read_bytes())
    runs, expected = zip(*runs_of(artifact.parent), strict=True)
    try:
        if given.run_module:  # which makes only a first run
            outputs, timing = [run_with_stock_tool(artifact, runs[0], given.run_module)], ""
        else:
            outputs, timing = run_with_session(artifact, runs, given)
    except netkiln.NetkilnError as error:
        if "error" in case and case["error"].lower() in str(error).lower():
            return ""
        sys.exit(f"refused: {error}")
    if "error" in case:
        sys.exit(f"wrong: no run failed with {case['error']!r}")
    for wrong in filter(None, map(partial(difference, case=case), outputs, expected)):
        sys.exit(f"wrong: {wrong}")
    return timing


def check_apart(artifacts: Sequence[Path]) -> int:
    """In another process, since a driver may crash or hang. Returns how many pass."""
    if not artifacts:
        return 0
    command = [sys.executable, *sys.argv, "--artifacts", *map(str, artifacts)]
    done = subprocess.run(command, capture_output=True, text=True)
    reports = done.stdout.splitlines()[: len(artifacts) - bool(done.returncode)]
    passed = len(reports)
    if done.returncode:
        reports.append(done.stderr.strip()[-600:] or f"crashed with status {done.returncode}")
    for artifact, report in zip(artifacts, reports, strict=False):
        if report:
            print(f"{artifact.parent.name.partition('-')[2]} {artifact.stem}: {report}", flush=True)
    return passed + check_apart(artifacts[passed + 1 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="of the cases to run")
    parser.add_argument("--seconds", type=float, default=0, help="to time each case for")
    parser.add_argument("--jobs", type=int, default=1, help="cases at once; leave at 1 to time")
    parser.add_argument("--gpu", type=int, default=0)
    parser.add_argument("--run-module", metavar="COMMAND", help="use this iree-run-module instead")
    parser.add_argument("--artifacts", type=Path, nargs="+", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.artifacts:
        for artifact in given.artifacts:
            faulthandler.dump_traceback_later(_MOST_SECONDS + given.seconds, exit=True)
            print(check(artifact, given), flush=True)
        return
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(sys.argv[0]) as pack:
        pack.extractall(scratch)
        found = sorted(Path(scratch).glob("cases/*/*.vmfb"))
        artifacts = [a for a in found if fnmatch(a.parent.name.partition("-")[2], given.pattern)]
        starts = range(0, len(artifacts), _CASES_PER_PROCESS)
        with ThreadPoolExecutor(given.jobs) as pool:
            passed = sum(
                pool.map(check_apart, (artifacts[n:][:_CASES_PER_PROCESS] for n in starts))
            )
        print(f"{passed} of {len(artifacts)} pass")
        is_right = bool(artifacts)
        if given.pattern == "*" and (networks := Path(scratch, "benchmark")).exists():
            from benchmark_gpu import race  # it imports PyTorch

            is_right = race(networks, given.seconds or _RACE_SECONDS)
    sys.exit(not is_right or passed < len(artifacts))


if __name__ == "__main__":
    main()
