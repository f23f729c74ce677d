"""`netkiln compile`."""

from pathlib import Path
from typing import Annotated

import typer

import netkiln
from netkiln.artifact.vmfb import read_record
from netkiln.cli.compile_options import CompileOptions
from netkiln.cli.describing import print_signature, summary
from netkiln.cli.groups import with_option_groups
from netkiln.cli.sources import ModelOptions, ModelPath, print_assumptions
from netkiln.support import require
from netkiln.support.files import replacing
from netkiln.support.installation import require_compiler
from netkiln.support.progress import showing

app = typer.Typer()


@app.command(
    "compile",
    epilog="Example: netkiln compile predict_net.pb --weights init_net.pb "
    "--input data=1x3x224x224 -o net.vmfb",
)
@with_option_groups
def compile_model(
    model: ModelPath,
    *,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Where to write. --emit defaults to stdout.")
    ] = None,
    source: ModelOptions,
    options: CompileOptions,
    emit: Annotated[
        str | None,
        typer.Option(metavar="STAGE", help="Write IR instead: kiln, optimized, linalg or kernels."),
    ] = None,
) -> None:
    """Compiles a model to a .vmfb."""
    require_compiler("`netkiln compile`")
    require(out or emit, "say where to write the artifact, as in -o net.vmfb")
    if out is not None:
        check_destination(out)
    loaded = source.load(model)
    if emit is None:
        assert out is not None
        write_artifact(loaded, out, options)
        return
    with showing("compiling"):
        text = loaded.mlir(emit, **options.keywords())
    print_assumptions(loaded.assumptions)
    if out is None:
        print(text)
    else:
        with replacing(out) as file:
            file.write(text.encode())


def check_destination(out: Path) -> None:
    require(out.parent.is_dir(), f"cannot write {out}: its folder does not exist")


def write_artifact(model: "netkiln.Model", out: Path, options: CompileOptions) -> None:
    with showing("compiling"):
        artifact = model.compile(**options.keywords(), external_weights=options.external_weights)
        artifact.save(out)
    print_assumptions(model.assumptions)
    record = read_record(artifact)
    for signature in record.entry_points.values():
        print_signature(signature)
    print(summary(out, record))
