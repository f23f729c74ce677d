"""netkiln compiles trained neural networks ahead of time, and runs the result.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from netkiln._artifact import Artifact
from netkiln._assumptions import Assumption
from netkiln._errors import NetkilnError
from netkiln._report import Report
from netkiln._session import Session
from netkiln._specs import SEEDED, TensorSpec

if TYPE_CHECKING:
    from netkiln._inspection import inspect
    from netkiln._model import Model, load

__all__ = [
    "SEEDED",
    "Artifact",
    "Assumption",
    "Model",
    "NetkilnError",
    "Report",
    "Session",
    "TensorSpec",
    "inspect",
    "load",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # A device that only runs artifacts has no compiler installed.
        if name in ("Model", "load"):
            return getattr(import_module("netkiln._model"), name)
        if name == "inspect":
            return import_module("netkiln._inspection").inspect
        raise AttributeError(f"module 'netkiln' has no attribute {name!r}")
