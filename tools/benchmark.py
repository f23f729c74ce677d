"""Times netkiln against ONNX Runtime and OpenVINO, and checks that all three agree."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import netkiln
from chart import draw_ratios
from netkiln.api.verification import with_integer_products
from netkiln.dialect import evaluate
from peers import Result, largest_error, race
from rows import Row, all_rows

# Reports from a fresh process: one that this large process forked would inherit its peak memory.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def compile_with_command(row: Row, artifact: Path) -> str:
    """Compiles as a user would, and says what that cost."""
    command = [Path(sys.executable).with_name("netkiln"), "compile", row.model, "-o", artifact]
    for name, array in row.feeds.items():
        command += ["--input", f"{name}={netkiln.TensorSpec.of(array)}"]
    start = time.perf_counter()
    kilobytes = int(subprocess.check_output([sys.executable, "-c", _MEASURE, *map(str, command)]))
    return f"{time.perf_counter() - start:.1f} s, largest process {kilobytes / 1e6:.2f} GB"


def is_right(row: Row, artifact: Path, results: dict[int, Result]) -> bool:
    """In int8 the peers differ from each other, so there the evaluator is the reference."""
    if not row.is_quantized:
        return all(result.error <= row.tolerance for result in results.values())
    program = with_integer_products(netkiln.load(row.model, inputs=row.feeds)._program)
    expected, actual = evaluate(program, row.feeds), netkiln.Session(artifact).run(row.feeds)
    return largest_error(actual.values(), expected.values()) <= row.tolerance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help="default: all")
    parser.add_argument("--exports", type=Path, default="build/models", help="of export_models.py")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=4, help="of timing, per row")
    parser.add_argument("--chart", type=Path, help="a picture to draw the ratios in")
    arguments = parser.parse_args()
    rows = all_rows(arguments.exports)
    if unknown := set(arguments.networks) - rows.keys():
        parser.error(f"no such network: {', '.join(sorted(unknown))}; there are {', '.join(rows)}")
    wrong, ratios = [], {}
    for name in arguments.networks or rows:
        with tempfile.TemporaryDirectory() as folder:
            row, artifact = rows[name](Path(folder)), Path(folder, "net.vmfb")
            print(f"{name}: compiled in {compile_with_command(row, artifact)}")
            results = race(artifact, row.twin, row.feeds, arguments.threads, arguments.seconds)
            ratios[name] = {threads: result.ratio for threads, result in results.items()}
            if not is_right(row, artifact, results):
                wrong.append(name)
    if wrong:
        sys.exit(f"outputs differ from their reference: {', '.join(wrong)}")
    if arguments.chart:
        draw_ratios(ratios, arguments.chart)


if __name__ == "__main__":
    main()
