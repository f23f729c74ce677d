"""How names map to the arguments and results of a model's entry point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from netkiln._errors import NetkilnError, quoted
from netkiln._specs import Array, TensorSpec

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


def _checked(name: str, feed: ArrayLike, spec: TensorSpec) -> Array:
    try:
        array = np.asarray(feed)
    except ValueError as error:
        raise NetkilnError(f"input {name!r} is not an array: {error}") from error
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
