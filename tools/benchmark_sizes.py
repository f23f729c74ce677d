"""Times an ONNX model with symbols against the same model compiled for each size alone."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

import netkiln
from timing import interleaved_medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, nargs="+", help="an .npz for each size")
    parser.add_argument("--seconds", type=float, default=3)
    given = parser.parse_args()
    general = netkiln.load(given.model).compile()
    for file in given.inputs:
        feeds = dict(np.load(file))
        artifacts = {"symbols": general, "fixed": netkiln.load(given.model, inputs=feeds).compile()}
        print(next(iter(feeds.values())).shape, end="")
        for threads in 1, 2:
            sessions = {name: netkiln.Session(x, threads=threads) for name, x in artifacts.items()}
            runs = {name: partial(session.run, feeds) for name, session in sessions.items()}
            symbols, fixed = interleaved_medians(runs, given.seconds).values()
            print(
                f" | {threads} thread(s): {symbols * 1e3:.3g} ms, ratio {symbols / fixed:.2f}",
                end="",
            )
        print()


if __name__ == "__main__":
    main()
