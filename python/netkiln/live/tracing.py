"""Exports a module for inputs whose sizes may be symbols."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from netkiln.live.programs import pytorch_failing
from netkiln.live.tensors import arrays_in, as_tensor, buffers_kept
from netkiln.support import Array, NetkilnError, TensorSpec, is_fixed, is_float
from netkiln.support.sizes import symbols_in

# Tracing needs a number for each symbol, and a model may take only large images or short texts.
_TRACED_SIZES = 32, 224, 4
_LEAST_TRACED = 2


class Traced(NamedTuple):
    program: Any
    above_one: tuple[str, ...]  # the symbols for which the program holds only from 2 on


def trace(module: Any, specs: Sequence[TensorSpec], bounds: Mapping[str, int]) -> Traced:
    """The module takes a list of tensors."""
    symbols, failures = symbols_in(*(size for spec in specs for size in spec.shape)), []
    varying = [
        {axis: torch.export.Dim.DYNAMIC for axis, n in enumerate(spec.shape) if not is_fixed(n)}
        for spec in specs
    ]
    for size in _TRACED_SIZES if symbols else _TRACED_SIZES[:1]:
        values = {x: max(min(size, bounds.get(x, size)), _LEAST_TRACED) for x in symbols}
        try:
            with pytorch_failing("export it"), torch.no_grad():
                arguments = (_examples(specs, values),)
                program = torch.export.export(module, arguments, dynamic_shapes=(varying,))
        except NetkilnError as failure:
            failures.append(failure)
        else:
            small = (x for x in symbols if not _agree(module, program, specs, values | {x: 1}))
            return Traced(program, tuple(small))
    raise failures[0]


def _examples(specs: Sequence[TensorSpec], values: Mapping[str, int]) -> list[Any]:
    random, fixed = np.random.default_rng(0), (spec.at(values) for spec in specs)
    draws = ((random.random(x.shape) if is_float(x.dtype) else np.ones(x.shape), x) for x in fixed)
    return [as_tensor(np.asarray(numbers, spec.dtype)) for numbers, spec in draws]


def _agree(
    module: Any, program: Any, specs: Sequence[TensorSpec], values: Mapping[str, int]
) -> bool:
    """Tracing takes every size to be above 1, and does not record where that chose a path."""

    def results(function: Any) -> list[Array]:
        with torch.no_grad(), torch.random.fork_rng([]), buffers_kept(function):
            return arrays_in(function(_examples(specs, values)))

    with suppress(NetkilnError), pytorch_failing("run it"):
        torch.testing.assert_close(
            results(program.module(check_guards=False)), results(module), equal_nan=True
        )
        return True
    return False
