"""Between NumPy's arrays and what PyTorch's modules take and give."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from netkiln.support import Array, require
from netkiln.support.torch_tensors import from_torch, to_torch


def as_tensor(array: Array) -> Any:
    """A copy, since the module may change it."""
    return to_torch(np.array(array, order="C"))


def as_array(x: Any) -> Array:
    """Of a tensor or a number. A quantized tensor counts as its codes."""
    if torch.is_tensor(x):
        x = from_torch(x.int_repr() if x.is_quantized else x)
    return np.asarray(x)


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
    """Copies. None and strings do not count."""
    leaves = pytree.tree_leaves(plain(result))
    return [as_array(x).copy() for x in leaves if not isinstance(x, str | None)]


def by_name(inputs: Any, names: Sequence[str]) -> Any:
    """A tuple has the examples by position."""
    if not isinstance(inputs, tuple):
        return inputs
    require(len(inputs) <= len(names), f"it takes at most {len(names)} inputs")
    return dict(zip(names, inputs, strict=False))
