"""`netkiln compile`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import netkiln
from netkiln.artifact.vmfb import read_record
from netkiln.cli import sources
from netkiln.cli.arguments import assignments, one_size_choice
from netkiln.cli.describing import print_signature
from netkiln.support import require
from netkiln.support.files import replacing
from netkiln.support.progress import showing

app = typer.Typer()


@app.command(
    "compile",
    epilog="Example: netkiln compile predict_net.pb --weights init_net.pb "
    "--input data=1x3x224x224 -o net.vmfb",
)
def compile_model(
    model: sources.ModelPath,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Where to write. --emit defaults to stdout.")
    ] = None,
    weights: sources.Weights = None,
    seeded: sources.Seeded = False,
    inputs: sources.Shapes = None,
    outputs: sources.Cuts = None,
    overrides: sources.Overrides = None,
    state: sources.State = None,
    bounds: sources.Bounds = None,
    target: sources.Target = "cpu",
    input_layouts: sources.InputLayouts = None,
    output_layouts: sources.OutputLayouts = None,
    external_weights: sources.ExternalWeights = False,
    untuned: sources.Untuned = False,
    no_winograd: sources.NoWinograd = False,
    precision: sources.Precision = "f32",
    emit: Annotated[
        str | None,
        typer.Option(metavar="STAGE", help="Write IR instead: kiln, optimized, linalg or kernels."),
    ] = None,
    format: sources.Format = None,
) -> None:
    """Compiles a model to a .vmfb."""
    require(out or emit, "say where to write the artifact, as in -o net.vmfb")
    if out is not None:
        check_destination(out)
    options = compile_options(
        target, untuned, no_winograd, precision, input_layouts, output_layouts
    )
    loaded = loaded_model(model, weights, seeded, inputs, outputs, format, overrides, state, bounds)
    if emit is None:
        assert out is not None
        write_artifact(loaded, out, **options, external_weights=external_weights)
        return
    with showing("compiling"):
        text = loaded.mlir(emit, **options)
    sources.print_assumptions(loaded.assumptions)
    if out is None:
        print(text)
    else:
        with replacing(out) as file:
            file.write(text.encode())


def check_destination(out: Path) -> None:
    require(out.parent.is_dir(), f"cannot write {out}: its folder does not exist")


def compile_options(
    target: str,
    untuned: bool,
    no_winograd: bool,
    precision: str,
    input_layouts: list[str] | None,
    output_layouts: list[str] | None,
) -> dict[str, Any]:
    return {
        "target": target,
        "tuned": not untuned,
        "winograd": not no_winograd,
        "precision": precision,
        "input_layouts": assignments("--input-layout", input_layouts, "NHWC"),
        "output_layouts": assignments("--output-layout", output_layouts, "NHWC"),
    }


def loaded_model(
    model: Path,
    weights: Path | None,
    seeded: bool,
    inputs: list[str] | None,
    outputs: list[str] | None,
    format: str | None,
    overrides: list[str] | None,
    state: list[str] | None,
    bounds: list[str] | None,
) -> "netkiln.Model":
    with showing("reading the model"):
        return netkiln.load(
            model,
            sources.weights(weights, seeded),
            inputs=sources.input_choices(inputs),
            outputs=outputs,
            format=format,
            overrides=sources.overrides(overrides),
            state=sources.state(state),
            sizes=one_size_choice(bounds),
        )


def write_artifact(model: "netkiln.Model", out: Path, **options: Any) -> None:
    with showing("compiling"):
        artifact = model.compile(**options)
        artifact.save(out)
    sources.print_assumptions(model.assumptions)
    for signature in read_record(artifact).entry_points.values():
        print_signature(signature)
