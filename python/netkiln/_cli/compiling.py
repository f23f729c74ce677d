"""`netkiln compile`."""

import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

import netkiln
from netkiln._artifact import read_record
from netkiln._cli.arguments import assignments, repeated_assignments
from netkiln._cli.describing import print_signature
from netkiln._errors import NetkilnError, quoted, require
from netkiln._files import replacing
from netkiln._specs import Shape, TensorSpec, parse_spec

app = typer.Typer()


@app.command(
    "compile",
    epilog="Example: netkiln compile predict_net.pb --weights init_net.pb "
    "--input data=1x3x224x224 -o net.vmfb",
)
def compile_model(
    model: Annotated[
        Path, typer.Argument(help="A Caffe2, NNEF or FlexFlow file, folder or archive.")
    ],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Where to write. --emit defaults to stdout.")
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="The file with the weights.")] = None,
    seeded: Annotated[
        bool, typer.Option("--seeded", help="Draw the weights from a seed, for benchmarks.")
    ] = False,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="NAME=1x3x8x8[xf32]",
            help="An input's shape and type. Repeat a name for several shapes.",
        ),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option("--output", metavar="NAME", help="Cut the model at this tensor."),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--override", metavar="NODE.SETTING=VALUE", help="What a FlexFlow file leaves out."
        ),
    ] = None,
    target: Annotated[
        str, typer.Option(help="cpu (this machine), or see `netkiln targets`.")
    ] = "cpu",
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
    untuned: Annotated[
        bool, typer.Option("--untuned", help="Use IREE's code generator for every op.")
    ] = False,
    emit: Annotated[
        str | None,
        typer.Option(metavar="STAGE", help="Write IR instead: kiln, optimized, linalg or kernels."),
    ] = None,
    format: Annotated[
        str | None, typer.Option(help="caffe2, nnef or fx, if not recognised.")
    ] = None,
) -> None:
    """Compiles a model to a .vmfb."""
    require(out or emit, "say where to write the artifact, as in -o net.vmfb")
    require(not (seeded and weights), "give either --weights or --seeded")
    options: dict[str, Any] = {
        "target": target,
        "tuned": not untuned,
        "input_layouts": assignments("--input-layout", input_layouts, "NHWC"),
        "output_layouts": assignments("--output-layout", output_layouts, "NHWC"),
    }
    with Console(stderr=True).status("compiling"):
        source = netkiln.SEEDED if seeded else weights
        loaded = netkiln.load(
            model,
            source,
            inputs=_input_choices(inputs),
            outputs=outputs,
            format=format,
            overrides=_overrides(overrides),
        )
        if emit is not None:
            text = loaded.mlir(emit, **options)
        elif out is not None:
            artifact = loaded.compile(**options, external_weights=external_weights)
            artifact.save(out)
    _print_assumptions(loaded.assumptions)
    if emit is None:
        for signature in read_record(artifact).entry_points.values():
            print_signature(signature)
    elif out is None:
        print(text)
    else:
        with replacing(out) as file:
            file.write(text.encode())


def _print_assumptions(assumptions: Sequence[netkiln.Assumption]) -> None:
    nodes = defaultdict(list)
    for node, setting, value in assumptions:
        nodes[f"{setting}={value!r}"].append(node)
    if nodes:
        lines = "".join(f"\n  {what} for {quoted(names, 3)}" for what, names in nodes.items())
        remedy = "--override NODE.SETTING=VALUE changes one"
        print(f"assumed, since the file leaves them out ({remedy}):{lines}", file=sys.stderr)


def _overrides(arguments: list[str] | None) -> dict[str, dict[str, str]]:
    overrides: dict[str, dict[str, str]] = defaultdict(dict)
    for argument in arguments or ():
        parts = re.fullmatch(r"([^.=]+)\.(\w+)=(.*)", argument)
        if parts is None:
            raise NetkilnError(f"--override {argument} must have the form softmax.axis=1")
        overrides[parts[1]][parts[2]] = parts[3]
    return overrides


def _input_choices(arguments: list[str] | None) -> list[dict[str, TensorSpec | Shape]]:
    """The nth shapes of all inputs belong together. An input that has only one keeps it."""
    shapes = repeated_assignments("--input", arguments, "1x3x224x224")
    count = max(map(len, shapes.values()), default=1)
    for name, texts in shapes.items():
        require(len(texts) in (1, count), f"give {name!r} one shape or {count}, not {len(texts)}")
    return [
        {name: parse_spec(texts[number % len(texts)]) for name, texts in shapes.items()}
        for number in range(count)
    ]
