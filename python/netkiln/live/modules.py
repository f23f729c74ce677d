"""An `nn.Module`, or an `fx.GraphModule`, which is one. `torch.export` makes a graph of it."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from netkiln.live.attributes import Attributes, with_buffers_in_place
from netkiln.live.objects import Saved
from netkiln.live.probing import Probe
from netkiln.live.programs import archived
from netkiln.live.running import pytorch_failing, results_of
from netkiln.live.tensors import as_tensor, by_name, plain
from netkiln.live.tracing import trace
from netkiln.support import Array, NetkilnError, TensorSpec, concerning, quoted, require
from netkiln.support.torch_tensors import from_torch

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
    devices = {x.device.type for x in (*module.parameters(), *module.buffers())} - {"cpu"}
    require(not devices, f"it has weights on {quoted(devices)}; call cpu() on the module first")
    call = _Call(module, inputs)
    program, values = trace(call, specs := list(call.specs.values()), bounds)
    probe = Probe(call, program, specs, values)
    if assigned := call.assigned():
        probe.refuse_lost_state(assigned)
    least, original = probe.least_sizes(), partial(_run, call)
    return Saved("export", archived(program), call.specs, original, tuple(call.specs), least)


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
        # Methods of a set, since `torch.export` undoes changes to what it sees of a module.
        keys = set[str]()
        self._note, self.assigned = keys.update, partial(sorted, keys)

    def forward(self, tensors: Sequence[Any]) -> Any:
        leaves = dict(enumerate(self._leaves)) | dict(zip(self._fed, tensors, strict=True))
        named = self._nesting.unflatten(leaves.values())
        positional = [named.pop(name) for name in self._positional]
        before = Attributes(self.module)
        results = with_buffers_in_place(
            self.module, lambda: plain(self.module(*positional, **named))
        )
        self._note(before.changed())
        return results


def _arguments(module: Any, inputs: Any) -> tuple[dict[str, Any], list[str]]:
    """By name, and the names of those that go by position: all, if the module knows none."""
    signature = inspect.signature(module.forward)
    own = [name for name, x in signature.parameters.items() if x.kind is x.POSITIONAL_OR_KEYWORD]
    if isinstance(inputs, tuple):
        names = [*own, *(f"input_{at}" for at in range(len(own), len(inputs)))]
        positional = [*(inputs := by_name(inputs, names))]
    elif inputs.keys().isdisjoint(own) and not _binds(signature, (), inputs):
        positional = [*inputs]
    else:  # an exported program's module must be called as it was exported
        count = module._in_spec.child(0).num_children if hasattr(module, "_in_spec") else 0
        positional = [name for name in own[:count] if name in inputs]
    if not _binds(signature, positional, dict.fromkeys(inputs.keys() - {*positional})):
        raise NetkilnError(
            f"its forward takes {quoted(signature.parameters)}, and was given {quoted(inputs)}; "
            f"give examples or shapes, as in inputs={{{[*own, 'x'][0]!r}: [SIZE, ...]}}"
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
                return TensorSpec(tuple(given.shape), from_torch(given.new_empty(0)).dtype)
        if _is_shape(given):
            return given if isinstance(given, TensorSpec) else TensorSpec(tuple(given))
        return TensorSpec.of(np.asarray(given))


def _run(call: _Call, feeds: Mapping[str, Array]) -> list[Array]:
    refuse_training(call.module)
    return results_of(call, [as_tensor(feeds[name]) for name in call.specs])
