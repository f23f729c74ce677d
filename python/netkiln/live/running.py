"""Runs PyTorch on a user's model, and leaves no trace on it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from netkiln.live.attributes import kept
from netkiln.live.tensors import arrays_in
from netkiln.support import Array, NetkilnError
from netkiln.support.errors import printable

_LONGEST_REASON = 600


@contextmanager
def pytorch_failing(action: str) -> Iterator[None]:
    """It runs the model's own code, which may raise anything."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except NetkilnError:
        raise
    except Exception as error:
        reason = printable(" ".join(f"{type(error).__name__}: {error}".split()))
        raise NetkilnError(f"PyTorch cannot {action}: {reason:.{_LONGEST_REASON}}") from error


def results_of(module: Any, /, *positional: Any, **named: Any) -> list[Array]:
    with undisturbed(module):
        return arrays_in(module(*positional, **named))


@contextmanager
def undisturbed(module: Any) -> Iterator[None]:
    """The fast path of PyTorch's transformer is off, as in an export. It zeroes the padding."""
    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with pytorch_failing("run it"), torch.no_grad(), torch.random.fork_rng([]), kept(module):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)
