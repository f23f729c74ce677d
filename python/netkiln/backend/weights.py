"""Notices when weights that have been compiled in are changed.

A tensor's version does not count writes through `.data`. So each storage is marked copy-on-write,
which any write by PyTorch undoes. The storage is its only owner, so that write copies nothing.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, ClassVar

import torch

_is_marked = torch._C._is_cow_tensor


def can_be_watched(weight: Any) -> bool:
    """Another process may write to shared memory."""
    return bool(weight.numel()) and not weight.is_shared()


class Watch:
    """Over some weights, as they are now."""

    _markings: ClassVar = 0  # one that marks a weight again hides its change from the others

    def __init__(self, weights: Sequence[Any]) -> None:
        self._digest = _digest(weights)
        self._note(weights)

    def _note(self, weights: Sequence[Any]) -> None:
        self._seen, self._views = _mark(weights), [weight.detach() for weight in weights]

    def sees_change(self, weights: Sequence[Any]) -> bool:
        lie_as_before = all(map(torch.Tensor.is_set_to, weights, self._views))
        if self._seen == Watch._markings and lie_as_before and all(map(_is_marked, weights)):
            return False
        if _digest(weights) != self._digest:
            return True
        self._note(weights)
        return False


def _digest(weights: Sequence[Any]) -> bytes:
    digest = hashlib.sha256()
    for weight in weights:  # a copy, since NumPy's view of the weight would count as a write
        digest.update(weight.detach().clone().reshape(-1).contiguous().view(torch.uint8).numpy())
    return digest.digest()


def _mark(weights: Sequence[Any]) -> int:
    for weight in weights:
        if not _is_marked(weight):
            Watch._markings += 1
            try:
                torch._lazy_clone(weight.detach())
            except RuntimeError:  # the memory is not PyTorch's own, as that of a mapped file
                storage = weight.untyped_storage()
                storage._swap_data_ptr_(storage.clone())
                torch._lazy_clone(weight.detach())
    return Watch._markings
