"""`netkiln quantize`."""

from pathlib import Path
from typing import Annotated

import typer

from netkiln.cli.compile_options import CompileOptions
from netkiln.cli.compiling import check_destination, write_artifact
from netkiln.cli.groups import with_option_groups
from netkiln.cli.samples import read_samples
from netkiln.cli.sources import ModelOptions, ModelPath
from netkiln.support import require
from netkiln.support.installation import require_compiler

app = typer.Typer()


@app.command(epilog="Example: netkiln quantize model.onnx --samples samples.npz -o net.vmfb")
@with_option_groups
def quantize(
    model: ModelPath,
    *,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to write the .vmfb.")],
    samples: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE|FOLDER",
            help="For int8: an .npz or .npy file whose first axis counts the samples, or a folder "
            "with a file for each.",
        ),
    ] = None,
    weight_bits: Annotated[
        int | None, typer.Option(metavar="8|4", help="Quantize the weights alone, in blocks.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            help="The largest error of an output, as a share of its standard deviation.",
            show_default="0.1 for int8",
        ),
    ] = None,
    source: ModelOptions,
    options: CompileOptions,
) -> None:
    """Quantizes a float model, reports the error, and compiles it to a .vmfb."""
    require_compiler("`netkiln quantize`")
    from netkiln.pipelines import Target

    require(
        samples or weight_bits is not None,
        "give --samples for int8, or else --weight-bits 8 or --weight-bits 4",
    )
    # Mistakes in these would otherwise show only after minutes.
    check_destination(out)
    Target.named(options.target)
    floats = source.load(model)
    feeds = (
        None if samples is None else list(read_samples(samples, floats.inputs, options.images()))
    )
    quantized = floats.quantize(feeds, weights=weight_bits, tolerance=tolerance)
    print(quantized.quantization)
    write_artifact(quantized, out, options)
