"""Exports, compiles and checks well-known models, and times each against its way through ONNX."""

import argparse
import statistics
import sys
import tempfile
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

import netkiln
from netkiln.live.tensors import arrays_in
from netkiln.support import Array
from peers import TOLERANCE, largest_error
from pytorch_models import MODELS
from timing import interleaved_medians

_MOST_RATIO = 1.05
_ROUNDS = 5  # each with new sessions, since where their memory lies changes their speed


def _ratio(artifacts: Sequence[netkiln.Artifact], inputs: Sequence[Array], seconds: float) -> float:
    sessions = (netkiln.Session(artifact, threads=1) for artifact in artifacts)
    runs = (partial(x.run, dict(zip(x.inputs, inputs, strict=True))) for x in sessions)
    ours, theirs = interleaved_medians(dict(zip("ab", runs, strict=True)), seconds).values()
    return ours / theirs


def check(name: str, folder: Path, seconds: float, *, decomposes: bool) -> bool:
    torch.manual_seed(0)
    network, examples = MODELS[name]()
    program, inputs = torch.export.export(network, examples), arrays_in(examples)
    torch.export.save(program.run_decompositions() if decomposes else program, folder / "model.pt2")
    torch.onnx.export(network, examples, folder / "model.onnx", dynamo=True, verbose=False)
    artifacts = [netkiln.load(folder / f"model.{suffix}").compile() for suffix in ("pt2", "onnx")]
    with netkiln.Session(artifacts[0]) as session:
        actual = session.run(dict(zip(session.inputs, inputs, strict=True)))
    error = largest_error(actual.values(), arrays_in(network(*examples)))
    ratio = statistics.median(_ratio(artifacts, inputs, seconds / _ROUNDS) for _ in range(_ROUNDS))
    holds = error <= TOLERANCE and ratio <= _MOST_RATIO
    print(f"{name:30} error {error:.0e}, ratio {ratio:.2f}{'' if holds else ' FAILS'}", flush=True)
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"all by default: {', '.join(MODELS)}")
    parser.add_argument("--seconds", type=float, default=5, help="of timing for each model")
    parser.add_argument("--core", action="store_true", help="decompose to Core ATen first")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    verdicts = []
    for name in given.names or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            verdicts.append(check(name, Path(folder), given.seconds, decomposes=given.core))
    print(f"{sum(verdicts)} of {len(verdicts)} hold")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
