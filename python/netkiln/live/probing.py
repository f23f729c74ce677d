"""Runs a module beside its export, in the places where a trace is known to go wrong unnoticed."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch

from netkiln.live.running import pytorch_failing, results_of, undisturbed
from netkiln.live.tensors import arrays_in, as_tensor
from netkiln.support import Array, NetkilnError, TensorSpec, is_float, quoted, require

_LOST = (
    "which an export loses; keep it in a buffer of a fixed shape, or make it an argument and a "
    "result"
)


def examples(specs: Sequence[TensorSpec], values: Mapping[str, int], seed: int = 0) -> list[Any]:
    """Floats from 0 to 1, and otherwise either of those."""
    random, fixed = np.random.default_rng(seed), [spec.at(values) for spec in specs]
    draws = ((random.random(x.shape), x.dtype) for x in fixed)
    return [as_tensor(np.asarray(x if is_float(t) else np.round(x), t)) for x, t in draws]


def refuse_outside_state(
    module: Any, specs: Sequence[TensorSpec], values: Mapping[str, int]
) -> None:
    """Such as a closure's or a global's. The module's own is put back after each of these calls.

    They come before the trace, which would leave its fake tensors in such a place.
    """
    try:
        first, _, again = (results_of(module, examples(specs, values, seed)) for seed in (0, 1, 0))
    except NetkilnError:
        return  # the examples do not suit it
    require(_are_close(first, again), f"it keeps state outside its attributes, {_LOST}")


def _are_close(these: Sequence[Array], those: Sequence[Array]) -> bool:
    with pytorch_failing("run it"):
        pairs = zip(these, those, strict=True)
        return all(x.shape == y.shape and np.allclose(x, y, 1e-4, 1e-5, True) for x, y in pairs)


class Probe:
    def __init__(
        self, module: Any, program: Any, specs: Sequence[TensorSpec], values: Mapping[str, int]
    ) -> None:
        """`values` are those of the symbols in the trace."""
        self._module, self._program, self._specs, self._values = module, program, specs, values

    def least_sizes(self) -> dict[str, int]:
        """Tracing takes every size to be above 1, and does not record where that chose a path."""
        least = dict.fromkeys(self._values, 0)
        for small in self._small_sizes():
            is_allowed = all(size >= least[name] for name, size in small.items())
            if is_allowed and not self._agree({**self._values, **small}):
                name = min(reversed(small), key=small.__getitem__)
                least[name] = small[name] + 1
        return {name: size for name, size in least.items() if size}

    def _small_sizes(self) -> Iterator[dict[str, int]]:
        for count in 1, 2:
            for names in itertools.combinations(self._values, count):
                for sizes in itertools.product((1, 0), repeat=count):
                    yield dict(zip(names, sizes, strict=True))
        if len(self._values) > 2:
            yield dict.fromkeys(self._values, 1)

    def _agree(self, values: Mapping[str, int]) -> bool:
        with suppress(NetkilnError), pytorch_failing("run it"):
            traced, own = (results_of(x, examples(self._specs, values)) for x in self._both)
            torch.testing.assert_close(traced, own, equal_nan=True)
            return True
        return False

    def refuse_lost_state(self, attributes: Sequence[str]) -> None:
        """Of the attributes that `forward` sets, a cache is harmless and a state is not."""
        require(
            _are_close(*map(self._second_results, self._both)),
            f"it keeps state in {quoted(attributes)}, {_LOST}",
        )

    def _second_results(self, module: Any) -> list[Any]:
        with undisturbed(module):
            module(examples(self._specs, self._values, seed=1))
            return arrays_in(module(examples(self._specs, self._values)))

    @cached_property
    def _both(self) -> tuple[Any, Any]:
        return self._program.module(check_guards=False), self._module
