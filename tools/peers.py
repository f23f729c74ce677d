"""Runs an artifact beside ONNX Runtime and OpenVINO."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import onnxruntime
import openvino

import netkiln
from netkiln.support import Array
from timing import interleaved_medians

TOLERANCE = 1e-4  # of the largest output

Runs: TypeAlias = dict[str, Callable[[], Iterable[Array]]]


class Result(NamedTuple):
    ratio: float  # of netkiln's time to the faster peer's
    error: float  # the larger of those against the peers


def race(
    artifact: Path,
    twin: bytes,
    feeds: Mapping[str, Array],
    threads: list[int],
    seconds: float,
    openvinos: Path | None = None,
) -> dict[int, Result]:
    """Prints a line per thread count. OpenVINO runs the twin too, unless it has its own."""
    results = {}
    for count in threads:
        runs = _contenders(artifact, twin, openvinos or twin, feeds, count)
        error, medians = _error_against_peers(runs), interleaved_medians(runs, seconds)
        ours, *theirs = medians.values()
        results[count] = Result(ours / min(theirs), error)
        times = ", ".join(f"{who} {median * 1000:.3g} ms" for who, median in medians.items())
        ratio = f"ratio to the faster peer {results[count].ratio:.2f}"
        print(f"  {count} thread(s): {times}; {ratio}; error {error:.0e}", flush=True)
    return results


def _contenders(
    artifact: Path, twin: bytes, openvinos: Path | bytes, feeds: Mapping[str, Array], threads: int
) -> Runs:
    session = netkiln.Session(artifact, threads=threads)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    ort = onnxruntime.InferenceSession(twin, options, providers=["CPUExecutionProvider"])
    # A converted model may have narrower integers than its twin.
    wide = {given.name for given in ort.get_inputs() if given.type == "tensor(int64)"}
    theirs = {name: x.astype(np.int64) if name in wide else x for name, x in feeds.items()}

    core = openvino.Core()
    model = core.read_model(openvinos)
    model.reshape({name: x.shape for name, x in feeds.items()})
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", config).create_infer_request()

    return {
        "netkiln": lambda: session.run(feeds).values(),
        "ONNX Runtime": lambda: ort.run(None, theirs),
        "OpenVINO": lambda: request.infer(theirs, share_inputs=True).values(),
    }


def _error_against_peers(runs: Runs) -> float:
    ours, *peers = (list(run()) for run in runs.values())
    return float(np.max([largest_error(ours, theirs) for theirs in peers]))


def largest_error(actual: Iterable[Array], expected: Iterable[Array]) -> float:
    """As a share of each output's largest value."""
    pairs = zip(actual, expected, strict=True)
    return float(np.max([np.abs(got - want).max() / np.abs(want).max() for got, want in pairs]))
