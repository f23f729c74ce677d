"""An `nn.Module`, or an `fx.GraphModule`, which is one. `torch.export` makes a graph of it."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from netkiln.live.objects import Saved
from netkiln.live.programs import archived, pytorch_failing
from netkiln.live.tensors import arrays_in, as_tensor, buffers_kept, plain
from netkiln.support import Array, NetkilnError, TensorSpec, concerning, is_fixed, quoted, require
from netkiln.support.sizes import evaluated, symbols_in

# Tracing needs a number for each symbol, and a model may take only large images or short texts.
_TRACED_SIZES = 32, 224, 4
_LEAST_TRACED = 2  # PyTorch fixes a size of 0 or 1
_WITHOUT_MODE = "torch.fx.", "torch.export."


def refuse_training(module: Any) -> None:
    """A graph has its mode written into its nodes, and its bare containers have none."""
    for name, part in module.named_modules():
        is_bare = type(part) is torch.nn.Module or isinstance(part, torch.fx.GraphModule)
        has_mode = not (is_bare or type(part).__module__.startswith(_WITHOUT_MODE))
        require(
            not (has_mode and getattr(part, "training", False)),
            f"{f'its part {name!r}' if name else 'it'} is in training mode; "
            "call eval() on the module first",
        )


def saved(module: Any, inputs: Any, bounds: Mapping[str, int]) -> Saved:
    module = getattr(module, "_orig_mod", module)  # as `torch.compile` wraps it
    call = _Call(module, inputs)
    contents = archived(_exported(call, bounds))
    return Saved("export", contents, call.specs, partial(_run, call), tuple(call.specs))


class _Call(torch.nn.Module):  # type: ignore[misc]
    """Takes the tensors as one list, and calls the module with the arguments that they are in."""

    def __init__(self, module: Any, inputs: Any) -> None:
        super().__init__()
        self.module = module
        arguments, self._positional = _arguments(module, inputs)
        leaves, self._nesting = pytree.tree_flatten_with_path(arguments, is_leaf=_is_shape)
        self._leaves = [leaf for _, leaf in leaves]
        self._fed = [at for at, leaf in enumerate(self._leaves) if _is_tensor(leaf)]
        names = [_name_of(leaves[at][0]) for at in self._fed]
        require(len({*names}) == len(names), f"its inputs' names repeat: {quoted(names)}")
        self.specs = {x: _spec(x, self._leaves[at]) for x, at in zip(names, self._fed, strict=True)}

    def forward(self, tensors: Sequence[Any]) -> Any:
        leaves = dict(enumerate(self._leaves)) | dict(zip(self._fed, tensors, strict=True))
        named = self._nesting.unflatten(leaves.values())
        positional = [named.pop(name) for name in self._positional]
        return plain(self.module(*positional, **named))


def _arguments(module: Any, inputs: Any) -> tuple[dict[str, Any], list[str]]:
    """By name, and the names of those that go by position: all, if the module knows none."""
    signature = inspect.signature(module.forward)
    own = [name for name, x in signature.parameters.items() if x.kind is x.POSITIONAL_OR_KEYWORD]
    if isinstance(inputs, tuple):
        names = [*own, *(f"input_{at}" for at in range(len(own), len(inputs)))]
        inputs = dict(zip(names, inputs, strict=False))
        positional = [*inputs]
    elif inputs.keys().isdisjoint(own) and not _binds(signature, (), inputs):
        positional = [*inputs]
    else:  # an exported program's module must be called as it was exported
        count = module._in_spec.child(0).num_children if hasattr(module, "_in_spec") else 0
        positional = [name for name in own[:count] if name in inputs]
    if not _binds(signature, positional, dict.fromkeys(inputs.keys() - {*positional})):
        raise NetkilnError(
            f"its forward takes {quoted(signature.parameters)}, and was given {quoted(inputs)}; "
            f"give examples or shapes, as in inputs={{{[*own, 'x'][0]!r}: (1, 3, 224, 224)}}"
        )
    return dict(inputs), positional


def _binds(signature: inspect.Signature, positional: Any, named: Mapping[str, Any]) -> bool:
    try:
        signature.bind(*positional, **named)
    except TypeError:
        return False
    return True


def _is_shape(x: Any) -> bool:
    is_listed = type(x) in (tuple, list, torch.Size) and all(type(n) in (int, str) for n in x)
    return is_listed or isinstance(x, TensorSpec)


def _is_tensor(leaf: Any) -> bool:
    return _is_shape(leaf) or hasattr(leaf, "__array__")


def _name_of(path: Sequence[Any]) -> str:
    """Joined as `torch.export` does."""
    return "_".join(str(dataclasses.astuple(key)[0]) for key in path)


def _spec(name: str, given: Any) -> TensorSpec:
    with concerning(f"input {name!r}"):
        if torch.is_tensor(given):
            with pytorch_failing("give it to NumPy"):
                return TensorSpec(tuple(given.shape), given.new_empty(0).numpy(force=True).dtype)
        if _is_shape(given):
            return given if isinstance(given, TensorSpec) else TensorSpec(tuple(given))
        return TensorSpec.of(np.asarray(given))


def _exported(call: _Call, bounds: Mapping[str, int]) -> Any:
    specs, failures = call.specs.values(), []
    symbols = symbols_in(*(size for spec in specs for size in spec.shape))
    varying = [
        {axis: torch.export.Dim.DYNAMIC for axis, n in enumerate(spec.shape) if not is_fixed(n)}
        for spec in specs
    ]
    for size in _TRACED_SIZES if symbols else _TRACED_SIZES[:1]:
        values = {x: max(min(size, bounds.get(x, size)), _LEAST_TRACED) for x in symbols}
        shapes = ([evaluated(n, values) for n in spec.shape] for spec in specs)
        examples = [as_tensor(np.zeros(n, x.dtype)) for n, x in zip(shapes, specs, strict=True)]
        try:
            with pytorch_failing("export it"), torch.no_grad():
                return torch.export.export(
                    call, (examples,), dynamic_shapes=(varying,) if symbols else None, strict=False
                )
        except NetkilnError as failure:
            failures.append(failure)
    raise failures[0]


def _run(call: _Call, feeds: Mapping[str, Array]) -> list[Array]:
    refuse_training(call.module)
    with pytorch_failing("run it"), torch.no_grad(), buffers_kept(call.module):
        return arrays_in(call([as_tensor(feeds[name]) for name in call.specs]))
