"""Loading and compiling models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netkiln._artifact import Artifact
from netkiln._assumptions import Assumption
from netkiln._errors import concerning, require
from netkiln._files import PathLike
from netkiln._specs import Array, Seeded, Shape, TensorSpec
from netkiln.dialect import Program, evaluate
from netkiln.importers import Request, import_model
from netkiln.pipelines import Target, compile_program, lower

InputDescription: TypeAlias = TensorSpec | Array | np.generic | Sequence[int]


class Model:
    """An imported network with fixed shapes. `load` makes one."""

    def __init__(
        self, program: Program, source: Path, assumptions: tuple[Assumption, ...] = ()
    ) -> None:
        self._program = program
        self._source = source
        self._assumptions = assumptions

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return self._program.signature.inputs

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return self._program.signature.outputs

    @property
    def assumptions(self) -> tuple[Assumption, ...]:
        """The settings that the model's file leaves out, and that no override gave."""
        return self._assumptions

    def mlir(self, stage: str = "kiln", *, target: str = "cpu", tuned: bool = True) -> str:
        """The IR as text, without the weights, at one stage of compilation.

        The stages are "kiln" (as imported), "optimized" (fused, with layouts), "linalg" (every op
        legalized) and "kernels" (what IREE receives for `target` and `tuned`).
        """
        machine = Target.named(target)
        with concerning(self._source):
            return str(lower(self._program, stage, machine, tuned=tuned))

    def evaluate(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Computes the outputs with NumPy: the slow reference for compiled code."""
        return evaluate(self._program, feeds)

    def compile(self, target: str = "cpu", *, tuned: bool = True) -> Artifact:
        """Compiles for `target`. `tuned=False` leaves every op to IREE's own code generator."""
        machine = Target.named(target)
        with concerning(self._source):
            return compile_program(self._program, machine, tuned=tuned)


def load(
    path: PathLike,
    weights: PathLike | Seeded | None = None,
    *,
    inputs: Mapping[str, InputDescription] | None = None,
    outputs: Sequence[str] | None = None,
    format: str | None = None,
    overrides: Mapping[str, Mapping[str, object]] | None = None,
) -> Model:
    """Imports a model from a file or a folder.

    Args:
        weights: The file with the weights, or `SEEDED` to draw them for a benchmark.
        inputs: Each input's shape, `TensorSpec` or example array (whose values are ignored).
        outputs: Tensors at which to cut the model. What they do not need is not imported.
        format: Overrides the format that `path` suggests.
        overrides: By node, the settings that a FlexFlow file leaves out: {"softmax": {"axis": 1}}.
    """
    require(isinstance(inputs, Mapping | None), "inputs must be a dict from names to shapes")
    require(
        outputs is None or (outputs and not isinstance(outputs, str)),
        "outputs must be a list of one or more names",
    )
    require(
        isinstance(overrides := overrides or {}, Mapping)
        and all(isinstance(k, str) and isinstance(v, Mapping) for k, v in overrides.items()),
        "overrides must be a dict of dicts, as in {'softmax': {'axis': 1}}",
    )
    request = Request(
        Path(path),
        weights if isinstance(weights, Seeded | None) else Path(weights),
        {name: _described(name, given) for name, given in (inputs or {}).items()},
        tuple(outputs or ()),
        overrides,
    )
    program, assumptions = import_model(request, format)
    return Model(program, request.model, assumptions)


def _described(name: str, given: InputDescription) -> TensorSpec | Shape:
    with concerning(f"input {name!r}"):
        if isinstance(given, TensorSpec):
            return given
        if isinstance(given, np.ndarray | np.generic):
            return TensorSpec.of(given)
        return TensorSpec(given).shape
