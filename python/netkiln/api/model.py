"""Loading and compiling models."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netkiln.api.requests import Bounds, Inputs, Overrides, State, requests_for
from netkiln.artifact.signature import ENTRY_POINT
from netkiln.artifact.vmfb import Artifact
from netkiln.dialect import Program, evaluate
from netkiln.dialect.merging import merged
from netkiln.importers import import_model
from netkiln.pipelines import Options, Target, compile_program, lower
from netkiln.support import Array, TensorSpec, concerning, require
from netkiln.support.assumptions import Assumption
from netkiln.support.files import PathLike
from netkiln.support.limits import within_means
from netkiln.support.specs import Seeded

Layouts: TypeAlias = Mapping[str, str] | None


class Model:
    """An imported network. `load` makes one."""

    def __init__(
        self, program: Program, source: Path, assumptions: tuple[Assumption, ...] = ()
    ) -> None:
        self._program = program
        self._source = source
        self._assumptions = assumptions

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return self._program.entry_points[ENTRY_POINT].inputs

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return self._program.entry_points[ENTRY_POINT].largest_outputs

    @property
    def assumptions(self) -> tuple[Assumption, ...]:
        """The settings that the model's file leaves out, and that no override gave."""
        return self._assumptions

    def mlir(
        self,
        stage: str = "kiln",
        *,
        target: str = "cpu",
        tuned: bool = True,
        winograd: bool = True,
        input_layouts: Layouts = None,
        output_layouts: Layouts = None,
    ) -> str:
        """The IR as text, without the weights, at one stage of compilation.

        The stages are "kiln" (as imported), "optimized" (fused, with layouts), "linalg" (every op
        legalized) and "kernels" (what IREE receives for `target` and `tuned`).
        """
        options = _options(target, tuned, winograd, input_layouts, output_layouts)
        with concerning(self._source), within_means():
            return str(lower(self._program, stage, options))

    def evaluate(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Computes the outputs with NumPy: the slow reference for compiled code."""
        with within_means(self._source):
            return evaluate(self._program, feeds)

    def compile(
        self,
        target: str = "cpu",
        *,
        tuned: bool = True,
        winograd: bool = True,
        input_layouts: Layouts = None,
        output_layouts: Layouts = None,
        external_weights: bool = False,
    ) -> Artifact:
        """Compiles for `target`, which `netkiln targets` lists.

        Args:
            tuned: False leaves every op to IREE's own code generator.
            winograd: False makes every convolution direct: slower, but in less memory.
            input_layouts: By name, the layouts in which the artifact takes inputs, such as "NHWC".
            output_layouts: Likewise for the outputs.
            external_weights: Keeps the weights in an `.irpa` beside the saved `.vmfb`.
        """
        options = _options(target, tuned, winograd, input_layouts, output_layouts, external_weights)
        with concerning(self._source), within_means():
            return compile_program(self._program, options)


def _options(
    target: str,
    tuned: bool,
    winograd: bool,
    inputs: Layouts,
    outputs: Layouts,
    external_weights: bool = False,
) -> Options:
    require(isinstance(target, str), f"target must be a name, such as 'cpu', not {target!r:.40}")
    flags = {"tuned": tuned, "winograd": winograd, "external_weights": external_weights}
    for name, flag in flags.items():
        require(isinstance(flag, Integral | np.bool_), f"{name} must be True or False")
    require(
        isinstance(inputs, Mapping | None) and isinstance(outputs, Mapping | None),
        "layouts must be a dict from names, as in {'data': 'NHWC'}",
    )
    return Options(
        Target.named(target), tuned, external_weights, winograd, inputs or {}, outputs or {}
    )


def load(
    path: PathLike,
    weights: PathLike | Seeded | None = None,
    *,
    inputs: Inputs | Sequence[Inputs] | None = None,
    outputs: Sequence[str] | None = None,
    format: str | None = None,
    overrides: Overrides = None,
    state: State = None,
    sizes: Bounds = None,
) -> Model:
    """Imports a model from a file or a folder.

    Args:
        weights: The file with the weights, or `SEEDED` to draw them for a benchmark.
        inputs: Each input's shape, `TensorSpec` or example array (whose values are ignored).
            A string in a shape is a symbol: a size that each run may choose. A list of such
            dicts gives a model that takes any of them.
        outputs: Tensors at which to cut the model. What they do not need is not imported.
        format: Overrides the format that `path` suggests.
        overrides: By node, the settings that a FlexFlow file leaves out: {"softmax": {"axis": 1}}.
        state: By input, the output that becomes that input on the next run.
        sizes: By symbol, its largest value. A state that grows needs one.
    """
    programs, assumptions = [], list[Assumption]()
    for request in requests_for(path, weights, inputs, outputs, overrides, state, sizes):
        imported = import_model(request, format)
        programs.append(imported.program)
        assumptions += imported.assumptions
    with concerning(request.model):
        return Model(merged(programs), request.model, tuple(dict.fromkeys(assumptions)))
