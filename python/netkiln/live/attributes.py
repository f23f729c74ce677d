"""What a module's `forward` may change about the module."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree


class Attributes:
    """Which object each one is, and each item of the lists and dicts among them."""

    def __init__(self, module: Any) -> None:
        owners = [vars(part) for part in module.modules()]
        inner = (x for owner in owners for x in owner.values() if isinstance(x, list | dict))
        self._copies = [(x, copy.copy(x)) for x in (*owners, *inner)]

    def tensors(self) -> list[Any]:
        leaves = (x for _, before in self._copies for x in pytree.tree_leaves(_items(before)))
        return list({id(x): x for x in leaves if torch.is_tensor(x)}.values())

    def changed(self) -> list[Any]:
        """The keys."""
        pairs = ((_items(now), _items(before)) for now, before in self._copies)
        return [k for new, old in pairs for k in new | old if new.get(k) is not old.get(k)]

    def restore(self) -> None:
        for now, before in self._copies:
            new, old = _items(now), _items(before)
            if new.keys() != old.keys() or any(new[key] is not old[key] for key in old):
                now.clear()
                (now.extend if isinstance(now, list) else now.update)(before)


def _items(container: list[Any] | dict[Any, Any]) -> dict[Any, Any]:
    return dict(enumerate(container) if isinstance(container, list) else container)


@contextmanager
def kept(module: Any) -> Iterator[None]:
    """Undoes a run's changes, to the tensors' contents too."""
    attributes = Attributes(module)
    contents = [(x, x.detach().clone()) for x in attributes.tensors()]
    try:
        yield
    finally:
        attributes.restore()
        for tensor, before in contents:
            if not torch.equal(tensor, before):
                tensor.data.copy_(before)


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
