"""Times `torch.compile` with netkiln against its own back end, Inductor, which needs g++.

Inductor also runs with its weights frozen, which is faster but ignores later changes to them.
"""

import argparse
import copy
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from netkiln.live.tensors import arrays_in
from peers import TOLERANCE, largest_error
from pytorch_models import MODELS
from timing import interleaved_medians

_NAMES = "resnet50", "mobilenet_v3_large", "minilm"


def _contenders(model: Any, examples: tuple[Any, ...]) -> dict[str, Callable[[], Any]]:
    runs = {
        "netkiln": partial(torch.compile(model, backend="netkiln"), *examples),
        "Inductor": partial(torch.compile(model), *examples),
        "frozen": partial(torch.compile(copy.copy(model), options={"freezing": True}), *examples),
        "eager": partial(model, *examples),
    }
    for name, run in runs.items():
        with torch._inductor.config.patch(freezing=name == "frozen"):  # which Dynamo reads too
            run()
    return dict(runs)


def race(name: str, threads: int, seconds: float) -> bool:
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.set_num_threads(threads)
    runs = _contenders(*MODELS[name]())
    error = largest_error(arrays_in(runs["netkiln"]()), arrays_in(runs["eager"]()))
    medians = interleaved_medians(runs, seconds)
    ours = medians.pop("netkiln")
    ratios = ", ".join(f"{ours / median:.2f} of {peer}" for peer, median in medians.items())
    print(
        f"{name}, {threads} thread(s): {ours * 1000:.3g} ms, {ratios}; error {error:.0e}",
        flush=True,
    )
    return error <= TOLERANCE and ours < min(medians.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=_NAMES)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=10)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    verdicts = [race(name, n, given.seconds) for name in given.names for n in given.threads]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
