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
    input_layouts: Annotated[
        list[str] | None,
        typer.Option("--input-layout", metavar="NAME=NHWC", help="Take an input in this layout."),
    ] = None,
    output_layouts: Annotated[
        list[str] | None,
        typer.Option("--output-layout", metavar="NAME=NHWC", help="Give an output in this layout."),
    ] = None,
    external_weights: Annotated[
        bool, typer.Option("--external-weights", help="Keep the weights in an .irpa beside it.")
    ] = False,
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
    require(not out or out.parent.is_dir(), f"cannot write {out}: its folder does not exist")
    options: dict[str, Any] = {
        "target": target,
        "tuned": not untuned,
        "winograd": not no_winograd,
        "precision": precision,
        "input_layouts": assignments("--input-layout", input_layouts, "NHWC"),
        "output_layouts": assignments("--output-layout", output_layouts, "NHWC"),
    }
    with showing("reading the model"):
        loaded = netkiln.load(
            model,
            sources.weights(weights, seeded),
            inputs=sources.input_choices(inputs),
            outputs=outputs,
            format=format,
            overrides=sources.overrides(overrides),
            state=sources.state(state),
            sizes=one_size_choice(bounds),
        )
    with showing("compiling"):
        if emit is not None:
            text = loaded.mlir(emit, **options)
        elif out is not None:
            artifact = loaded.compile(**options, external_weights=external_weights)
            artifact.save(out)
    sources.print_assumptions(loaded.assumptions)
    if emit is None:
        for signature in read_record(artifact).entry_points.values():
            print_signature(signature)
    elif out is None:
        print(text)
    else:
        with replacing(out) as file:
            file.write(text.encode())
