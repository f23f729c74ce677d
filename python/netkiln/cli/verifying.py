"""`netkiln verify`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from netkiln.cli.arguments import one_size_choice
from netkiln.cli.compile_options import CodeOptions
from netkiln.cli.feeds import InputArchive, placeholder_feeds
from netkiln.cli.groups import with_option_groups
from netkiln.cli.sources import ModelOptions, ModelPath, print_assumptions
from netkiln.support import Array, NetkilnError, concerning, kind_of, require
from netkiln.support.arrays import read_arrays
from netkiln.support.errors import printable
from netkiln.support.installation import require_compiler
from netkiln.support.progress import showing

app = typer.Typer()


@dataclass(frozen=True)
class _FedModelOptions(ModelOptions):
    """These options say more here, since the model is also run."""

    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", metavar="NAME=FILE.npy|1x3x8x8", help="An input, or the shape to seed."
        ),
    ] = None
    input_archive: InputArchive = None
    sizes: Annotated[
        list[str] | None,
        typer.Option(
            "--size", metavar="SYMBOL=N", help="A symbol's value, which is also its bound."
        ),
    ] = None


@app.command(epilog="Example: netkiln verify model.pt --inputs in.npz --expected out.npz")
@with_option_groups
def verify(
    model: ModelPath,
    *,
    source: _FedModelOptions,
    expected: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="The original's outputs, and any inner tensors."),
    ] = None,
    code: CodeOptions,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            help="Relative to the largest value of each float tensor.",
            show_default="1e-4, or more with --precision",
        ),
    ] = None,
) -> None:
    """Compiles and runs a model, and compares it with the NumPy evaluator or expected outputs."""
    require_compiler("`netkiln verify`")
    from netkiln.api.requests import requests_for
    from netkiln.api.verification import Verifier, compare, default_tolerance, with_integer_products
    from netkiln.dialect import evaluate
    from netkiln.dialect.interface import signature_of
    from netkiln.importers import Imported, import_model
    from netkiln.pipelines import Options, Target

    inputs, sizes = source.one_input_choice(), one_size_choice(source.sizes)
    precision = code.precision

    def imported(cut: list[str] | None) -> Imported:
        (asked,) = requests_for(model, inputs=inputs, **replace(source, outputs=cut).keywords())
        with showing("reading the model"):
            return import_model(asked.request)

    program, assumptions = imported(source.outputs)
    print_assumptions(assumptions)
    reference = None
    if expected is not None:
        reference = _read_expected(expected, own := signature_of(program.main).outputs)
        if not reference.keys() <= own.keys():
            with concerning(f"looking for the tensors of {expected}"):
                program, _ = imported(list(reference))
    program = with_integer_products(program)
    feeds = placeholder_feeds(signature_of(program.main).inputs, source.arrays, sizes)
    target = Target.named(code.target, precision)
    options = Options(target, not code.untuned, winograd=not code.no_winograd, precision=precision)
    tolerance = default_tolerance(program, precision) if tolerance is None else tolerance
    verifier = Verifier(program, options, feeds, tolerance)
    with concerning(model):
        with showing("compiling"):
            actual = verifier.run_compiled(program)
        with showing("evaluating"):
            wanted = reference or evaluate(program, feeds)
        results = {name: compare(actual[name], array, tolerance) for name, array in wanted.items()}
        for name, result in results.items():
            cost = f"; {precision} costs {result.share:.2%} of its largest value"
            print(f"output {name!r} {result.summary}{cost * (precision != 'f32')}")
        if not (wrong := [name for name, result in results.items() if not result.agrees]):
            return
        with showing("tracing the difference"):
            culprit = verifier.first_miscompiled()
    if culprit is None:
        culprit = verifier.first_source(wrong) + _UNTRACED * (reference is not None)
    raise NetkilnError(f"the first difference: {printable(culprit)}")


_UNTRACED = (
    ". The compiled code agrees with netkiln's evaluator, so the cause is in the import or in the "
    "expected values. To narrow it down, add inner tensors to the file under their names"
)


def _read_expected(path: Path, outputs: Collection[str]) -> dict[str, Array]:
    """Arrays that were saved without names stand for the outputs, in order."""
    loaded = read_arrays(path)
    arrays = loaded if isinstance(loaded, dict) else {"arr_0": loaded}
    require(arrays, f"{path} holds no arrays")
    require(all(kind_of(a.dtype) for a in arrays.values()), f"{path} must hold real numbers")
    if list(arrays) != [f"arr_{position}" for position in range(len(arrays))]:
        return arrays
    require(len(arrays) == len(outputs), f"{path} has {len(arrays)} of {len(outputs)} outputs")
    return dict(zip(outputs, arrays.values(), strict=True))
