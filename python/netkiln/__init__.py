"""netkiln compiles trained neural networks ahead of time, and runs the result.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from netkiln.artifact.vmfb import Artifact
from netkiln.runtime.session import Session
from netkiln.support.assumptions import Assumption
from netkiln.support.errors import NetkilnError
from netkiln.support.quantization import Quantization
from netkiln.support.report import Report
from netkiln.support.specs import SEEDED, TensorSpec

if TYPE_CHECKING:
    from netkiln.api.inspection import inspect
    from netkiln.api.model import Model, load

__all__ = [
    "SEEDED",
    "Artifact",
    "Assumption",
    "Model",
    "NetkilnError",
    "Quantization",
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
            return getattr(import_module("netkiln.api.model"), name)
        if name == "inspect":
            return import_module("netkiln.api.inspection").inspect
        raise AttributeError(f"module 'netkiln' has no attribute {name!r}")
