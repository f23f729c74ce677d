"""Loading and compiling models."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from netkiln.api.requests import Bounds, Examples, Overrides, Source, State, requests_for
from netkiln.api.verification import Verifier, default_tolerance, with_integer_products
from netkiln.artifact.signature import ENTRY_POINT, choose_entry_point
from netkiln.artifact.vmfb import Artifact
from netkiln.dialect import Program, evaluate
from netkiln.dialect.merging import merged
from netkiln.importers import import_model
from netkiln.live.objects import Original
from netkiln.pipelines import Options, Precision, Target, compile_program, lower
from netkiln.quantizer import quantize
from netkiln.support import Array, TensorSpec, concerning, require
from netkiln.support.assumptions import Assumption
from netkiln.support.errors import require_choice
from netkiln.support.files import PathLike
from netkiln.support.image import Image
from netkiln.support.limits import within_means
from netkiln.support.quantization import Quantization
from netkiln.support.specs import Seeded

Layouts: TypeAlias = Mapping[str, str] | None
Images: TypeAlias = Mapping[str, Image] | None


class Model:
    """An imported network. `load` makes one."""

    def __init__(
        self,
        program: Program,
        source: Path,
        assumptions: tuple[Assumption, ...] = (),
        originals: Sequence[Original | None] = (),
        quantization: Quantization | None = None,
    ) -> None:
        self._program = program
        self._source = source
        self._assumptions = assumptions
        self._originals = dict(zip(program.entry_points, originals, strict=False))
        self._quantization = quantization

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

    @property
    def quantization(self) -> Quantization | None:
        """If `quantize` made this model: what it did, and the errors that it measured."""
        return self._quantization

    def quantize(
        self,
        samples: Iterable[Mapping[str, ArrayLike] | ArrayLike] | None = None,
        *,
        weights: int | None = None,
        tolerance: float | None = None,
    ) -> "Model":
        """A smaller and faster model, with the same inputs and outputs.

        Args:
            samples: Feeds like those that it will meet, from which int8 scales are chosen. Every
                fifth is held out, to measure the error.
            weights: 8 or 4 quantizes the weights alone, in blocks. Samples are then optional.
            tolerance: The largest error of an output, as a share of its standard deviation. The
                fewest layers that meet it stay in float. It is 0.1 unless `weights` is given.
        """
        is_bits = isinstance(weights, Integral) and weights in (4, 8)
        require(weights is None or is_bits, f"weights must be 4 or 8 bits, not {weights!r:.40}")
        require(
            samples is not None or is_bits, "give samples for int8, or else weights=8 or weights=4"
        )
        if tolerance is not None:
            require(isinstance(tolerance, Real) and tolerance >= 0, "tolerance must be 0 or more")
            require(samples is not None, "a tolerance needs samples on which to measure the error")
        with concerning(self._source), within_means():
            program, report = quantize(self._program, samples, weights and int(weights), tolerance)
        return Model(program, self._source, self._assumptions, quantization=report)

    def mlir(
        self,
        stage: str = "kiln",
        *,
        target: str = "cpu",
        tuned: bool = True,
        winograd: bool = True,
        precision: Precision = "f32",
        input_layouts: Layouts = None,
        output_layouts: Layouts = None,
        images: Images = None,
    ) -> str:
        """The IR as text, without the weights, at one stage of compilation.

        The stages are "kiln" (as imported), "optimized" (fused, with layouts), "linalg" (every op
        legalized) and "kernels" (what IREE receives for `target` and `tuned`).
        """
        options = _options(
            target, tuned, winograd, precision, input_layouts, output_layouts, images
        )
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
        precision: Precision = "f32",
        input_layouts: Layouts = None,
        output_layouts: Layouts = None,
        images: Images = None,
        external_weights: bool = False,
    ) -> Artifact:
        """Compiles for `target`, which `netkiln targets` lists.

        Args:
            tuned: False leaves every op to IREE's own code generator.
            winograd: False makes every convolution direct: slower, but in less memory.
            precision: "f16" or "bf16" rounds the factors of float32 products with weights to that
                type. The sums, and all else, stay float32.
            input_layouts: By name, the layouts in which the artifact takes inputs, such as "NHWC".
            output_layouts: Likewise for the outputs.
            images: By name, the inputs that it takes as uint8 frames, and how it prepares them.
            external_weights: Keeps the weights in an `.irpa` beside the saved `.vmfb`.
        """
        options = _options(
            target,
            tuned,
            winograd,
            precision,
            input_layouts,
            output_layouts,
            images,
            external_weights,
        )
        with concerning(self._source), within_means():
            return compile_program(self._program, options)

    def verify(
        self,
        feeds: Mapping[str, ArrayLike],
        target: str = "cpu",
        *,
        tuned: bool = True,
        winograd: bool = True,
        precision: Precision = "f32",
        tolerance: float | None = None,
    ) -> dict[str, float]:
        """Compiles and runs the model, and gives each output's largest error.

        The reference is the PyTorch object that was loaded, or else `evaluate`. If a float is off
        by more than `tolerance` times its output's largest value, the error names the node. The
        default is 1e-4 in float32, 1e-2 with "f16" and 5e-2 with "bf16" or in a model of
        bfloat16. After `quantize` to int8, it is at least twice the error that was measured.
        """
        options = _options(target, tuned, winograd, precision)
        if tolerance is None:
            noise = self._quantization.rounding_noise if self._quantization else 0
            tolerance = max(default_tolerance(self._program, precision), noise)
        require(isinstance(tolerance, Real) and tolerance >= 0, "tolerance must be 0 or more")
        entry_point = choose_entry_point(signatures := self._program.entry_points, feeds)
        signature, original = signatures[entry_point], self._originals.get(entry_point)
        arrays = dict(zip(signature.inputs, signature.arguments(feeds), strict=True))
        with concerning(self._source), within_means():
            verifier = Verifier(with_integer_products(self._program), options, arrays, tolerance)
            return verifier.largest_errors(original and original(arrays))


def _options(
    target: str,
    tuned: bool,
    winograd: bool,
    precision: Precision,
    inputs: Layouts = None,
    outputs: Layouts = None,
    images: Images = None,
    external_weights: bool = False,
) -> Options:
    require(isinstance(target, str), f"target must be a name, such as 'cpu', not {target!r:.40}")
    require_choice(precision, get_args(Precision), "precision")
    flags = {"tuned": tuned, "winograd": winograd, "external_weights": external_weights}
    for name, flag in flags.items():
        require(isinstance(flag, Integral | np.bool_), f"{name} must be True or False")
    require(
        isinstance(inputs, Mapping | None) and isinstance(outputs, Mapping | None),
        "layouts must be a dict from names, as in {'data': 'NHWC'}",
    )
    images = {} if images is None else images
    require(
        isinstance(images, Mapping) and all(isinstance(x, Image) for x in images.values()),
        "images must be a dict from names, as in {'data': netkiln.Image(mean=0.5, std=0.5)}",
    )
    layouts = inputs or {}, outputs or {}
    return Options(
        Target.named(target, precision),
        tuned,
        external_weights,
        winograd,
        *layouts,
        precision,
        images,
    )


def load(
    path: Source,
    weights: PathLike | Seeded | None = None,
    *,
    inputs: Examples = None,
    outputs: Sequence[str] | None = None,
    format: str | None = None,
    overrides: Overrides = None,
    state: State = None,
    sizes: Bounds = None,
) -> Model:
    """Imports a model.

    Args:
        path: A file or a folder. It may instead be PyTorch's `nn.Module`, `ExportedProgram` or
            `ScriptModule`, or an `onnx.ModelProto`.
        weights: The file with the weights, or `SEEDED` to draw them for a benchmark.
        inputs: Each input's shape, `TensorSpec` or example array (whose values are ignored).
            A string in a shape is a symbol: a size that each run may choose. A list of such
            dicts gives a model that takes any of them. An `nn.Module` needs all of its arguments
            here, and takes them by name or as a tuple of examples.
        outputs: Tensors at which to cut the model. What they do not need is not imported.
        format: Overrides the format that `path` suggests.
        overrides: By node, the settings that a FlexFlow file leaves out: {"softmax": {"axis": 1}}.
        state: By input, the output that becomes that input on the next run.
        sizes: By symbol, its largest value. A state that grows needs one.
    """
    asked = requests_for(path, weights, inputs, outputs, format, overrides, state, sizes)
    imported, source = [import_model(each.request) for each in asked], asked[0].request.model
    assumptions = tuple(dict.fromkeys(x for each in imported for x in each.assumptions))
    with concerning(source):
        program = merged([each.program for each in imported])
    return Model(program, source, assumptions, [each.original for each in asked])
