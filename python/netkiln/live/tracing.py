"""Exports a module for inputs whose sizes may be symbols."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._dynamo.exc import UserError
from torch.export import _patches

from netkiln.live.running import pytorch_failing, results_of
from netkiln.live.tensors import as_tensor
from netkiln.support import NetkilnError, TensorSpec, is_fixed, is_float
from netkiln.support.sizes import symbols_in

# Tracing needs a number for each symbol, and a model may take only large images or short texts.
_TRACED_SIZES = 32, 224, 4, 1024
_TRACED_BATCH, _LEAST_TRACED = 4, 2
_IMAGE_SIDE = 224  # a trace in which a map shrinks to one pixel holds only for such maps


class Traced(NamedTuple):
    program: Any
    above_one: tuple[str, ...]  # the symbols for which the program holds only from 2 on


def trace(module: Any, specs: Sequence[TensorSpec], bounds: Mapping[str, int]) -> Traced:
    """The module takes a list of tensors."""
    failures = []
    for values in _trials(specs, bounds):
        try:
            program = _exported(module, specs, values)
        except NetkilnError as failure:
            failures.append(failure)
        else:
            apart = (x for x in values if not _agree(module, program, specs, values | {x: 1}))
            return Traced(program, tuple(apart))
    raise failures[0]


def _trials(specs: Sequence[TensorSpec], bounds: Mapping[str, int]) -> list[dict[str, int]]:
    """Values for the symbols. What may be a batch stays small."""
    symbols = symbols_in(*(size for spec in specs for size in spec.shape))
    inner = symbols_in(*(size for spec in specs for size in spec.shape[len(spec.shape) > 1 :]))
    trials: list[dict[str, int]] = []
    has_images = any(len(spec.shape) == 4 for spec in specs)
    for size in (_IMAGE_SIDE,) * has_images + _TRACED_SIZES:
        wanted = {x: size if x in inner else _TRACED_BATCH for x in symbols}
        values = {x: max(min(n, bounds.get(x, n)), _LEAST_TRACED) for x, n in wanted.items()}
        trials += [values] * (values not in trials)
    return trials


def _exported(module: Any, specs: Sequence[TensorSpec], values: Mapping[str, int]) -> Any:
    varying = [
        {axis: torch.export.Dim.DYNAMIC for axis, n in enumerate(spec.shape) if not is_fixed(n)}
        for spec in specs
    ]
    export = partial(torch.export.export, module, (_examples(specs, values),), {})
    with pytorch_failing("export it"), torch.no_grad():
        try:
            return export(dynamic_shapes=(varying,))
        except UserError:
            if not any(isinstance(part, torch.nn.RNNBase) for part in module.modules()):
                raise
        with _recurrences_as_loops():
            return export(dynamic_shapes=(varying,))


@contextmanager
def _recurrences_as_loops() -> Iterator[None]:
    """Otherwise PyTorch finds such a layer's shapes by unrolling it, which fixes its length."""
    with ExitStack() as stack:
        for operator, patch in (
            (torch.ops.aten.gru.input, _patches.register_gru_while_loop_decomposition),
            (torch.ops.aten.lstm.input, _patches.register_lstm_while_loop_decomposition),
        ):
            operator._dispatch_cache.clear()
            stack.callback(operator._dispatch_cache.clear)
            stack.enter_context(patch())
        yield


def _examples(specs: Sequence[TensorSpec], values: Mapping[str, int]) -> list[Any]:
    """Floats from 0 to 1, and otherwise either of those."""
    random, fixed = np.random.default_rng(0), [spec.at(values) for spec in specs]
    draws = ((random.random(x.shape), x.dtype) for x in fixed)
    return [as_tensor(np.asarray(x if is_float(t) else np.round(x), t)) for x, t in draws]


def _agree(
    module: Any, program: Any, specs: Sequence[TensorSpec], values: Mapping[str, int]
) -> bool:
    """Tracing takes every size to be above 1, and does not record where that chose a path."""
    with suppress(NetkilnError), pytorch_failing("run it"):
        both = program.module(check_guards=False), module
        traced, own = (results_of(each, _examples(specs, values)) for each in both)
        torch.testing.assert_close(traced, own, equal_nan=True)
        return True
    return False
