"""Between NumPy's arrays and what PyTorch's modules take and give."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from netkiln.support import Array


def as_tensor(array: Array) -> Any:
    """A copy, since the module may change it."""
    return torch.from_numpy(np.array(array, order="C"))


def plain(result: Any) -> Any:
    """With dicts for named tuples and dataclasses, which PyTorch saves only once registered."""
    if isinstance(result, Mapping):
        return {key: plain(item) for key, item in result.items()}
    if pytree.is_namedtuple_instance(result):
        return plain(result._asdict())
    if dataclasses.is_dataclass(result):
        return plain({x.name: getattr(result, x.name) for x in dataclasses.fields(result)})
    return list(map(plain, result)) if isinstance(result, list | tuple) else result


def arrays_in(result: Any) -> list[Array]:
    """A quantized tensor counts as its codes, and None or a string not at all."""
    leaves = (x for x in pytree.tree_leaves(plain(result)) if not isinstance(x, str | None))
    tensors = (x if torch.is_tensor(x) else as_tensor(np.asarray(x)) for x in leaves)
    return [np.array((x.int_repr() if x.is_quantized else x).numpy(force=True)) for x in tensors]


@contextmanager
def buffers_kept(module: Any) -> Iterator[None]:
    """Around a run that may change or replace them."""
    before = [
        (owner, name, buffer, buffer.clone())
        for owner in module.modules()
        for name, buffer in owner.named_buffers(recurse=False)
    ]
    try:
        yield
    finally:
        for owner, name, buffer, contents in before:
            setattr(owner, name, buffer)
            if not torch.equal(buffer, contents):
                buffer.data.copy_(contents)
