"""How names map to the arguments and results of a model's entry point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from netkiln.support import Array, DType, NetkilnError, TensorSpec, is_float, kind_of, quoted

ENTRY_POINT = "main"
COUNT = TensorSpec((), np.int64)


@dataclass(frozen=True)
class Signature:
    """An output in `trimmed` has as many rows as the inputs' values decide.

    Its spec is the upper bound, and a count for each follows the outputs among the results.
    """

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    trimmed: tuple[str, ...]

    @property
    def result_specs(self) -> list[TensorSpec]:
        return [*self.outputs.values(), *[COUNT] * len(self.trimmed)]

    def arguments(self, feeds: Mapping[str, ArrayLike]) -> list[Array]:
        """Checks a caller's arrays, and puts them in order."""
        if not isinstance(feeds, Mapping):
            raise NetkilnError(f"pass a dict of arrays; the inputs are {quoted(self.inputs)}")
        if feeds.keys() != self.inputs.keys():
            raise NetkilnError(f"the inputs are {quoted(self.inputs)}, but got {quoted(feeds)}")
        return [_checked(name, feeds[name], spec) for name, spec in self.inputs.items()]

    def named_outputs(self, results: Sequence[Array]) -> dict[str, Array]:
        outputs = dict(zip(self.outputs, results, strict=False))
        for name, count in zip(self.trimmed, results[len(outputs) :], strict=True):
            outputs[name] = outputs[name][:count].copy()
        return outputs


def entry_point_name(number: int) -> str:
    """A model has an entry point for each set of input shapes."""
    return f"{ENTRY_POINT}_{number}" if number else ENTRY_POINT


def staged_name(entry_point: str) -> str:
    """Of the twin that a GPU artifact may have, which takes buffers in the host's memory."""
    return f"{entry_point}_staged"


def choose_entry_point(choices: Mapping[str, Signature], feeds: Mapping[str, ArrayLike]) -> str:
    """Goes by shape. Whatever else is wrong with the feeds, `Signature.arguments` reports."""
    first = choices[ENTRY_POINT].inputs
    if len(choices) == 1 or not isinstance(feeds, Mapping) or feeds.keys() != first.keys():
        return ENTRY_POINT
    shapes = {name: as_array(name, feeds[name]).shape for name in first}
    for function, signature in choices.items():
        if all(spec.shape == shapes[name] for name, spec in signature.inputs.items()):
            return function
    offered = "".join(f"\n  {listed(signature.inputs)}" for signature in choices.values())
    raise NetkilnError(f"the shapes {shapes} are not among those that it takes:{offered}")


def listed(specs: Mapping[str, TensorSpec]) -> str:
    return ", ".join(f"{name!r} {spec}" for name, spec in specs.items())


def as_array(name: str, feed: ArrayLike) -> Array:
    try:
        is_exported = hasattr(feed, "__dlpack__") and not hasattr(feed, "__array__")
        return np.from_dlpack(cast(Any, feed)) if is_exported else np.asarray(feed)
    except (ValueError, TypeError, RuntimeError, OverflowError, BufferError) as error:
        raise NetkilnError(f"input {name!r} is not an array: {error}") from error


def _has_no_type(feed: object) -> bool:
    """As Python's own numbers, and lists of them."""
    if isinstance(feed, list | tuple):
        return all(map(_has_no_type, feed[:1]))
    return type(feed) in (bool, int, float)


def _fitted(numbers: Array, dtype: DType) -> Array:
    """Floats are rounded to the input's type. Anything else must keep its value."""
    if not kind_of(numbers.dtype):
        return numbers
    with np.errstate(all="ignore"):
        fitted = numbers.astype(dtype)
    return fitted if is_float(dtype) or np.array_equal(fitted, numbers) else numbers


def _checked(name: str, feed: ArrayLike, spec: TensorSpec) -> Array:
    array = as_array(name, feed)
    if _has_no_type(feed):
        array = _fitted(array, spec.dtype)
    if array.shape != spec.shape:
        raise NetkilnError(
            f"input {name!r} must have the shape {spec.shape}, not {array.shape}; "
            "shapes are fixed when the model is loaded"
        )
    if array.dtype.newbyteorder("=") != spec.dtype:
        raise NetkilnError(
            f"input {name!r} must be {spec.dtype}, not {array.dtype}; "
            f"convert it with .astype('{spec.dtype}')"
        )
    return np.asarray(array, spec.dtype, order="C")
