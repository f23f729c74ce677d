"""Runs all of ONNX's node tests on tensors. Each must pass, or be refused by name."""

import argparse
import multiprocessing
import re
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import netkiln
from netkiln.support import Array, is_float
from netkiln.support.dtypes import float_info

# Their recorded results are one draw from NumPy's generator, so only shapes and types can match.
_RANDOM = {"Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
# Some tests ask more of a number near 0 than their own graph can give, or record rounding noise
# there. A result is "close" if it is off by at most so many roundings of the largest number.
_ROUNDINGS = 2
# These may quote a node's name, but they are no refusals.
_IREE_FAILURES = "IREE's compiler", "the run failed"


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict[str, Array]
    expected: dict[str, Array]
    rtol: float
    atol: float

    @property
    def operators(self) -> set[str]:
        return set(_operators(self.model.graph))


class Outcome(NamedTuple):
    case: str
    verdict: Literal["pass", "close", "refused", "unclear", "wrong", "crash"]
    cause: str = ""  # the operator or the type that a refusal names
    message: str = ""

    @property
    def is_fault(self) -> bool:
        return self.verdict not in ("pass", "close", "refused")


def _operators(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from _operators(attribute.g)


def collect() -> list[Case]:
    def arrays(values: Sequence[onnx.ValueInfoProto], given: Sequence[Any]) -> dict[str, Array]:
        return {
            value.name: onnx.numpy_helper.to_array(x)
            if isinstance(x, onnx.TensorProto)
            else np.asarray(x)
            for value, x in zip(values, given, strict=True)
        }

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        tests = collect_testcases()
    cases = []
    for test in tests:
        assert test.model and test.data_sets
        graph, (inputs, outputs) = test.model.graph, test.data_sets[0]
        if all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)):
            tensors = arrays(graph.input, inputs), arrays(graph.output, outputs)
            cases.append(Case(test.name, test.model, *tensors, test.rtol, test.atol))
    return cases


def run(case: Case, target: str | None) -> Outcome:
    """Without a target, in the evaluator."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(case.model, path := Path(folder, "model.onnx"))
            model = netkiln.load(path)
            compute = netkiln.Session(model.compile(target)).run if target else model.evaluate
            outputs = compute(case.feeds)
    except netkiln.NetkilnError as error:
        return _refusal(case, str(error).replace(f"{path}: ", ""))
    except Exception as error:
        return Outcome(case.name, "crash", message=repr(error))
    if difference := "; ".join(_differences(case, outputs, roundings=0)):
        is_wrong = any(_differences(case, outputs, roundings=_ROUNDINGS))
        return Outcome(case.name, "wrong" if is_wrong else "close", message=difference)
    return Outcome(case.name, "pass")


def _refusal(case: Case, message: str) -> Outcome:
    if message.startswith(_IREE_FAILURES):
        return Outcome(case.name, "crash", message=message)
    words = re.findall(r"\w+", message)
    types = onnx.TensorProto.DataType.keys()
    named = [word for names in (types, case.operators) for word in words if word in names]
    return Outcome(case.name, "refused" if named else "unclear", next(iter(named), ""), message)


def _differences(case: Case, outputs: Mapping[str, Array], roundings: int) -> Iterator[str]:
    for name, expected in case.expected.items():
        actual = outputs[name]
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            yield f"{name} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
            continue
        differs = actual != expected
        if is_float(expected.dtype):
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            atol = max(case.atol, float(roundings * float_info(expected.dtype).eps * largest))
            differs = ~np.isclose(actual, expected, case.rtol, atol, equal_nan=True)
        if differs.any() and not case.operators & _RANDOM:
            yield f"{name} has {actual[differs][:3]}, not {expected[differs][:3]}"


def run_all(cases: Sequence[Case], target: str | None, jobs: int) -> list[Outcome]:
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(partial(run, target=target), cases, chunksize=8))


def report(outcomes: Sequence[Outcome]) -> Iterator[str]:
    refusals = defaultdict(list)
    for outcome in outcomes:
        if outcome.verdict == "refused":
            refusals[outcome.cause].append(outcome)
    for cause, refused in sorted(refusals.items()):
        yield f"refused {len(refused):3} for {cause}, as in {refused[0].message.splitlines()[0]}"
    others = (each for each in outcomes if each.verdict not in ("pass", "refused"))
    yield from (f"{each.verdict} {each.case}: {each.message}" for each in others)
    counts = Counter(outcome.verdict for outcome in outcomes).most_common()
    yield f"{len(outcomes)} tests: {', '.join(f'{count} {verdict}' for verdict, count in counts)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex for the tests' names")
    parser.add_argument("--evaluate", action="store_true", help="use the evaluator")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    options = parser.parse_args()
    cases = [case for case in collect() if re.search(options.pattern, case.name)]
    outcomes = run_all(cases, None if options.evaluate else options.target, options.jobs)
    print(*report(outcomes), sep="\n")
    return any(outcome.is_fault for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
