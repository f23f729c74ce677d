"""What a module's `forward` may change about the module."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import _pytree as pytree

_NOT_THE_MODELS = {*sys.stdlib_module_names, "numpy", "torch"}  # whose objects are not looked into


class Attributes:
    """Which object each one is, and likewise within its containers and the model's own objects."""

    def __init__(self, module: Any) -> None:
        self._holders = [(name, holder, _items(holder)) for name, holder in _holders_in(module)]

    def tensors(self) -> list[Any]:
        leaves = (x for *_, before in self._holders for x in _untupled(*before.values()))
        return list({id(x): x for x in leaves if torch.is_tensor(x)}.values())

    def changed(self) -> list[str]:
        holders = self._holders
        return [_named(key, name) for name, x, before in holders for key in _changed(x, before)]

    def restore(self) -> None:
        for _, holder, before in self._holders:
            if _changed(holder, before):
                _refill(holder, before)


def _holders_in(module: Any) -> Iterator[tuple[str, Any]]:
    pending, seen = list(module.named_modules()), set()
    while pending:
        name, holder = pending.pop()
        is_container = isinstance(holder, dict | list | deque)
        if id(holder) not in seen and (is_container or _is_the_models(holder)):
            seen.add(id(holder))
            yield name, holder
            pending += (
                (_named(k, name), x) for k, y in _items(holder).items() for x in _untupled(y)
            )
            pending += [(name, vars(holder))] if type(holder).__dictoffset__ else []


def _named(key: Any, holder: str) -> str:
    """An item at a position goes by the name of what holds it."""
    return key if isinstance(key, str) else holder


def _is_the_models(x: Any) -> bool:
    is_foreign = str(type(x).__module__).partition(".")[0] in _NOT_THE_MODELS or torch.is_tensor(x)
    return isinstance(x, torch.nn.Module | SimpleNamespace) or not is_foreign


def _untupled(*values: Any) -> Iterator[Any]:
    for value in values:
        yield from _untupled(*value) if isinstance(value, tuple) else [value]


def _items(holder: Any) -> dict[Any, Any]:
    """Of an object, its slots. Its `__dict__` is a holder by itself."""
    match holder:
        case dict():
            return dict(holder)
        case list() | deque():
            return dict(enumerate(holder))
    state = object.__getstate__(holder)
    return state[1] if isinstance(state, tuple) else {}


def _changed(holder: Any, before: dict[Any, Any]) -> list[Any]:
    now, absent = _items(holder), object()
    return [key for key in now | before if now.get(key, absent) is not before.get(key, absent)]


def _refill(holder: Any, items: dict[Any, Any]) -> None:
    match holder:
        case dict():
            holder.clear()
            holder.update(items)
        case list() | deque():
            holder.clear()
            holder.extend(items.values())
        case _:
            for name in _items(holder):
                object.__delattr__(holder, name)
            for name, value in items.items():
                object.__setattr__(holder, name, value)


@contextmanager
def kept(module: Any) -> Iterator[None]:
    """Undoes a run's changes, to the tensors' contents too."""
    attributes = Attributes(module)
    contents = [(x, x.detach().clone()) for x in attributes.tensors() if _is_writable(x)]
    try:
        yield
    finally:
        attributes.restore()
        for tensor, before in contents:
            if not torch.equal(tensor, before):
                tensor.data.copy_(before)


def _is_writable(x: Any) -> bool:
    """Not if it is sparse, has no contents, or repeats elements."""
    if x.layout != torch.strided or x.is_meta:
        return False
    return all(step or size < 2 for step, size in zip(x.stride(), x.shape, strict=True))


def with_buffers_in_place(module: Any, call: Any) -> Any:
    """Turns `self.h = new` into a write, since an export would lose the assignment."""
    before = [(part, *pair) for part in module.modules() for pair in part._buffers.items()]
    results = call()
    replaced = [(part, name, old) for part, name, old in before if _replaces(part, name, old)]
    if not replaced:
        return results
    results = pytree.tree_map_only(torch.Tensor, torch.clone, results)
    successors = [part._buffers[name].clone() for part, name, _ in replaced]
    for (part, name, old), new in zip(replaced, successors, strict=True):
        part._buffers[name] = old.copy_(new)
    return results


def _replaces(part: Any, name: str, old: Any) -> bool:
    if (new := part._buffers.get(name)) is old or new is None or old is None:
        return False
    is_fixed = all(isinstance(size, int) for size in new.shape)
    return is_fixed and (new.shape, new.dtype) == (old.shape, old.dtype)
