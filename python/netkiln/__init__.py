"""netkiln compiles trained neural networks ahead of time, and runs the result.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from netkiln.artifact.vmfb import Artifact
from netkiln.runtime.session import Session
from netkiln.support.assumptions import Assumption
from netkiln.support.errors import NetkilnError
from netkiln.support.image import Image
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
    "Image",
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
        modules = {"Model": "model", "load": "model", "inspect": "inspection"}
        if name not in modules:
            raise AttributeError(f"module 'netkiln' has no attribute {name!r}")
        from netkiln.support.installation import require_compiler

        require_compiler(f"netkiln.{name}")
        return getattr(import_module(f"netkiln.api.{modules[name]}"), name)
