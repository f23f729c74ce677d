"""`netkiln run` and `netkiln bench`."""

import itertools
import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeAlias

import numpy as np
import typer

from netkiln.artifact.record import DEFAULT_SEED
from netkiln.artifact.signature import ENTRY_POINT, fits_shape, listed
from netkiln.artifact.vmfb import read_record
from netkiln.cli.arguments import ArtifactPath, size_choices
from netkiln.cli.feeds import InputArchive, InputFiles, placeholder_feeds, read_feeds
from netkiln.cli.profiling import print_profile
from netkiln.runtime import profiling
from netkiln.runtime.session import Session
from netkiln.support import Array, NetkilnError, TensorSpec, quoted
from netkiln.support.arrays import write_arrays
from netkiln.support.progress import showing

app = typer.Typer()

_MOST_PROFILED_RUNS = 30

Threads: TypeAlias = Annotated[
    int | None, typer.Option(help="Worker threads on a CPU.", show_default="one per core")
]
GpuNumber: TypeAlias = Annotated[int, typer.Option(help="Which GPU of `netkiln targets` to use.")]


@app.command(epilog="Example: netkiln run net.vmfb --input data=image.npy -o out.npz")
def run(
    artifact: ArtifactPath,
    input: InputFiles = None,
    inputs: InputArchive = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Save the outputs as .npz, not print them.")
    ] = None,
    threads: Threads = None,
    gpu: GpuNumber = 0,
    seed: Annotated[int, typer.Option(help="For the model's random operators.")] = DEFAULT_SEED,
) -> None:
    """Runs an artifact once."""
    with Session(artifact, threads=threads, gpu=gpu, seed=seed) as session:
        results = session.run(read_feeds(input, inputs))
    if out is not None:
        write_arrays(out, results)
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
    gpu: GpuNumber = 0,
    size: Annotated[
        list[str] | None,
        typer.Option(metavar="SYMBOL=N", help="A symbol's value. Repeat it to time several."),
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to measure.")] = 3,
    profile: Annotated[
        bool, typer.Option("--profile", help="Also time each kernel, with its source nodes.")
    ] = False,
) -> None:
    """Times an artifact at each of its shapes. Inputs not given are seeded floats, or zeros."""
    with Session(artifact, threads=threads, gpu=gpu) as session:
        given, choices = read_feeds(input, inputs), session.input_choices
        fitting = [
            specs
            for specs in choices
            if all(fits_shape(given[name], specs[name]) for name in specs.keys() & given)
        ]
        signature, values = read_record(artifact).entry_points[ENTRY_POINT], size_choices(size)
        for name in values[0].keys() - signature.fed_symbols:
            raise NetkilnError(
                f"--size names {name!r}, but the inputs have {quoted(signature.fed_symbols)}"
            )
        # If none fits, `run` says what is wrong.
        for specs, sizes in itertools.product(fitting or choices[:1], values):
            feeds = placeholder_feeds(specs, given, sizes)
            with showing("timing"):
                times = _milliseconds(session, feeds, seconds, resets=bool(signature.successors))
            print(
                f"{listed({name: TensorSpec.of(x) for name, x in feeds.items()})}: "
                * (len(choices) * len(values) > 1)
                + f"median {statistics.median(times):.3f} ms, fastest {min(times):.3f} ms, "
                f"slowest {max(times):.3f} ms, over {len(times)} runs"
            )
            if profile:
                runs = min(len(times), _MOST_PROFILED_RUNS)
                with showing("profiling"):
                    kernels = profiling.profile(artifact, feeds, runs, threads, gpu)
                print_profile(kernels)


def _milliseconds(
    session: Session, feeds: Mapping[str, Array], seconds: float, *, resets: bool
) -> list[float]:
    """A state that grows is reset for each run, which would otherwise fill it."""
    session.reset()
    session.run(feeds)  # pages the weights in
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not times:
        if resets:
            session.reset()
        session.run(feeds)
        times.append((time.perf_counter() - start) * 1000)
    return times
