"""How names map to the arguments and results of a model's entry point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from netkiln.support import (
    Array,
    DType,
    NetkilnError,
    Shape,
    TensorSpec,
    is_fixed,
    is_float,
    kind_of,
    possibly,
    provably,
    quoted,
)
from netkiln.support.limits import check_tensor
from netkiln.support.requirements import Requirement
from netkiln.support.sizes import (
    LARGEST_SYMBOL,
    Expression,
    evaluated,
    measured_in,
    most,
    name_of,
    symbols_in,
)
from netkiln.support.torch_tensors import from_torch, is_torch_bfloat16

ENTRY_POINT = "main"
RESET = "reset"  # the function that empties tied state
COUNT = TensorSpec((), np.int64)


@dataclass(frozen=True)
class TiedState:
    """An input that no caller gives, since each run leaves its value for the next."""

    name: str
    type: TensorSpec
    next_shape: Shape


@dataclass(frozen=True)
class Signature:
    """Formats 1 and 2 give an output whose length depends on values at its upper bound.

    They name it in `trimmed`, and a count of rows for each such follows the outputs.
    """

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    requirements: tuple[Requirement, ...] = ()
    state: tuple[TiedState, ...] = ()
    trimmed: tuple[str, ...] = ()

    @property
    def largest_outputs(self) -> dict[str, TensorSpec]:
        """A size that depends on values gives way to its upper bound, if it has one."""
        specs = self.outputs.items()
        return {name: TensorSpec(map(_upper_bound, x.shape), x.dtype) for name, x in specs}

    @cached_property
    def symbols(self) -> list[str]:
        specs = *self.inputs.values(), *(state.type for state in self.state)
        return symbols_in(*(size for spec in specs for size in spec.shape))

    @property
    def fed_symbols(self) -> list[str]:
        return symbols_in(*(size for spec in self.inputs.values() for size in spec.shape))

    @cached_property
    def successors(self) -> dict[str, int]:
        """What each symbol of the state is after a run."""
        pairs = (zip(s.type.shape, s.next_shape, strict=True) for s in self.state)
        return {name_of(old): new for sizes in pairs for old, new in sizes if name_of(old)}

    @property
    def bounds(self) -> dict[str, int]:
        """The symbols that have a largest value."""
        limits = (r for r in self.requirements if r.relation == "<=" and is_fixed(r.rhs))
        return {
            name_of(r.lhs): r.rhs for r in sorted(limits, key=lambda r: -r.rhs) if name_of(r.lhs)
        }

    def largest(self, size: int) -> int | None:
        """The most that one of the requirements lets a size be, if any bounds it."""
        slacks = (r.slack for r in self.requirements if r.relation in ("<=", ">="))
        bound = min((most(size + slack) for slack in slacks), default=LARGEST_SYMBOL)
        return bound if bound < LARGEST_SYMBOL else None

    def bind(self, arguments: Sequence[Array], kept: Mapping[str, int] = {}) -> dict[str, int]:
        """The symbols' values, checked. `kept` has the state's, after a first run."""
        values, origins = dict(kept), dict.fromkeys(kept, "the state (which reset() clears)")
        for (name, spec), array in zip(self.inputs.items(), arguments, strict=True):
            for size, extent in zip(spec.shape, array.shape, strict=True):
                if (own := name_of(size)) and values.setdefault(own, extent) != extent:
                    raise NetkilnError(
                        f"{own!r} is {extent} in input {name!r}, "
                        f"but {values[own]} in {origins[own]}"
                    )
                origins.setdefault(own, f"input {name!r}")
        values = dict.fromkeys(self.successors, 0) | values
        check_tensor([max(values.values(), default=0)])
        for requirement in self.requirements:
            requirement.check(values)
        return values

    @cached_property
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
        outputs = {name: results[at] for at, name in enumerate(self.outputs)}
        for at, name in enumerate(self.trimmed, len(outputs)):
            outputs[name] = outputs[name][: results[at]]
        return outputs


def _upper_bound(size: int) -> int:
    bound = evaluated(size, dict.fromkeys(measured_in(size), LARGEST_SYMBOL))
    return bound if provably(size <= bound) and possibly(bound < LARGEST_SYMBOL) else size


def entry_point_name(number: int) -> str:
    """A model has an entry point for each set of input shapes."""
    return f"{ENTRY_POINT}_{number}" if number else ENTRY_POINT


def staged_name(entry_point: str) -> str:
    """Of the twin that a GPU artifact may have, which takes buffers in the host's memory."""
    return f"{entry_point}_staged"


def is_staged_name(function: str) -> bool:
    return function.endswith(staged_name(""))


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
        if is_torch_bfloat16(feed):
            return from_torch(feed)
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


def fits_shape(array: Array, spec: TensorSpec) -> bool:
    if not spec.has_symbols:
        return array.shape == spec.shape
    return array.ndim == len(spec.shape) and all(map(_allows, spec.shape, array.shape))


def _allows(size: int, extent: int) -> bool:
    return isinstance(size, Expression) or size == extent


def _checked(name: str, feed: ArrayLike, spec: TensorSpec) -> Array:
    if type(feed) is np.ndarray and feed.dtype == spec.dtype and fits_shape(feed, spec):
        return np.asarray(feed, order="C")  # the usual case, and a small model's call is short
    array = as_array(name, feed)
    if _has_no_type(feed):
        array = _fitted(array, spec.dtype)
    if not fits_shape(array, spec):
        raise NetkilnError(
            f"input {name!r} must have the shape {spec.shape}, not {array.shape}; "
            "only a size that is a symbol when the model is loaded can vary"
        )
    if array.dtype.newbyteorder("=") != spec.dtype:
        raise NetkilnError(
            f"input {name!r} must be {spec.dtype}, not {array.dtype}; "
            f"convert it with .astype('{spec.dtype}')"
        )
    return np.asarray(array, spec.dtype, order="C")
