"""Times an artifact of your own against the same network as an ONNX file, and compares outputs."""

import argparse
import sys
from pathlib import Path

import numpy as np

from peers import TOLERANCE, race


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact", type=Path)
    parser.add_argument("onnx", type=Path)
    parser.add_argument("inputs", type=Path, help="an .npz file")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=15, help="of timing, per row")
    given = parser.parse_args()
    feeds = dict(np.load(given.inputs))
    results = race(given.artifact, given.onnx.read_bytes(), feeds, given.threads, given.seconds)
    if not all(result.error <= TOLERANCE for result in results.values()):
        sys.exit(f"outputs differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
