"""Checks and times the artifacts in this pack. Needs only iree-base-runtime and NumPy."""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

import netkiln
from netkiln.artifact.signature import choose_entry_point
from netkiln.artifact.stock import stock_arguments
from netkiln.artifact.vmfb import read_record
from netkiln.support import Array, is_float

_MOST_SECONDS = 600
_RACE_SECONDS = 3


def run_with_session(
    artifact: Path, feeds: dict[str, Array], given: argparse.Namespace
) -> tuple[dict[str, Array], str]:
    with netkiln.Session(artifact, gpu=given.gpu) as session:
        outputs, times = session.run(feeds), []
        deadline = time.perf_counter() + given.seconds
        while (start := time.perf_counter()) < deadline:
            session.run(feeds)
            times.append(time.perf_counter() - start)
    return outputs, f"{statistics.median(times) * 1000:.3f} ms" if times else ""


def run_with_stock_tool(artifact: Path, feeds: dict[str, Array], command: str) -> dict[str, Array]:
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


def difference(outputs: dict[str, Array], expected: dict[str, Array], case: dict[str, Any]) -> str:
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


def check(folder: Path, given: argparse.Namespace) -> int:
    artifact, inputs = folder / "model.vmfb", folder / "inputs.npz"
    feeds = dict(np.load(inputs)) if inputs.exists() else {}
    try:
        if given.run_module:
            outputs, timing = run_with_stock_tool(artifact, feeds, given.run_module), ""
        else:
            outputs, timing = run_with_session(artifact, feeds, given)
    except netkiln.NetkilnError as error:
        print(f"refused: {error}")
        return 1
    case = json.loads((folder / "case.json").read_bytes())
    wrong = difference(outputs, dict(np.load(folder / "expected.npz")), case)
    print(f"wrong: {wrong}" if wrong else timing)
    return int(bool(wrong))


def check_apart(folder: Path) -> bool:
    """In a process of its own, since a driver may crash or hang."""
    command = [sys.executable, *sys.argv, f"--folder={folder}"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_MOST_SECONDS)
    except subprocess.TimeoutExpired:
        done = subprocess.CompletedProcess(command, 1, "gave no answer")
    crash = f"crashed with status {done.returncode}: {done.stderr[-300:]}" * bool(done.returncode)
    if report := (done.stdout or crash).strip():
        print(f"{folder.name.partition('-')[2]}: {report}", flush=True)
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="of the cases to run")
    parser.add_argument("--seconds", type=float, default=0, help="to time each case for")
    parser.add_argument("--jobs", type=int, default=1, help="cases at once; leave at 1 to time")
    parser.add_argument("--gpu", type=int, default=0)
    parser.add_argument("--run-module", metavar="COMMAND", help="use this iree-run-module instead")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.folder:
        sys.exit(check(given.folder, given))
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(sys.argv[0]) as pack:
        pack.extractall(scratch)
        folders = [
            f for f in Path(scratch).glob("cases/*") if fnmatch(f.name, f"*-{given.pattern} *")
        ]
        with ThreadPoolExecutor(given.jobs) as pool:
            passed = sum(pool.map(check_apart, sorted(folders)))
        print(f"{passed} of {len(folders)} pass")
        is_right = bool(folders)
        if given.pattern == "*" and (networks := Path(scratch, "benchmark")).exists():
            from benchmark_gpu import race  # it imports PyTorch

            is_right = race(networks, given.seconds or _RACE_SECONDS)
    sys.exit(not is_right or passed < len(folders))


if __name__ == "__main__":
    main()
