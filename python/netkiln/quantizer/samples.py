"""A user's samples, and the runs of a compiled program on them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from netkiln.artifact.signature import ENTRY_POINT, Signature, as_array, choose_entry_point
from netkiln.artifact.vmfb import read_record
from netkiln.dialect import Program
from netkiln.pipelines import Options, Target, compile_program
from netkiln.runtime.session import Session
from netkiln.support import Array, TensorSpec, concerning, is_float, quoted, require
from netkiln.support.progress import showing

Arrays: TypeAlias = dict[str, Array]

_HELD_OUT = 5  # one sample in so many


class Samples:
    """They go by their numbers. For a model with state, they are its runs in order."""

    def __init__(self, given: Iterable[Any], program: Program) -> None:
        is_series = isinstance(given, Iterable) and not isinstance(given, Mapping | str | bytes)
        has_items = is_series and getattr(given, "ndim", None) != 0
        require(has_items, "samples must be an iterable of feeds, such as a list of dicts")
        self.feeds: list[Arrays] = []
        signatures = program.entry_points
        for number, sample in enumerate(given):
            with concerning(f"sample {number}"):
                self.feeds.append(_checked(sample, signatures))
        _check_variety(self.feeds)
        numbers = range(len(self.feeds))
        self.held_out = list(numbers[_HELD_OUT - 1 :: _HELD_OUT] or numbers[-1:])
        self.calibrating = sorted({*numbers} - {*self.held_out})


def _checked(sample: Any, signatures: Mapping[str, Signature]) -> Arrays:
    """A copy, since a generator may fill one array again and again."""
    inputs = signatures[ENTRY_POINT].inputs
    listed = [sample] if hasattr(sample, "__array__") else sample
    if isinstance(listed, list | tuple):
        require(
            len(listed) == len(inputs),
            f"it has {len(listed)} array(s), but the inputs are {quoted(inputs)}",
        )
        sample = dict(zip(inputs, listed, strict=True))
    if isinstance(sample, Mapping):
        sample = {name: _in_type(name, x, inputs.get(name)) for name, x in sample.items()}
    signature = signatures[choose_entry_point(signatures, sample)]
    arrays = dict(zip(signature.inputs, map(np.array, signature.arguments(sample)), strict=True))
    require(not arrays or any(x.size for x in arrays.values()), "it is empty")
    for name, array in arrays.items():
        is_finite = not is_float(array.dtype) or np.isfinite(array).all()
        require(is_finite, f"input {name!r} holds NaN or infinity")
    return arrays


def _in_type(name: str, feed: Any, spec: TensorSpec | None) -> Any:
    """Only a sample's range matters, so any floats will do for any others."""
    if not hasattr(feed, "__array__") or spec is None:
        return feed
    array = as_array(name, feed.detach() if hasattr(feed, "detach") else feed)
    with np.errstate(over="ignore"):
        return array.astype(spec.dtype) if is_float(array.dtype) and is_float(spec.dtype) else array


def _check_variety(samples: list[Arrays]) -> None:
    advice = "give 100 or so inputs like those that the model will meet"
    require(samples, f"there are no samples; {advice}")
    arrays = [array for sample in samples for array in sample.values()]
    is_flat = all(x.size > 1 and (x == x.flat[0]).all() for x in arrays if x.size)
    require(not is_flat, f"the samples are constant; {advice}")
    require(len(samples) > 1, f"one sample is too few, since some are held out; {advice}")
    differ = (not np.array_equal(x, samples[0][k]) for sample in samples for k, x in sample.items())
    require(any(differ), f"the samples are constant: all are the same; {advice}")


class Runner:
    """A program, compiled for this machine."""

    def __init__(self, program: Program, samples: Samples, activity: str) -> None:
        with showing(activity):
            artifact = compile_program(program, Options(Target.named("cpu")))
        self._has_state = read_record(artifact).has_state
        self._session, self._samples = Session(artifact), samples

    def outputs(self, numbers: Sequence[int], extra: Mapping[str, Array] = {}) -> Iterator[Arrays]:
        """Of the samples with these rising numbers. The `extra` inputs are fed with each."""
        if self._has_state:
            self._session.reset()
        for number in range(numbers[-1] + 1) if self._has_state else numbers:
            with concerning(f"sample {number}"):
                outputs = self._session.run({**self._samples.feeds[number], **extra})
            if number in numbers:
                yield outputs
