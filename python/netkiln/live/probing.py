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
from netkiln.support import NetkilnError, TensorSpec, is_float, quoted, require


def examples(specs: Sequence[TensorSpec], values: Mapping[str, int]) -> list[Any]:
    """Floats from 0 to 1, and otherwise either of those."""
    random, fixed = np.random.default_rng(0), [spec.at(values) for spec in specs]
    draws = ((random.random(x.shape), x.dtype) for x in fixed)
    return [as_tensor(np.asarray(x if is_float(t) else np.round(x), t)) for x, t in draws]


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
        """Of the attributes that `forward` sets, a cache is harmless and a state is not.

        Even if it sets none, it may keep state in a closure or a global.
        """
        try:
            traced = self._second_results(self._both[0])
        except NetkilnError:
            if attributes:
                raise
            return  # the examples do not suit it
        own = self._second_results(self._module)
        with pytorch_failing("run it"):
            pairs = zip(traced, own, strict=True)
            holds = all(
                x.shape == y.shape and np.allclose(x, y, 1e-4, 1e-5, True) for x, y in pairs
            )
        place = f"in {quoted(attributes)}" if attributes else "outside its attributes"
        require(
            holds,
            f"it keeps state {place}, which an export loses; keep it in a buffer of a fixed "
            "shape, or make it an argument and a result",
        )

    def _second_results(self, module: Any) -> list[Any]:
        with undisturbed(module):
            module(examples(self._specs, self._values))
            return arrays_in(module(examples(self._specs, self._values)))

    @cached_property
    def _both(self) -> tuple[Any, Any]:
        return self._program.module(check_guards=False), self._module
