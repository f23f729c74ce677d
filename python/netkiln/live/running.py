"""Runs PyTorch on a user's model, and leaves no trace on it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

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
    random_state_kept = torch.random.fork_rng(devices=[])
    with pytorch_failing("run it"), _as_exported(), _buffers_kept(module), random_state_kept:
        return arrays_in(module(*positional, **named))


@contextmanager
def _as_exported() -> Iterator[None]:
    """The fast path of PyTorch's transformer, which no export takes, zeroes padded positions."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


@contextmanager
def _buffers_kept(module: Any) -> Iterator[None]:
    """A run may change or replace them."""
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
