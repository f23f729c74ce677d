"""Times netkiln against ONNX Runtime and OpenVINO, and checks that all three agree."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from networks import IMAGE_SHAPE, NETWORKS, build_network
from onnx_twin import onnx_twin
from peers import TOLERANCE, race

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


def benchmark(name: str, arguments: argparse.Namespace, folder: Path) -> bool:
    """Prints a network's rows, and returns whether the outputs agree."""
    shape, artifact = (arguments.batch, *IMAGE_SHAPE), folder / "net.vmfb"
    net, logits = build_network(name)
    print(f"{name}: compiled in {compile_with_command(net.save(folder, logits), shape, artifact)}")
    twin = onnx_twin(net, shape, logits)
    image = np.random.default_rng(0).standard_normal(shape, np.float32)
    return race(artifact, twin, {"data": image}, arguments.threads, arguments.seconds)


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
        sys.exit(f"outputs differ by more than {TOLERANCE}: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
