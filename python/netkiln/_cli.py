"""The `netkiln` command."""

import re
import statistics
import sys
import time
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
import typer
from rich.console import Console

import netkiln
from netkiln._errors import NetkilnError, quoted, require
from netkiln._files import read_arrays, replacing
from netkiln._specs import Array, TensorSpec, parse_spec

app = typer.Typer(
    help="Compiles trained neural networks to .vmfb files, and runs them.",
    epilog="Example: netkiln compile predict_net.pb --weights init_net.pb -o net.vmfb",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ArtifactPath: TypeAlias = Annotated[Path, typer.Argument(help="A .vmfb from `netkiln compile`.")]
InputFiles: TypeAlias = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="NAME=FILE.npy", help="One input; may be repeated."),
]
InputArchive: TypeAlias = Annotated[
    Path | None, typer.Option("--inputs", metavar="FILE.npz", help="Inputs by name.")
]
Threads: TypeAlias = Annotated[
    int | None, typer.Option(help="Worker threads.", show_default="one per core")
]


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
        typer.Option("--input", metavar="NAME=1x3x8x8[xf32]", help="An input's shape and type."),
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
    target: Annotated[str, typer.Option(help="cpu (this machine), x86-64-v3, aarch64...")] = "cpu",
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
    specs = {name: parse_spec(text) for name, text in _assignments(inputs, "1x3x224x224").items()}
    with Console(stderr=True).status("compiling"):
        source = netkiln.SEEDED if seeded else weights
        loaded = netkiln.load(
            model,
            source,
            inputs=specs,
            outputs=outputs,
            format=format,
            overrides=_overrides(overrides),
        )
        if emit is not None:
            text = loaded.mlir(emit, target=target, tuned=not untuned)
        elif out is not None:
            loaded.compile(target, tuned=not untuned).save(out)
    _print_assumptions(loaded.assumptions)
    if emit is None:
        _print_specs("input", loaded.inputs)
        _print_specs("output", loaded.outputs)
    elif out is None:
        print(text)
    else:
        with replacing(out) as file:
            file.write(text.encode())


@app.command(epilog="Example: netkiln run net.vmfb --input data=image.npy -o out.npz")
def run(
    artifact: ArtifactPath,
    input: InputFiles = None,
    inputs: InputArchive = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Save the outputs as .npz, not print them.")
    ] = None,
    threads: Threads = None,
) -> None:
    """Runs an artifact once."""
    with netkiln.Session(artifact, threads=threads) as session:
        results = session.run(_read_feeds(input, inputs))
    if out is not None:
        _write_archive(out, results)
    for name, array in results.items():
        print(f"output {name!r}: {TensorSpec.of(array)}")
        if out is None:
            print(np.array2string(array, threshold=100))


@app.command(epilog="Example: netkiln bench net.vmfb --threads 1")
def bench(
    artifact: ArtifactPath,
    input: InputFiles = None,
    inputs: InputArchive = None,
    threads: Threads = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to measure.")] = 3,
) -> None:
    """Times an artifact. Inputs that are not given are seeded floats, or zeros."""
    with netkiln.Session(artifact, threads=threads) as session:
        feeds = _placeholder_feeds(session.inputs) | _read_feeds(input, inputs)
        session.run(feeds)  # pages the weights in
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline or not times:
            session.run(feeds)
            times.append((time.perf_counter() - start) * 1000)
    print(
        f"median {statistics.median(times):.3f} ms, fastest {min(times):.3f} ms, "
        f"slowest {max(times):.3f} ms, over {len(times)} runs"
    )


def _print_specs(role: str, specs: Mapping[str, TensorSpec]) -> None:
    for name, spec in specs.items():
        print(f"{role} {name!r}: {spec}")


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


def _assignments(arguments: list[str] | None, example: str) -> dict[str, str]:
    values = {}
    for argument in arguments or ():
        # Either side may hold an equals sign, but a shape never does.
        split = argument.partition if example.endswith(".npy") else argument.rpartition
        name, equals, value = split("=")
        require(equals, f"--input {argument} needs a name, as in --input data={example}")
        require(name not in values, f"--input names {name!r} twice")
        values[name] = value
    return values


def _read_feeds(files: list[str] | None, archive: Path | None) -> dict[str, Array]:
    feeds: dict[str, Array] = {}
    if archive is not None:
        arrays = read_arrays(archive)
        if not isinstance(arrays, dict):
            raise NetkilnError(f"{archive} is one array; pass it as --input NAME={archive}")
        feeds |= arrays
    for name, path in _assignments(files, "image.npy").items():
        array = read_arrays(Path(path))
        if isinstance(array, dict):
            raise NetkilnError(f"{path} is an archive of arrays; pass it as --inputs {path}")
        feeds[name] = array
    return feeds


def _write_archive(path: Path, arrays: Mapping[str, Array]) -> None:
    # np.savez takes names as keywords, and so cannot save an output called "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _placeholder_feeds(inputs: Mapping[str, TensorSpec]) -> dict[str, Array]:
    random = np.random.default_rng(0)
    return {
        name: np.asarray(random.standard_normal(spec.shape) * (spec.dtype.kind == "f"), spec.dtype)
        for name, spec in inputs.items()
    }


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app()
    except NetkilnError as error:
        sys.exit(f"error: {error}")
