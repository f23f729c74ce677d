"""`netkiln quantize`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import typer

from netkiln.cli.compile_options import CompileOptions
from netkiln.cli.compiling import check_destination, write_artifact
from netkiln.cli.groups import with_option_groups
from netkiln.cli.sources import ModelOptions, ModelPath
from netkiln.support import Array, TensorSpec, concerning, quoted, require
from netkiln.support.arrays import read_arrays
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
    feeds = None if samples is None else list(_read_samples(samples, floats.inputs))
    quantized = floats.quantize(feeds, weights=weight_bits, tolerance=tolerance)
    print(quantized.quantization)
    write_artifact(quantized, out, options)


def _read_samples(path: Path, inputs: Mapping[str, TensorSpec]) -> Iterator[dict[str, Array]]:
    """A sample may lack its input's first axis, which is then a batch of one."""
    if path.is_dir():
        listed = (x for x in path.iterdir() if not x.name.startswith("."))
        files = sorted(x for x in listed if x.suffix.lower() in (".npz", ".npy"))
        require(files, f"{path} holds no .npz or .npy file")
        samples = [_by_name(file, inputs) for file in files]
    else:
        stacks = _by_name(path, inputs)
        counts = {x.shape[:1] for x in stacks.values()}
        require(
            len(counts) == 1 and () not in counts,
            f"{path}: the first axis of each array must count the samples",
        )
        samples = [
            dict(zip(stacks, row, strict=True)) for row in zip(*stacks.values(), strict=True)
        ]
    for sample in samples:
        yield {k: x[None] if x.ndim + 1 == len(inputs[k].shape) else x for k, x in sample.items()}


def _by_name(file: Path, inputs: Mapping[str, TensorSpec]) -> dict[str, Array]:
    loaded = read_arrays(file)
    arrays = loaded if isinstance(loaded, dict) else {"arr_0": loaded}
    if list(arrays) == ["arr_0"] and len(inputs) == 1:
        return dict(zip(inputs, arrays.values(), strict=True))
    with concerning(file):
        require(
            arrays.keys() == inputs.keys(),
            f"the inputs are {quoted(inputs)}, but it holds {quoted(arrays)}",
        )
    return arrays
