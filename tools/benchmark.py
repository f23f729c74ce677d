"""Times netkiln against ONNX Runtime and OpenVINO, and checks that all three agree."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import openvino

import netkiln
from netkiln._specs import Array
from networks import IMAGE_SHAPE, NETWORKS, build_network
from onnx_twin import onnx_twin
from timing import interleaved_medians

_TOLERANCE = 1e-4  # of the largest logit

# Reports from a fresh process: one that this large process forked would inherit its peak memory.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def compile_with_command(folder: Path, shape: tuple[int, ...], artifact: Path) -> str:
    """Compiles as a user would, and says what that cost."""
    command = [Path(sys.executable).with_name("netkiln"), "compile", folder, "-o", artifact]
    command += ["--input", f"data={'x'.join(map(str, shape))}"]
    start = time.perf_counter()
    kilobytes = int(subprocess.check_output([sys.executable, "-c", _MEASURE, *map(str, command)]))
    return f"{time.perf_counter() - start:.1f} s, largest process {kilobytes / 1e6:.2f} GB"


def contenders(
    artifact: Path, twin: bytes, image: Array, threads: int
) -> dict[str, Callable[[], Array]]:
    session = netkiln.Session(artifact, threads=threads)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    ort = onnxruntime.InferenceSession(twin, options, providers=["CPUExecutionProvider"])

    core = openvino.Core()
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(twin), "CPU", config).create_infer_request()

    return {
        "netkiln": lambda: next(iter(session.run({"data": image}).values())),
        "ONNX Runtime": lambda: ort.run(None, {"data": image})[0],
        "OpenVINO": lambda: request.infer([image])[0],
    }


def largest_error(runs: dict[str, Callable[[], Array]]) -> float:
    ours, *theirs = (run() for run in runs.values())
    return float(np.max([np.abs(ours - peer).max() / np.abs(peer).max() for peer in theirs]))


def benchmark(name: str, arguments: argparse.Namespace, folder: Path) -> bool:
    """Prints a network's rows, and returns whether the outputs agree."""
    shape, artifact = (arguments.batch, *IMAGE_SHAPE), folder / "net.vmfb"
    net, logits = build_network(name)
    print(f"{name}: compiled in {compile_with_command(net.save(folder, logits), shape, artifact)}")
    twin = onnx_twin(net, shape, logits)
    image = np.random.default_rng(0).standard_normal(shape, np.float32)
    errors = []
    for threads in arguments.threads:
        runs = contenders(artifact, twin, image, threads)
        errors.append(largest_error(runs))
        medians = interleaved_medians(runs, arguments.seconds)
        ours, *theirs = medians.values()
        times = ", ".join(f"{who} {seconds * 1000:.2f} ms" for who, seconds in medians.items())
        ratio = f"ratio to the faster peer {ours / min(theirs):.2f}"
        print(f"  {threads} thread(s): {times}; {ratio}; error {errors[-1]:.0e}", flush=True)
    return all(error <= _TOLERANCE for error in errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help=f"default: all of {', '.join(NETWORKS)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=15, help="of timing, per row")
    arguments = parser.parse_args()
    if unknown := set(arguments.networks) - NETWORKS.keys():
        parser.error(f"no such network: {', '.join(sorted(unknown))}")
    wrong = []
    for name in arguments.networks or NETWORKS:
        with tempfile.TemporaryDirectory() as folder:
            if not benchmark(name, arguments, Path(folder)):
                wrong.append(name)
    if wrong:
        sys.exit(f"outputs differ by more than {_TOLERANCE}: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
