"""Exports a module for inputs whose sizes may be symbols."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._dynamo.exc import UserError
from torch.export import _patches

from netkiln.live.attributes import Attributes
from netkiln.live.probing import examples, refuse_outside_state
from netkiln.live.running import pytorch_failing
from netkiln.support import NetkilnError, TensorSpec, is_fixed
from netkiln.support.sizes import symbols_in

# Tracing needs a number for each symbol, and a model may take only large images or short texts.
_TRACED_SIZES = 32, 224, 4, 1024
_IMAGE_BATCH, _LEAST_TRACED = 4, 2
_IMAGE_SIDE = 224  # a trace in which a map shrinks to one pixel holds only for such maps


def trace(
    module: Any, specs: Sequence[TensorSpec], bounds: Mapping[str, int]
) -> tuple[Any, dict[str, int]]:
    """The program, and the symbols' values in it. The module takes a list of tensors."""
    failures = []
    for values in _trials(specs, bounds):
        refuse_outside_state(module, specs, values)
        try:
            return _exported(module, specs, values), values
        except NetkilnError as failure:
            failures.append(failure)
    raise failures[0]


def _trials(specs: Sequence[TensorSpec], bounds: Mapping[str, int]) -> list[dict[str, int]]:
    """Values for the symbols. What may be a batch stays small."""
    symbols = symbols_in(*(size for spec in specs for size in spec.shape))
    inner = symbols_in(*(size for spec in specs for size in spec.shape[len(spec.shape) > 1 :]))
    trials: list[dict[str, int]] = []
    has_images = any(len(spec.shape) == 4 for spec in specs)
    batch = _IMAGE_BATCH if has_images else _TRACED_SIZES[0]
    for size in (_IMAGE_SIDE,) * has_images + _TRACED_SIZES:
        wanted = {x: size if x in inner else min(size, batch) for x in symbols}
        values = {x: max(min(n, bounds.get(x, n)), _LEAST_TRACED) for x, n in wanted.items()}
        trials += [values] * (values not in trials)
    return trials


def _exported(module: Any, specs: Sequence[TensorSpec], values: Mapping[str, int]) -> Any:
    varying = [
        {axis: torch.export.Dim.DYNAMIC for axis, n in enumerate(spec.shape) if not is_fixed(n)}
        for spec in specs
    ]

    def export() -> Any:
        attributes, arguments = Attributes(module), (examples(specs, values),)
        try:
            return torch.export.export(module, arguments, dynamic_shapes=(varying,))
        finally:
            attributes.restore()  # it may have left a traced tensor in one

    with pytorch_failing("export it"), torch.no_grad():
        try:
            return export()
        except UserError:
            if not any(isinstance(part, torch.nn.RNNBase) for part in module.modules()):
                raise
        with _recurrences_as_loops():
            return export()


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
