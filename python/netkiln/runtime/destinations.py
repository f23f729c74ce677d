"""The caller's own arrays, into which a run may put its outputs."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from netkiln.artifact.signature import Signature
from netkiln.support import Array, NetkilnError, TensorSpec, is_fixed, quoted

Destinations: TypeAlias = Mapping[str, Array]


def in_order(
    out: Destinations, signature: Signature, results: list[TensorSpec]
) -> list[Array | None]:
    """Checks them before the run, which may change the state. `results` have this run's sizes."""
    if not isinstance(out, Mapping):
        raise NetkilnError(
            f"out must be a dict of arrays; the outputs are {quoted(signature.outputs)}"
        )
    if not out.keys() <= signature.outputs.keys():
        raise NetkilnError(
            f"the outputs are {quoted(signature.outputs)}, but out has {quoted(out)}"
        )
    arrays: list[Array | None] = [None] * len(results)
    for at, name in enumerate(signature.outputs):
        if name in out:
            arrays[at] = _checked(name, out[name], results[at])
    return arrays


def _checked(name: str, array: object, spec: TensorSpec) -> Array:
    if not isinstance(array, np.ndarray) or not array.flags.writeable:
        raise NetkilnError(f"out[{name!r}] must be a NumPy array that can be written")
    if array.dtype != spec.dtype or not (array.shape == spec.shape or _has_room(array, spec)):
        shape = tuple(size if is_fixed(size) else "any" for size in spec.shape)
        raise NetkilnError(
            f"out[{name!r}] must be {spec.dtype} with the shape {shape}, "
            f"not {array.dtype} with {array.shape}"
        )
    return array


def _has_room(array: Array, spec: TensorSpec) -> bool:
    """As far as can be told before the run has measured its sizes."""
    pairs = zip(spec.shape, array.shape, strict=False)
    return array.ndim == len(spec.shape) and all(n == m for n, m in pairs if is_fixed(n))


def delivered(result: Array, destination: Array | None) -> Array:
    """A copy, since a mapping that outlives its device crashes the process."""
    if destination is None:
        return result.copy()
    if destination.shape != result.shape:
        destination = _corner(destination, result.shape)
    destination[...] = result
    return destination


def _corner(array: Array, shape: Sequence[int]) -> Array:
    corner = array[tuple(map(slice, shape))]
    if corner.shape != shape:
        raise NetkilnError(
            f"an array in out has the shape {array.shape}, too small for a result of {shape}; "
            "the run has taken place, and its outputs are lost"
        )
    return corner
