"""Between arrays and PyTorch's tensors, which do not exchange bfloat16 by themselves.

Each shares its memory where it can. Whoever has a use for these has imported PyTorch.
"""

import sys
from typing import Any

import numpy as np

from netkiln.support.dtypes import BFLOAT16, Array


def is_torch_bfloat16(x: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor) and x.dtype == torch.bfloat16


def from_torch(tensor: Any) -> Array:
    if not is_torch_bfloat16(tensor):
        return np.asarray(tensor.numpy(force=True))
    bits = tensor.detach().resolve_neg().view(sys.modules["torch"].int16)
    return from_torch(bits).view(BFLOAT16)


def to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype != BFLOAT16:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
